/* Which files of one mounted host directory a sandbox may not see. */
#pragma once

#include "cowfold/spec/mount_settings.h"

/* Names of secret files, in any letter case. Their examples, such as .env.sample, are shown. */
extern const char *const hide_defaults[];

/* Paths here are relative to the top of the mount. */
struct hide_rules {
    bool defaults;
    bool toolchain;
    struct strv names;   /* patterns for a name at any depth */
    struct strv paths;   /* patterns for a whole path */
    struct strv private; /* exact paths, which need not exist */
};

/* For the host's `source`, which is mounted at `target`. */
void hide_rules_init(struct hide_rules *rules, const struct mount_settings *settings,
                     const char *source, const char *target);
void hide_rules_done(struct hide_rules *rules);

/* Judges the entry itself, and not the directories above it. Letter case never counts, since
 * the host's filesystem may ignore it. */
bool hide_judge(const struct hide_rules *rules, const char *path, bool is_directory);

bool hide_is_example(const char *name);
