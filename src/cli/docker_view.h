/* Sandboxes and images under the names that Docker gives its fields, for --format and --filter.
 * A sandbox's variables are left out, here as in inspect, since they may be secrets. */
#pragma once

#include "cowfold/store/record.h"

#define SHORT_ID 12

/* As `docker container inspect` shows one. `description` is from sandbox_describe. */
cJSON *docker_view_sandbox(const struct store *store, const struct record *record,
                           const cJSON *description);

/* A row of `docker ps`, from the above. */
cJSON *docker_view_sandbox_row(const cJSON *view, bool whole_ids);

/* As `docker image inspect` shows one, and a row of `docker images`. */
cJSON *docker_view_image(const struct store *store, const cJSON *entry, struct err *err);
cJSON *docker_view_image_row(const cJSON *entry, bool whole_ids);

/* Such as "12.3MB". */
char *docker_view_size(int64_t bytes);

/* The part of a stored name that Docker shows, which leaves its own registry out. */
const char *docker_view_familiar(const char *name);
