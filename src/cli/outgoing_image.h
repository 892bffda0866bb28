/* What an export or a push sends for an image's name. */
#pragma once

#include "cowfold/store/image.h"

/* Describes a stored image, or snapshot:NAME, as pull_export and pull_push take it. */
cJSON *outgoing_image_find(const struct store *store, const char *key, struct err *err);
