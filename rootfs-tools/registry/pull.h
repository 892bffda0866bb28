/* A pull: from each mirror, then the registry, then, if asked, a Docker engine. */
#pragma once

#include "../image_job.h"

/* Adds the image's entry to `entries`. */
int fetch_image(struct errand *errand, const char *reference, cJSON *entries, struct err *err);
