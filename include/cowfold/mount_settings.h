/* The Files options: what of the host a sandbox sees. */
#pragma once

#include "cowfold/args.h"

struct mount_settings {
    char *project;
};

extern const struct arg mount_settings_args[];

/* Whether any host directory is given, and whether one of them is a writable bind. */
bool mount_settings_any(const struct mount_settings *settings);
bool mount_settings_writable(const struct mount_settings *settings);

/* Whether a sandbox with resolved `settings` has the project of `policy`, and sees nothing of the
 * host that `policy` does not show. */
bool mount_settings_within(const struct mount_settings *settings,
                           const struct mount_settings *policy);

/* Adds the project, mounts, caches and hidden patterns in force. */
void mount_settings_describe(const struct mount_settings *settings, cJSON *object);
