/* One command in a sandbox of its own, under the build's limits and network rules. */
#pragma once

#include "builder.h"
#include "cowfold/client/job.h"

struct step_sandbox {
    struct settings settings;
    struct image image;
    char *draft; /* if set, becomes what the command wrote */
    struct job job;
    int input; /* or -1 */
    /* Takes the command's stdout, which is stream 0, and its stderr. */
    int (*take)(void *taker, size_t stream, const char *data, size_t length, struct err *err);
    void *taker;
    struct job_result result;
};

#define AUTO_STEP_SANDBOX AUTO(step_sandbox_done)

/* With the build's settings. */
struct step_sandbox step_sandbox_new(const struct builder *builder);
void step_sandbox_done(struct step_sandbox *sandbox);

/* Returns when the sandbox has gone. The command may have failed. */
int step_sandbox_run(struct builder *builder, struct step_sandbox *sandbox, struct err *err);

/* Fails, saying why, unless the command succeeded. */
int step_sandbox_check(const struct step_sandbox *sandbox, struct err *err);
