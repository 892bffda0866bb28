/* The command line's options as parameters, where --pids-limit is pidsLimit. */
#pragma once

#include "method.h"

#define GROUPS_CREATE (GROUPS_SANDBOX | GROUP_PULL)

/* The option after `previous` that a method takes, or the first for NULL. NULL after the last. */
const struct arg *options_next(const struct method *method, const struct arg *previous);
char *options_name(const struct arg *option);

/* Moves the method's options from `params` to `options`, under their long names. Refuses whatever
 * is neither one of them nor an argument. */
int options_take(const struct method *method, cJSON *params, cJSON *options, struct err *err);

/* Reads `groups` from the configuration files, and then the connection's own options. */
int options_load(const struct api *api, unsigned groups, struct settings *settings,
                 struct err *err);
