/* Shares: the mounts that bring the project, -v paths and caches into a sandbox.
 *
 * Showing them takes two steps. A worker surveys each host tree and prepares its layers
 * on disk; then the back end mounts them. Each share has, by its key:
 *
 *   state/mounts/<key>/upper/    what the sandbox wrote
 *   state/mounts/<key>/pinned/   the tree of mode `copy`, in the oldest state that has the share
 *   state/mounts/project/census, amendments, ledger    see baseline.h
 *   state/mounts/project/originals/        see originals.h
 *   mounts/<key>/mask/           whiteouts or empty files for what is hidden, and git's stand-ins
 *   mounts/<key>/work/           overlayfs's own
 */
#pragma once

#include "cowfold/project/watch.h"
#include "cowfold/spec/hide.h"
#include "cowfold/store/record.h"

#define SHARE_UPPER                                                                                \
    (-1) /* owns the watches on the project's upper layer; a share, by its index                   \
          */
#define SHARE_GIT "/run/cowfold/git"

enum share_role {
    SHARE_PROJECT,
    SHARE_REPOSITORY, /* of a project that is a linked worktree or a submodule */
    SHARE_VOLUME,
    SHARE_CACHE,
    SHARE_RULES, /* the user's settings and rules for git */
};

/* What a survey found, as paths relative to the share. */
struct share_findings {
    struct strv hidden;
    struct strv excused;  /* from hiding, since they equal the index */
    struct strv replaced; /* by a stand-in in the mask */
    struct strv guarded;  /* read-only in a writable bind */
    struct strv fixed;    /* directories that a writable bind must not let be renamed */
    /* Where else a change calls for a new survey, such as at the target of a hidden link. */
    struct strv decisive;
};

struct share {
    enum share_role role;
    struct mount_spec spec; /* the source of a cache or of the rules is relative to the store */
    char *key;
    bool seeded; /* a cache that begins as a copy of what it covers */
    struct share_findings found;
    int mount;           /* its root in the sandbox, or -1 */
    struct strv touched; /* paths where the sandbox may not be seeing what the host has */
    struct strv missed;  /* the same, put by while it is idle */
};

struct shares {
    const struct store *store;
    const struct record *record;
    struct share *items; /* an outer one comes before those that are mounted in it */
    size_t count;
    /* The sandbox's root, as a worker sees it. */
    uid_t uid;
    gid_t gid;
    int64_t epoch;        /* when the latest survey began: see baseline.h */
    struct watch watch;   /* while it is closed, anything may have changed */
    struct strv diverged; /* a worker's finding: see changes_name_diverged */
};

void share_findings_done(struct share_findings *found);
cJSON *share_findings_to_json(const struct share_findings *found);
void share_findings_add_json(struct share_findings *found, const cJSON *object);

int share_plan(struct shares *shares, struct err *err);
struct share *share_find(const struct shares *shares, enum share_role role);
bool share_is_layered(const struct share *share);
bool share_is_host(const struct share *share);
bool share_follows_host(const struct share *share);

/* What a file is called until it is whole, on either side. It is never a change. */
char *share_draft_name(const struct shares *shares);

/* Store paths: in the share's live state, and in its scratch directory. */
char *share_state_path(const struct shares *shares, const struct share *share, const char *leaf);
char *share_scratch_path(const struct shares *shares, const struct share *share, const char *leaf);

/* Adds the store path of `leaf` in each state that has it, oldest first and the live one last. */
void share_state_paths(const struct shares *shares, const struct share *share, const char *leaf,
                       struct strv *paths);

/* Each opens as O_PATH, following no link. */
int share_open_source(const struct share *share, struct err *err);
int share_open_stored(int store, const char *path, struct err *err);

/* In a worker: surveys every share and prepares its layers. Fills each share's `found`, and closes
 * the watch if it cannot cover every directory. */
int share_prepare_all(struct shares *shares, struct err *err);

/* In a worker: if `path` in a share is git's index, a hash of what it stages, which a refresh does
 * not change. Otherwise, or if git cannot tell, 0. `layers` make the share, lowest first. */
uint64_t share_git_hash_index(const struct shares *shares, const struct share *share,
                              const struct strv *layers, const char *path);

/* In a worker: adds the layers that show each repository's state as the sandbox was given it. */
int share_git_list_twins(const struct shares *shares, const struct share *share,
                         struct strv *layers, struct err *err);

/* What to say once about the hidden files, or NULL if there are none. */
char *share_describe_hidden(const struct shares *shares);

/* Puts the variables that the toolchains need, and those for git in the project. */
void share_put_environment(const struct shares *shares, struct strv *env);
