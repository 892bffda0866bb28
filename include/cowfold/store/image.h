/* Stored images.
 *
 *   images/<name>       an entry: `struct image` as JSON, with its size and manifest digest. An
 *                       image without a name has an entry under its id
 *   blobs/<id>          its configuration, byte for byte
 *   layers/<chain id>/  one unpacked layer; one that was built here has a name of another kind
 *   originals/<same>/   the blobs that it came from: see rootfs-tools/oci/original.h
 *
 * An entry appears only when all that it names is on the disk. Whoever adds, reads or chooses
 * layers has called image_hold first. */
#pragma once

#include "cowfold/spec/args.h"
#include "cowfold/store/store.h"

#define IMAGE_HOST "host" /* the built-in image, which has no layers */
#define IMAGE_LAYERS_MAX 480
#define IMAGE_PATH                                                                                 \
    "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin" /* the default                  \
                                                                    */

/* What a sandbox needs of its image. */
struct image {
    char *name;         /* as the user gave it */
    char *id;           /* sha256:HEX of its configuration */
    char *platform;     /* such as linux/amd64 */
    struct strv layers; /* paths in the store, lowest first */
    struct strv env;
    struct strv entrypoint;
    struct strv cmd;
    char *user;
    char *workdir;
};

/* The fields above, as a sandbox's record keeps them. */
extern const struct arg image_fields[];

void image_done(struct image *image);

/* Describes IMAGE_HOST. */
void image_host(struct image *image);

/* The entry for a name, an id or the start of one id. ERR_NOT_FOUND if there is none. */
cJSON *image_find(const struct store *store, const char *key, struct err *err);

/* An array of every entry, in order of name. */
cJSON *image_list(const struct store *store, struct err *err);

/* Adds an entry, replacing the one of the same name. */
int image_add(const struct store *store, const cJSON *entry, struct err *err);

/* Gives an entry's image another name. The caller has held the layers since it found the entry. */
int image_tag(const struct store *store, const cJSON *entry, const char *name, struct err *err);

/* Notes the digest of a pushed manifest in the entry of that name, if the entry is still of the
 * image `id` and has no digest yet. */
int image_note_digest(const struct store *store, const char *name, const char *id,
                      const char *digest, struct err *err);

/* Removes an entry. Its layers stay until image_sweep. */
int image_remove(const struct store *store, const cJSON *entry, struct err *err);

/* The path in the store of the configuration with this id. */
char *image_config_path(const char *id);

/* The path in the store of a layer's originals, or NULL for a path that is not in layers/. */
char *image_originals_path(const char *layer);

/* The configuration of the image with this id. It is empty for IMAGE_HOST, and for an image that
 * has been removed. */
cJSON *image_read_config(const struct store *store, const char *id, struct err *err);

/* Keeps image_sweep away from every layer, until the result is closed. */
int image_hold(struct task *task, const struct store *store, struct err *err);

/* Deletes the layers and configurations that no entry, sandbox or snapshot needs, after waiting for
 * pulls to end. Returns how many layers went. */
int image_sweep(const struct store *store, struct err *err);
