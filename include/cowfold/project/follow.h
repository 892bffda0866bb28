#pragma once
/* Keeping up with both sides between one mount and the next. */

#include "cowfold/project/view.h"

/* What has happened since the last pass, beside each share's `touched`. */
struct follow {
    struct shares *shares;
    const struct view_operations *view;
    struct strv written; /* paths of the upper layer */
    bool all_written;    /* or any of them */
    int64_t since;       /* if not 0, the host may have touched anything that changed after this */
    int64_t credit;      /* the bytes that may be copied only so that watchers fire */
    /* A job may have read a file before the host's edit was shown, and write it afterwards. So each
     * file that is shown during one is watched, for this owner, until its next read or write. Those
     * that were written first are `blind`. One that cannot be watched is `suspect` until no job is
     * left, and any write to it counts as blind. */
    bool has_job;
    int unread_owner;
    struct strv blind;
    struct strv suspect; /* sorted */
    struct strv new_suspect;
};

/* In a worker. Leaves in each share's `found.hidden` only what must now be covered, and in its
 * `touched` what is to be tried again. Keeps the originals of what the sandbox has written, and
 * shows it the host's edits to the project if that is mounted. */
int follow_pass(struct follow *follow, struct err *err);

/* For more paths than this, a new mount is quicker. */
#define FOLLOW_IDLE_MOST 256

/* In a worker, while no process runs: shows the sandbox each share's `touched`, of which none was a
 * directory before. Returns 1 if it now sees what a new mount would show, and 0 if it needs one. */
int follow_idle(struct follow *follow, struct err *err);
