/* The commands that remove each thing that they name, and whose only own option is --force. */
#pragma once

#include "command.h"

struct removal_flags {
    bool force;
};

extern const struct arg removal_args[];

/* For such a command's row. */
#define REMOVAL                                                                                    \
    .flags = removal_args, .flags_size = sizeof(struct removal_flags), .min_operands = 1,          \
    .max_operands = OPERANDS_ANY

/* Reports each failure and goes on. Returns the exit status. */
int removal_run(const struct invocation *invocation, const struct store *store,
                int (*remove_one)(const struct store *store, const char *name, struct err *err));
