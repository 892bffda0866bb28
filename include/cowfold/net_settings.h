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

/* Narrows resolved settings to what a tool call asks for: `mode` may be NULL, and the lists empty.
 * A call that would widen them is ERR_POLICY. */
int net_settings_narrow(struct net_settings *settings, const char *mode, const struct strv *allow,
                        const struct strv *ports, struct err *err);

/* Whether a sandbox with `settings` reaches nothing that the operator's `policy` does not. */
bool net_settings_within(const struct net_settings *settings, const struct net_settings *policy);

/* Adds the mode and rules in force, and never a secret. */
void net_settings_describe(const struct net_settings *settings, cJSON *object);
