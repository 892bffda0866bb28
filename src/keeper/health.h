#pragma once
/* The health checks of a main process. */

#include "cowfold/store/main_state.h"
#include "parts.h"

struct health_watch {
    const struct keeper *keeper;
    const struct service_plan *plan;
    struct main_state *state;
    struct task_condition changed; /* after each verdict */
};

/* A task, which checks until it is cancelled, and keeps the state and its file up to date. */
void health_watch_run(struct task *task, void *watch);
