#pragma once
/* Which files changed between two moments, anywhere in a sandbox that it can write to but /dev.
 * The cost follows what the sandbox has written, and the size of any writable bind or cache. Both
 * run in a worker. */

#include "cowfold/linux/mounts.h"
#include "cowfold/project/share.h"
#include "cowfold/proto/messages.h"

/* Notes the first moment in `file`. */
int fs_diff_note(const struct root_plan *plan, const struct shares *shares, int file,
                 struct err *err);
int fs_diff_report(const struct root_plan *plan, const struct shares *shares, int file,
                   const struct fs_diff_request *request, struct fs_diff_reply *reply,
                   struct err *err);
