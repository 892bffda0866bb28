/* Options of Docker's that are no settings of ours. Each is rewritten as one of ours, accepted
 * because it asks for what a sandbox has anyway, or refused with the reason and the alternative. */
#pragma once

#include "command.h"

/* The option with this name, or else this letter, if the command could be given it in Docker. */
const struct arg *docker_option_find(const struct command *command, const char *name, char letter);

/* For an option that docker_option_find gave: adds the name and value of ours, if there is one. */
int docker_option_translate(const struct arg *arg, const char *value, struct strv *ours,
                            struct err *err);

/* The same for --mount and -v, whose values may mean a --cache or a --tmpfs. */
int docker_mount_translate(const char *value, struct strv *ours, struct err *err);
void docker_volume_translate(const char *value, struct strv *ours);

/* Fails if `name` is a command of Docker's that we will not have. */
int docker_command_check(const char *name, struct err *err);
