/* A push: each blob that the registry lacks and cannot mount, and then the manifest. */
#pragma once

#include "../image_job.h"

/* `image` is as outgoing_send takes it. Adds {"name": "REGISTRY/REPOSITORY@DIGEST"} to `entries`.
 */
int push_image(struct image_job *job, const cJSON *image, const char *name, cJSON *entries,
               struct err *err);
