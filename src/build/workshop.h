/* Work on layers through overlayfs, in a worker that is root of the store's id map and has mounts
 * of its own. */
#pragma once

#include "builder.h"

struct workshop {
    /* Each may be NULL. */
    const struct strv *source; /* layers to read */
    const struct strv *base;   /* layers to read, or to write on top of */
    const char *draft;         /* where the new layer is made */
    bool apart;                /* it is written as if nothing were beneath it */
    int keep;                  /* a descriptor that the worker needs, or -1 */
    /* If set, comes first, while the worker still has the caller's ids. */
    int (*prepare)(struct workshop *workshop, struct err *err);
    int (*run)(struct workshop *workshop, struct err *err);
    void *argument;
    struct key answer; /* from `run` to the caller */

    /* For `run`: the merged trees. With a draft, `output` is also the worker's root. */
    int source_root;
    int base_root;
    int output;
};

int workshop_call(struct builder *builder, struct workshop *workshop, struct err *err);
