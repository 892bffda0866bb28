/* What a step of a build has written. */
#pragma once

#include "parts.h"

/* With the sandbox halted: takes our generated files out of its upper layer, and moves that to the
 * record's `step_output`. After a failure nothing is there. */
int step_output_deliver(const struct keeper *keeper, struct err *err);
