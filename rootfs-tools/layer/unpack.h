/* Turns a layer's tar into a directory for overlayfs. The caller is root of the store's id map. */
#pragma once

#include "lower_index.h"
#include "stream.h"

struct unpack {
    const int *lowers; /* the layers below, lowest first */
    size_t lower_count;
    uint32_t uid_count; /* how many ids exist */
    uint32_t gid_count;
    int64_t bytes_left;
    int64_t files_left;
    struct lower_index *index; /* of `lowers`; it may have been made for the first of them */

    /* Counted on the way. */
    int64_t files;
    int64_t charged;        /* bytes that the tar does not hold: see merged_tree_charge */
    int64_t squashed;       /* entries whose owner does not exist, and which root got */
    int64_t xattrs_dropped; /* that the filesystem would not take */
};

/* Damage is ERR_ARGUMENT, and a limit ERR_POLICY. */
int unpack_layer(struct unpack *unpack, struct stream *stream, int root, struct err *err);

/* The refusals for --max-image-size and --max-image-expansion. */
int unpack_too_large(struct err *err);
int unpack_expands_too_far(struct err *err);
