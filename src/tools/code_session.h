/* run_code with a session: the programs that keep its state, and what they answer. */
#pragma once

#include "command_tools.h"

/* As command_run_first. Fails for a language that has no sessions. */
int code_session_run(struct tool_call *call, const struct command_args *args, struct err *err);
