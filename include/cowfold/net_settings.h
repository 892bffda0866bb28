/* The Network options. */
#pragma once

#include "cowfold/args.h"

struct net_settings {
    char *mode;
};

extern const struct arg net_settings_args[];

/* Checks the operator's options and fills in the mode. `has_host_dirs` says whether any host
 * directory is given. */
int net_settings_resolve(struct net_settings *settings, bool has_host_dirs, struct strv *warnings,
                         struct err *err);
