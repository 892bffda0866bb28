#pragma once
/* The steps of share_prepare_all. */

#include "baseline.h"
#include "cowfold/project/share.h"

/* A worker's look at one share. */
struct survey {
    struct shares *shares;
    struct share *share;
    int source;
    int lower; /* the tree that the sandbox sees: the source, or its pinned copy */
    int mask;
    struct strv repositories; /* each .git, be it a directory or a file */
    struct strv tracked;      /* the hidden files that git tracks */
    struct host_index host_index;
    bool top_changed; /* since the time given to share_scan_touched */
};

/* Judges every name in the source once, and examines no file. */
int share_scan(struct survey *survey, struct err *err);

/* Between two mounts: judges the share's `touched` and, if `since` is not 0, whatever has changed
 * after that. Leaves in `touched` those that are shown, with all in a directory that is new. Adds
 * the others to `secrets` if they need a cover, and to the share's `found`. */
int share_scan_touched(struct survey *survey, int64_t since, struct strv *secrets, struct err *err);

/* Adds to the mask: something that hides `path`, or a file that stands in for it. */
int share_mask_hide(struct survey *survey, const char *path, struct err *err);
int share_mask_replace(struct survey *survey, const char *path, const struct buf *content,
                       struct err *err);

/* After the scan: takes from the hidden files those that git would show anyway. */
int share_git_sort_hidden(struct survey *survey, struct err *err);

/* Between two mounts, when it can have no stand-in: whether a file that the host has just written
 * is git's configuration, and holds a credential. */
bool share_git_holds_secret(const struct survey *survey, const char *path);

/* Every start waits for the user's settings, so a child asks git for them meanwhile. It needs the
 * mask of the share that holds them and, for a bind, the project's findings. The second returns the
 * `result` of the work in between, or its own failure. */
pid_t share_git_begin_rules(const struct shares *shares, struct survey *surveys);
int share_git_finish_rules(const struct shares *shares, struct survey *surveys, pid_t child,
                           int result, struct err *err);

/* Makes git work on what the sandbox sees. `surveys` has one entry for each share. */
int share_git_adapt(const struct shares *shares, struct survey *surveys, struct err *err);
