/* Named volumes, which are also called caches.
 *
 *   caches/<name>/    its files, from when it is first mounted
 *   volumes/<name>    its labels and time, if `volume create` made it
 *
 * Either makes the volume exist. One is in use while any sandbox's record names it. */
#pragma once

#include "cowfold/base/json.h"
#include "cowfold/store/store.h"

/* Making one that exists changes nothing. `labels` are KEY=VALUE. */
int volume_create(const struct store *store, const char *name, const struct strv *labels,
                  struct err *err);

/* An array, in order of name, of {name, path, createdAt, labels, sandboxes}. */
cJSON *volume_list(const struct store *store, struct err *err);

/* The row of such a list, or ERR_NOT_FOUND. */
cJSON *volume_find(const cJSON *volumes, const char *name, struct err *err);

/* Deletes its files, whichever ids own them. ERR_EXISTS if it is in use. */
int volume_remove(const struct store *store, const char *name, struct err *err);
