/* Turns directories of overlayfs back into a layer's tar, one that unpack_layer takes. The caller
 * is root of the store's id map. The trees may be ones that a sandbox wrote, so no link is
 * followed. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "cowfold/base/err.h"
#include "cowfold/linux/mounts.h"
#include "cowfold/store/image.h"

/* Enough to bring the tallest root that overlayfs can mount down to an image's limit. */
#define PACK_FOLD_MAX (MOUNTS_LAYERS_MAX - IMAGE_LAYERS_MAX + 1)

/* Added up over all the layers of an image. */
struct pack_counts {
    int64_t files;
    int64_t holes;          /* bytes of sparse files that the tar does not hold */
    int64_t xattrs_dropped; /* that a tar header cannot carry */
    int64_t paths_dropped;  /* that a layer cannot name; a directory counts once */
    char first_dropped[200];
};

struct pack {
    const int *layers; /* their roots, lowest first */
    size_t count;
    size_t fold; /* how many of the highest go into the tar, as overlayfs would merge them */
    struct pack_counts *counts;
    const int64_t *epoch; /* if not NULL, takes the place of every later time */
};

int pack_layer(const struct pack *pack, int out, struct err *err);
