/* Usage text and the manual's option lists, all derived from the tables. */
#pragma once

#include "command.h"

/* Lists the commands whose names start with `prefix`. */
void help_commands(const struct command *const *families, const char *prefix);
void help_command(const struct command *command);

/* How an option is written, such as "-m, --memory SIZE". */
char *help_option_syntax(const struct arg *arg);
