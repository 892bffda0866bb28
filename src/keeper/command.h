#pragma once
/* From a front's job to a process, on an up-to-date view of the host's files. */

#include "connection.h"

/* Waits for the gate, and is otherwise as process_spawn, on the connection's descriptors. */
struct process *command_start(struct connection *connection, const struct job *job,
                              struct err *err);
/* The same for a job that no front has sent. */
struct process *command_start_own(struct task *task, const struct keeper *keeper,
                                  const struct job *job, int streams[PROCESS_STREAMS],
                                  struct err *err);

/* If the job never ran, says why in the result. */
void command_describe_failure(const struct keeper *keeper, const struct job *job,
                              const struct backend_process *state, struct job_result *result);
