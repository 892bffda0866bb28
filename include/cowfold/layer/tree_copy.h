/* Copying files and trees, by reflink where the filesystem can, and keeping holes otherwise. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "cowfold/base/err.h"

struct tree_copy_options {
    /* Give every copy this owner, and no extended attribute or setuid bit. */
    bool plain;
    uid_t uid;
    gid_t gid;
    /* If set, is asked about each path, which is relative to the source. */
    bool (*skip)(const char *path, mode_t mode, void *context);
    void *context;
    bool unlayered; /* leave out whiteouts, and overlayfs's attributes */
};

/* Copies the directory `source` to the new directory `name` in `parent`, with its owners, modes,
 * times, hard links, whiteouts, FIFOs, sockets, and the extended attributes that a sandbox can
 * have. Devices are left out. The source may be hostile and of any depth: no link is followed, and
 * what vanishes meanwhile is passed over. After a failure, the caller removes what was made.
 * The caller needs power over the files (see worker.h). `options` may be NULL. */
int tree_copy(int source, int parent, const char *name, const struct tree_copy_options *options,
              struct err *err);

/* Copies one regular file's bytes into an empty one. Sets errno. */
int tree_copy_bytes(int from, int to);

/* Copies the extended attributes that a sandbox can have; with `unlayered`, not overlayfs's. Sets
 * errno. */
int tree_copy_attributes(int from, int to, bool unlayered);
