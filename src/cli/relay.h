/* Running a command on the caller's behalf. The sandbox gets pipes or a terminal of its own, never
 * the caller's descriptors, and we carry bytes, signals and window sizes between. */
#pragma once

#include "cowfold/client/job.h"
#include "cowfold/client/sandbox.h"

struct relay_target {
    struct runtime *runtime;
    const char *id;
    struct new_sandbox *starting; /* if it may not be ready yet */
};

int relay_run(const struct relay_target *target, struct job *job,
              const struct terminal_settings *terminal, struct job_result *result, struct err *err);
