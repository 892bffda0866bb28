#pragma once
/* Bringing a sandbox's commits home as a branch. It runs in a worker, as a review does. */

#include "cowfold/project/share.h"
#include "cowfold/proto/messages.h"

/* Makes the branch `name` of the host's repository end at the sandbox's HEAD. The host's files,
 * index and HEAD stay as they are, and no hook runs. */
int branch_apply(const struct shares *shares, const char *name, struct branch_reply *reply,
                 struct err *err);

/* In a worker: whether the host's branches hold every commit of the sandbox's, and its repository
 * has no other work, such as a staged file. If git cannot tell, they do not. */
bool branch_is_home(const struct shares *shares);
