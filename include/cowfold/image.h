/* Stored images. */
#pragma once

#include "cowfold/args.h"
#include "cowfold/store.h"

#define IMAGE_HOST "host" /* the built-in image, which has no layers */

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
