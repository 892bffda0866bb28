/* A repository's state: HEAD, refs, the index, and the marks of a merge or rebase in progress.
 * These make sense only together, so an overlay never shows the host's own. The upper layer gets a
 * copy of them all, taken at one moment, and state/mounts/<key>/git/ keeps a twin of that copy. The
 * copy is renewed for as long as it equals its twin; once it differs, it is the sandbox's own.
 * Objects never change, and so they come from the host. Everything here runs in a worker. */
#pragma once

#include "cowfold/git/git_jail.h"
#include "cowfold/layer/tree_diff.h"
#include "cowfold/project/share.h"

/* A repository with its worktrees' records and its submodules, in a layered share. */
struct git_repository {
    const struct shares *shares;
    const struct share *share;
    const char *path; /* in that share */
};

/* The names in a git directory. The list ends with a NULL one. */
extern const struct git_state_part {
    const char *name;
    bool common; /* to all of the repository's worktrees */
} git_state_parts[];

/* Whether a path in a repository, or in a project, belongs to a state. */
bool git_state_has(const char *path_in_repository);
bool git_state_covers(const char *path_in_project);

/* Each adds the paths in the share at which one side's state differs from the twin. An index that
 * was only refreshed does not. With no twin, the sandbox's is compared with the host's. */
int git_state_list_own(const struct git_repository *repository, struct strv *paths,
                       struct err *err);
int git_state_list_moved(const struct git_repository *repository, struct strv *paths,
                         struct err *err);

/* The same for any tree of the host's, and any twin. */
int git_state_compare_host(const struct git_repository *repository, const char *host,
                           const char *twin, struct strv *paths, struct err *err);

/* Where a share's state keeps what belongs to a repository; and its newest twin, or NULL. */
char *git_state_leaf(const char *repository);
char *git_state_twin(const struct git_repository *repository);

/* Sets up a zeroed jail for the git directory `git_dir` in the repository, as `layers` show it. */
void git_state_jail(const struct git_repository *repository, const struct strv *layers,
                    const char *git_dir, struct git_jail *jail);

/* Appends what an index stages, in a form that a refresh does not change. */
int git_state_read_index(const struct git_repository *repository, const struct strv *layers,
                         const char *git_dir, struct buf *entries, struct err *err);

/* A layer is a tree of the host or of the store. In a stack, only the first is a lower one. */
int git_state_open_layer(const struct shares *shares, const char *layer, struct err *err);
int git_state_open_stack(const struct shares *shares, const struct strv *layers,
                         struct tree_stack *stack, struct err *err);
void git_state_close_stack(struct tree_stack *stack);
