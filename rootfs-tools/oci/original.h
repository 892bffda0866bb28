/* What the store knows of the blobs that an unpacked layer came from, so that it can leave under
 * the same digest. For layers/NAME, originals/NAME/ holds:
 *
 *   HEX.json   a note: {"mediaType", "digest", "size", "diffId", "sources"}. Each source is a
 *              REGISTRY/REPOSITORY that had the blob, and is true if only a public address may
 *              be asked for it. With "repacked", it is no original, but what a push made
 *   HEX        the blob, if it is kept
 *   recipe     {"diffId", "epoch"}, of a layer that was built here: packing it gives that tar again
 *
 * A note is made only of a blob that was seen to hold the layer, never on a manifest's word. One
 * that is lost or damaged costs only the digest. `layer` is a path in the store, or NULL for
 * several that are folded into one. */
#pragma once

#include "../image_job.h"
#include "manifest.h"

#define MEDIA_PREFIX "application/vnd.oci.image."
#define MEDIA_MANIFEST MEDIA_PREFIX "manifest.v1+json"
#define MEDIA_CONFIG MEDIA_PREFIX "config.v1+json"
#define MEDIA_TAR MEDIA_PREFIX "layer.v1.tar"

/* Finds the type of a layer that starts at `offset`, going by its bytes: NULL if OCI has none. */
int original_media_type(int fd, int64_t offset, const char **type, struct err *err);

cJSON *original_descriptor(const char *type, const char *digest, int64_t size);

/* An array of the layer's notes, with those that have a source first. */
cJSON *original_list(const struct image_job *job, const char *layer, struct err *err);

/* Notes `blob`, which is a descriptor with a "diffId", and adds `source` unless that is NULL. If it
 * has no "diffId" it is unverified, and can only add its source to a note that is there. */
int original_note(const struct image_job *job, const char *layer, const cJSON *blob,
                  const char *source, struct err *err);

/* Makes an empty file, to be named by original_stage once its digest has been checked. */
int original_draft(const struct image_job *job, struct err *err);
int original_stage(const struct image_job *job, const char *digest, struct err *err);

/* Keeps the staged blob of this digest for the layer, if one is staged. */
int original_keep(const struct image_job *job, const char *layer, const char *digest,
                  struct err *err);

/* The kept blob of a note. ERR_NOT_FOUND if there is none. */
int original_open(const struct image_job *job, const char *layer, const cJSON *note,
                  struct err *err);

/* Leaves *recipe NULL unless the layer was built here. */
int original_recipe(const struct image_job *job, const char *layer, cJSON **recipe,
                    struct err *err);
int original_set_recipe(const struct image_job *job, const char *layer, const char *diff_id,
                        int64_t epoch, struct err *err);
