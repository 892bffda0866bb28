/* Makes a stored image of layers that are in the store already. */
#pragma once

#include "../image_job.h"

/* `order` has the fields of `struct commit_request`. Adds to `entries` what was stored. */
int commit_image(struct image_job *job, const cJSON *order, cJSON *entries, struct err *err);
