/* Making one path of the host what the sandbox has. It is made under another name and then renamed,
 * so the host always has its old version or its new one. A file's bytes are on the disk before it
 * gets its name. */
#pragma once

#include "changes.h"

#define DELIVERY_CONFLICT "conflict: the host has changed it since the sandbox took its copy"

struct delivery {
    struct changes *changes;
    int host;
    struct stat owner; /* the project's */
    const char *draft; /* the same in each run, so that a rerun removes what a kill left */
};

/* A change that has yet to be reported. */
struct pending {
    struct change *change;
    int file; /* its nameless draft, or -1 if it is applied already */
    dev_t device;
};

/* Applies the change, or gets as far as a nameless draft. `link` is the text of a symbolic link. */
int delivery_start(const struct delivery *delivery, struct pending *pending, const char *link,
                   struct err *err);

/* Puts a nameless draft in place. `synced` says that its bytes are on the disk already. */
int delivery_finish(const struct delivery *delivery, const struct pending *pending, bool synced,
                    struct err *err);
