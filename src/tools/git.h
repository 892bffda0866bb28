/* Running git inside a sandbox. Arguments go as argv, never through a shell. */
#pragma once

#include "capture.h"

/* Runs `git ARGUMENTS` in /workspace, first installing git if the image lacks it. */
int git_run(const struct tool_call *call, const char *id, const struct strv *arguments,
            int64_t timeout, struct capture *capture, struct err *err);
