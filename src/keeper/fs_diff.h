/* Which files changed between two moments, anywhere in a sandbox that it can write to but /dev.
 * The cost follows what the sandbox has written, and the size of any writable bind or cache. */
#pragma once

#include "cowfold/client/sandbox.h"
#include "cowfold/keeper/keeper.h"

/* In a front: notes the first moment, in the memfd that it returns. */
int fs_diff_take(struct task *task, struct runtime *runtime, const char *id, struct err *err);

/* Returns `changes`, at most `limit` of {path, kind, type}, and `changesTruncated`. Paths are
 * relative to /workspace beneath it, and absolute elsewhere. A directory is named only if nothing
 * in it is. What a glob of `except` covers is left out, and an absolute glob covers only absolute
 * paths. `except` may be NULL. */
cJSON *fs_diff_changes(struct task *task, struct runtime *runtime, const char *id, int inventory,
                       int64_t limit, const struct strv *except, struct err *err);

extern const struct keeper_handler fs_diff_handlers[];
