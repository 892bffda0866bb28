/* Puts an image into the store: all of it, or nothing. */
#pragma once

#include "../image_job.h"
#include "manifest.h"

/* Where an image's layers come from. */
struct layer_source {
    /* If not NULL, told that the layers from `first` on are needed. */
    int (*begin)(void *context, size_t first, struct err *err);
    /* Writes a layer to a pipe. It succeeds if the reader leaves early. */
    int (*send)(void *context, size_t layer, int pipe, struct err *err);
    /* Waits for the rest of that layer, and fails if it is not what the manifest promised. */
    int (*verify)(void *context, size_t layer, struct err *err);
    void *context;
    const char *title;
    bool is_local;     /* too quick for progress to be worth showing at once */
    bool check_stored; /* read even the layers that the store has, to learn of damage */
};

/* The most that `size` compressed bytes may expand to. */
int64_t install_expansion_limit(const struct image_job *job, int64_t size);

/* Unpacks the layers that the store lacks into the staging directory. */
int install_stage(struct image_job *job, const struct manifest *manifest,
                  const struct layer_source *source, struct err *err);

/* Stores what was staged, and adds to `entries` one for each name, or one without a name. */
int install_commit(struct image_job *job, const struct manifest *manifest, cJSON *entries,
                   struct err *err);

/* The last part of that, for layers that are on the disk under these names in layers/. */
int install_record(struct image_job *job, const struct manifest *manifest, const struct strv *chain,
                   cJSON *entries, struct err *err);

/* Notes the size of the layer with this name, for the entries of its images. */
void install_set_size(const struct image_job *job, const char *name, int64_t size);
