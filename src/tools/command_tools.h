/* What run_code shares with execute_command. */
#pragma once

#include "capture.h"

struct command_args {
    char *sandbox;
    char *command;
    int64_t timeout;
    char *workdir;
    struct buf input;
    struct strv env;
    bool report_changes;
    char *language;
};

#define TIMEOUT_ARG                                                                                \
    {                                                                                              \
        ARG("timeoutMs", ARG_INTEGER, struct command_args, timeout),                               \
            .fallback = "30000", .flags = ARG_DEFAULT_LATER, .min = 1, .max = 3600000,             \
            .help = "Then it is killed, with exit code 124."                                       \
    }

extern const struct field command_result[];

/* A program to try. One that the image lacks fails with ENOENT, and the next is tried. */
struct candidate {
    const char *const *argv;
    const char *const *probe; /* if set, must succeed first, on the same input */
};

/* Returns 1 if the image has none of the candidates. */
int command_run_first(struct tool_call *call, const struct command_args *args,
                      const struct candidate *candidates, struct err *err);
