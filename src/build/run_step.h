/* Carrying out a `struct run_order`. */
#pragma once

#include "builder.h"

/* Returns the layer that it adds to `base`, or BUILD_CACHE_NOTHING: from the cache if it can. If
 * the command itself fails, *remains is set likewise, to what it left that is worth a look. With
 * either, *key is set from all that the step depends on. */
char *run_step(struct builder *builder, const struct run_order *order, const struct state *base,
               struct key *key, char **remains, struct err *err);
