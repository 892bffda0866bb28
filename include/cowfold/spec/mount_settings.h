/* The Files options: what of the host a sandbox sees. */
#pragma once

#include "cowfold/spec/args.h"

/* Where a sandbox has the user's git configuration, with their `exclude` and `attributes`. */
#define SHARE_GIT_RULES "/run/cowfold/git-rules"

struct toolchain_settings {
    bool from_path;
    struct strv dirs;
    /* Found by toolchains_resolve. */
    struct strv shown; /* directories and files of the host, each to be at its own path */
    struct strv links; /* a path, then where it leads, and so on */
    struct strv env;
};

struct mount_settings {
    char *project;
    char *project_mode;
    struct strv git_dirs;
    struct strv hide;
    bool no_default_hide;
    bool skip_ignored;
    struct strv volumes;
    struct strv caches;
    struct strv stored; /* for a step of a build: as `volumes`, but of paths in the store */
    struct toolchain_settings toolchains;
    /* Found by mount_policy_resolve. */
    char *project_git;   /* the repository of a linked worktree or a submodule */
    struct strv private; /* our store and configuration, which no mount may show */
};

extern const struct arg mount_settings_args[];

enum mount_mode {
    MODE_OVERLAY,
    MODE_COPY,
    MODE_RO,
    MODE_RW,
};

/* One -v or --cache. */
struct mount_spec {
    char *source; /* the host's path, or the cache's name */
    char *target; /* absolute and tidy */
    enum mount_mode mode;
};

#define MOUNT_ANONYMOUS "-" /* as a cache's name: one of the sandbox's own, which goes with it */
#define MOUNT_SEED "seed"   /* an option of a cache: it begins as a copy of what it covers */

#define AUTO_MOUNT_SPEC AUTO(mount_spec_done)

void mount_spec_done(struct mount_spec *spec);
int mount_spec_parse_volume(const char *text, struct mount_spec *spec, struct err *err);
int mount_spec_parse_cache(const char *text, struct mount_spec *spec, struct err *err);
char *mount_spec_format(const struct mount_spec *spec);
char *mount_spec_format_cache(const struct mount_spec *spec, bool seeded);

/* Whether a valid -v or --cache has this among the options after its destination. */
bool mount_spec_has_option(const char *text, const char *option);

/* Whether Docker would read the source of a -v as the name of a volume. */
bool mount_source_is_name(const char *source);

/* Refuses a container engine's socket by its name, whether or not the host has it. */
int mount_source_check(const char *source, struct err *err);

enum mount_mode mount_settings_project_mode(const struct mount_settings *settings);

/* Whether any host directory is given, and whether one of them is a writable bind. */
bool mount_settings_any(const struct mount_settings *settings);
bool mount_settings_writable(const struct mount_settings *settings);

/* Whether toolchains were asked for, and forgetting that they were. */
bool mount_settings_has_toolchains(const struct mount_settings *settings);
void mount_settings_drop_toolchains(struct mount_settings *settings);

/* Whether a sandbox with resolved `settings` has the project of `policy`, and sees nothing of the
 * host that `policy` does not show. */
bool mount_settings_within(const struct mount_settings *settings,
                           const struct mount_settings *policy);

/* Adds the project, mounts, caches and hidden patterns in force. */
void mount_settings_describe(const struct mount_settings *settings, cJSON *object);

/* Whether there is a project whose changes stay in the sandbox. */
bool mount_settings_holds_changes(const struct mount_settings *settings);
