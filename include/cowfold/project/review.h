#pragma once
/* Listing what a sandbox has changed in its project, and carrying that home. Both run in a worker.
 * A directory is named only if that says something that the files in it do not. */

#include "cowfold/project/view.h"
#include "cowfold/proto/messages.h"

/* Fails unless there is a project that holds changes of its own. */
int review_check(const struct shares *shares, struct err *err);

#define REVIEW_MARKED 3

/* The state that a listing reads. If a mark from before a listing still holds after it, nothing has
 * rewritten that state meanwhile. Both calls are for a moment when nothing is at work on it. */
struct review_mark {
    int files[REVIEW_MARKED];
    uint64_t prints[REVIEW_MARKED][2]; /* a file's number and size */
    bool unknown;
};

void review_mark_set(struct review_mark *mark, const struct shares *shares);
bool review_mark_holds(const struct review_mark *mark, const struct shares *shares);
void review_mark_done(struct review_mark *mark);

/* Makes a patch the content of the file `patch` too, unless that is negative. */
int review_list(const struct shares *shares, const struct review_request *request, int patch,
                struct changes_reply *reply, struct err *err);
/* Nothing may prepare the shares meanwhile. */
int review_apply(const struct shares *shares, const struct review_request *request,
                 struct apply_reply *reply, struct err *err);
/* Merges the host's edits into the sandbox's own versions, through the project's mount. */
int review_sync(const struct shares *shares, const struct view_operations *view,
                struct sync_reply *reply, struct err *err);
