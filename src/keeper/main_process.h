#pragma once
/* A sandbox's main process: a named process whose end is the sandbox's. */

#include "parts.h"

struct main_process;

struct main_process *main_process_new(const struct keeper *keeper);

/* If it runs, sends it the request's signal and returns when it has exited or its time is up. */
void main_process_stop(struct task *task, struct main_process *service,
                       const struct end_request *request);
