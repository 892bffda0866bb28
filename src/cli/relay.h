/* Running a command on the caller's behalf. The sandbox gets pipes or a terminal of its own, never
 * the caller's descriptors, and we carry bytes, signals and window sizes between. */
#pragma once

#include "cowfold/client/job.h"

/* Returns the keeper's result (job.h). */
cJSON *relay_run(struct runtime *runtime, const char *id, struct job *job,
                 const struct terminal_settings *terminal, struct err *err);
