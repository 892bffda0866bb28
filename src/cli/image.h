/* What the commands on images share. */
#pragma once

#include "cowfold/store/image.h"

/* An entry's name, or its id if it has none. */
const char *cli_image_title(const cJSON *entry);

/* Here nothing can be pulled, so what is no name may be the start of an id, however short. */
cJSON *cli_find_image(const struct store *store, const char *key, struct err *err);
