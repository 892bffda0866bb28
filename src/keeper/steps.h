/* The keeper's entries in the log of steps, which client/history.h reads. Only a sandbox that can
 * outlive its creator has one. A failure is logged, and shows in the log as a gap. */
#pragma once

#include "cowfold/proto/messages.h"
#include "parts.h"

void steps_note_start(const struct keeper *keeper, bool first);

/* `started` is by the wall clock. */
void steps_note_job(const struct keeper *keeper, const struct job *job,
                    const struct job_result *result, int64_t started);

/* Once the processes have gone, and before the network and the cgroups do. */
void steps_note_end(const struct keeper *keeper);
