/* A pull: from each mirror, then the registry, then, if asked, a Docker engine. */
#pragma once

#include "../image_job.h"

/* Adds the image's entry to `entries`. */
int pull_image(struct image_job *job, const char *reference, cJSON *entries, struct err *err);
