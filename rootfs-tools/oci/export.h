/* Writes images as an OCI archive that also has the manifest.json of `docker save`. */
#pragma once

#include "../image_job.h"

/* Each of `images` is as outgoing_send takes it. */
int export_images(struct image_job *job, const cJSON *images, int out, struct err *err);
