/* The files that an operator writes. Nothing is ever read from a project directory or an image. */
#pragma once

#include "job_report.h"

/* The keys that take effect: those of `groups`, and the CI options unless `ci` is NULL. */
struct config_target {
    unsigned groups;
    struct settings *settings;
    struct job_report_settings *ci;
};

/* Applies /etc/cowfold/config.json, then `chosen` (--config) or the user's own file, and then
 * COWFOLD_STORE. Every key is checked, whether or not it takes effect. */
int config_load(const char *chosen, const struct config_target *target, struct err *err);

/* Reads each --env-file into the variables, beneath those that are set already. */
int config_read_env_files(struct process_settings *process, struct err *err);

/* For each -e PREFIX* among the flags, puts the caller's variables that begin so: except those that
 * another -e names, and the secrets that `network` injects. */
void config_inherit_matching(const cJSON *options, const struct net_settings *network,
                             struct strv *env);

/* For a front that will make sandboxes: checks and completes what one option cannot say alone. */
int config_resolve(struct settings *settings, struct strv *warnings, struct err *err);
