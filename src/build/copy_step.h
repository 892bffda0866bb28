/* Carrying out a `struct copy_order`. */
#pragma once

#include "builder.h"

/* Returns the layer that it adds to `base`, or BUILD_CACHE_NOTHING: from the cache if it can. */
char *copy_step(struct builder *builder, const struct copy_order *order, const struct state *base,
                struct err *err);

/* Returns a draft that is in no cache. `secret`, unless NULL, is one more file, without a name. */
char *copy_step_draft(struct builder *builder, const struct copy_order *order,
                      const struct state *base, const struct buf *secret, struct err *err);
