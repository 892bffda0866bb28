/* What git means for a review: which changes are only its records, and which it ignores. */
#pragma once

#include "changes.h"
#include "cowfold/proto/messages.h"

/* Takes git's own records out of the chosen changes, except for those that were named to be listed,
 * and adds each .git that holds work of the sandbox's to `repositories`. With `everything`, the
 * choice includes the repository of a linked worktree or a submodule. */
int git_review_records(const struct changes *changes, bool everything, bool listing,
                       struct strv *repositories, struct err *err);

/* For --allow-unsafe, on one of those repositories: writes its state whole and adds the paths to
 * `written`, or chooses all its records to be applied as files if the sandbox made it. After a
 * failure, `err` says why it stays. */
int git_review_deliver(const struct changes *changes, const char *repository, struct strv *written,
                       struct err *err);

/* Takes out of the chosen changes those that git ignores, unless one of the `paths` or `globs`
 * names them, and counts those. */
int git_review_skip_ignored(const struct changes *changes, const struct strv *paths,
                            const struct strv *globs, int64_t *count, struct err *err);

/* If the chosen changes may not fit in a list of `room` or a patch of `patch_limit` bytes, sets
 * `ignored` in those that git ignores. Returns how many others there are to list. */
int64_t git_review_reserve(const struct changes *changes, int64_t room, int64_t patch_limit);
