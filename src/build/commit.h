/* From a stage's files to a stored image. Each returns the image's id. */
#pragma once

#include "builder.h"

/* With the request's names. */
char *commit_target(struct builder *builder, const struct stage *stage, struct err *err);

/* Without a name: the stage as far as it has come, with the variables, user and directory of a
 * command that failed. */
char *commit_failure(struct builder *builder, const struct stage *stage,
                     const struct run_order *run, struct err *err);
