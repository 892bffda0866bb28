#pragma once
/* Listing what a sandbox has changed in its project, and carrying that home. Both run in a worker,
 * while nothing prepares the shares. A directory is named only if that says something that the
 * files in it do not. */

#include "cowfold/project/view.h"
#include "cowfold/proto/messages.h"

/* Fails unless there is a project that holds changes of its own. */
int review_check(const struct shares *shares, struct err *err);

/* Writes a patch to `patch` too, unless that is negative. */
int review_list(const struct shares *shares, const struct review_request *request, int patch,
                struct changes_reply *reply, struct err *err);
int review_apply(const struct shares *shares, const struct review_request *request,
                 struct apply_reply *reply, struct err *err);
/* Merges the host's edits into the sandbox's own versions, through the project's mount. */
int review_sync(const struct shares *shares, const struct view_operations *view,
                struct sync_reply *reply, struct err *err);
