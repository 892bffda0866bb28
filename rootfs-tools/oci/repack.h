/* Makes a layer's blob from directories of overlayfs in the store. The same directories give the
 * same bytes. */
#pragma once

#include "../image_job.h"
#include "../layer/pack.h"

struct repack {
    struct image_job *job;
    int64_t size; /* of the tars so far */
    struct pack_counts counts;
};

/* Has the unpacker stack `count` more directories on those so far. */
int repack_stack(const struct image_job *job, char *const *paths, size_t count, struct err *err);

/* Packs those that were stacked last as one layer, in which no time is later than `epoch`, unless
 * that is negative. Writes it to the empty file `out`, unless that is negative. Returns its
 * descriptor, with a "diffId". */
cJSON *repack_layer(struct repack *repack, char *const *paths, size_t count, int64_t epoch,
                    bool compress, int out, struct err *err);

/* Tells the user what `whole`, such as "the archive", leaves out. */
void repack_warn(const struct repack *repack, const char *whole);
