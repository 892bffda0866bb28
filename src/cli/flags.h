/* From a command line to JSON, which argument tables then validate like any other input. */
#pragma once

#include "command.h"

/* The option with this long name, or with this letter if `name` is NULL. */
const struct arg *flags_find(const struct command *command, const char *name, char letter);

/* Adds each option in `words` to `options` under its long name, and the rest to `operands`. */
int flags_parse(const struct command *command, const struct strv *words, cJSON *options,
                struct strv *operands, struct err *err);

/* For KEY=VALUE a copy; for a bare KEY, the pair from our environment or NULL. */
char *flags_inherit(const char *text);

/* A copy of `options` in which each bare KEY that may inherit has done so. */
cJSON *flags_with_inherited(const struct command *command, const cJSON *options);
