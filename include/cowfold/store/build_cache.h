/* The results of build steps.
 *
 *   build-cache/<key>   a link whose text is a result: a layer's path, an image's id or
 *                       BUILD_CACHE_NOTHING. Its time is that of its last use
 *
 * Until a result is known to be on the disk, its text also has the id of the host's boot, and no
 * other boot believes it. Whoever finds or adds a layer has called image_hold first. */
#pragma once

#include "cowfold/base/json.h"
#include "cowfold/store/store.h"

#define BUILD_CACHE_NOTHING "nothing" /* the step changed no file */

/* The result, or NULL if there is none to be trusted. */
char *build_cache_find(const struct store *store, const char *key, bool *durable);

/* Replaces any earlier result. */
int build_cache_add(struct task *task, const struct store *store, const char *key,
                    const char *result, bool durable, struct err *err);

/* An array of {key, layer, createdAt}, in order of key. Not every result has a layer. */
cJSON *build_cache_list(const struct store *store, struct err *err);

/* Its layer stays until image_sweep. */
int build_cache_remove(const struct store *store, const char *key, struct err *err);
