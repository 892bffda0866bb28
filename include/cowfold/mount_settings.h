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
