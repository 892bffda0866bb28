/* How much of the disk the store's trees take. A file with several links is shared out among them,
 * and a tree that has gone takes nothing. */
#pragma once

#include "cowfold/base/strv.h"
#include "cowfold/store/store.h"

enum usage_scope {
    USAGE_ALL,
    USAGE_WRITTEN, /* of a sandbox's state/: what counts against its disk limit */
};

/* Adds to *used. The caller needs power over the tree's files. */
int usage_add_tree(const struct store *store, const char *path, enum usage_scope scope,
                   int64_t *used, struct err *err);

/* The size of each of `paths`, whichever ids own their files. A layer's includes its originals.
 * The caller frees the array. */
int64_t *usage_measure(const struct store *store, const struct strv *paths, enum usage_scope scope,
                       struct err *err);
