#pragma once
/* From a front's job to a process, on an up-to-date view of the host's files. */

#include "parts.h"

/* Waits for the gate, and is otherwise as process_spawn. */
struct process *command_start(struct task *task, const struct keeper *keeper, const struct job *job,
                              int streams[PROCESS_STREAMS], struct err *err);
