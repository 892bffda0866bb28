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
    char *session;
};

#define TIMEOUT_ARG                                                                                \
    {                                                                                              \
        ARG("timeoutMs", ARG_INTEGER, struct command_args, timeout),                               \
            .fallback = "30000", .flags = ARG_DEFAULT_LATER, .min = 1, .max = 3600000,             \
            .help = "Then it is killed, with exit code 124."                                       \
    }

#define COMMAND_FIELDS                                                                             \
    {"stdout", FIELD_STRING, false, NULL}, CAPTURE_FIELDS,                                         \
        {"executionTimeMs", FIELD_INTEGER, false, NULL}, {"timedOut", FIELD_BOOL, false, NULL},    \
        {"oomKilled", FIELD_BOOL, false, NULL},                                                    \
    {                                                                                              \
        "truncated", FIELD_BOOL, false, NULL                                                       \
    }

/* Adds those to the result. */
void command_report(struct tool_call *call, struct capture *capture);

/* A program to try. One that the image lacks fails with ENOENT, and the next is tried. */
struct candidate {
    const char *const *argv;
    const char *const *probe; /* if set, must succeed first, on the same input */
};

/* Returns 1 if the image has none of the candidates. */
int command_run_first(struct tool_call *call, const struct command_args *args,
                      const struct candidate *candidates, struct err *err);
