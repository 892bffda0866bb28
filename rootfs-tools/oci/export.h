/* Writes images as an OCI archive that also has the manifest.json of `docker save`. */
#pragma once

#include "../image_job.h"

/* Each of `images` holds image_fields. Its layers may be any directories of overlayfs in the store.
 * They are packed anew, so the result has an id of its own. What an import would refuse is left
 * out, with a warning. */
int export_images(struct image_job *job, const cJSON *images, int out, struct err *err);
