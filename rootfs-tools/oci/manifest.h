/* Indexes, manifests and configurations, wherever they come from. */
#pragma once

#include "../layer/digest.h"
#include "cowfold/base/json.h"
#include "cowfold/base/text.h"

#define DOCUMENT_SIZE_MAX (4 * MIB)

struct blob {
    char digest[DIGEST_SIZE]; /* "" in a `docker save` archive, which has only `path` */
    char *path;
    int64_t size;
    const char *media_type; /* of a layer that has been read and verified: see original.h */
};

/* An image that is not stored yet. */
struct manifest {
    struct strv names;        /* normalised */
    char digest[DIGEST_SIZE]; /* of what a registry gave for its name, or "" */
    char *source;             /* REGISTRY/REPOSITORY, if it is pulled */
    struct buf config;
    char *platform;
    struct strv diff_ids;
    struct blob *layers;
    size_t layer_count;
};

#define AUTO_MANIFEST AUTO(manifest_done)

struct documents {
    /* Reads a manifest or an index, or else a configuration. The caller checks the digest. */
    int (*read)(void *source, const struct blob *blob, bool is_manifest, struct buf *out,
                struct err *err);
    /* If not NULL, says which of an index's manifests are there to be read. */
    bool (*has)(void *source, const struct blob *blob);
    void *source;
    const char *platform;
    bool or_any_platform;
    int passed_over; /* artifacts so far, in all the searches of this source */
};

void manifest_done(struct manifest *manifest);

/* Parses a document. `what` names it. */
cJSON *manifest_parse(const struct buf *text, const char *what, struct err *err);

/* Follows a manifest or an index down to the image for the platform, passing over artifacts.
 * ERR_NOT_FOUND if it holds nothing else. */
int manifest_resolve(struct documents *documents, const cJSON *document, struct manifest *manifest,
                     struct err *err);

/* Makes room for the layers. */
int manifest_set_layer_count(struct manifest *manifest, int count, struct err *err);

/* Once `config` and the layers are set: checks them, and sets `platform` and `diff_ids`. */
int manifest_read_config(struct manifest *manifest, struct err *err);
