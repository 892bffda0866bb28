/* Which directories outside a project git needs. A project may be hostile, and its files can name
 * any directory. So each answer rests on what that directory itself holds. Both return 1, 0 or -1.
 */
#pragma once

#include "cowfold/git/git_files.h"

/* Whether the repository of `checkout` names `project` in turn, as a worktree or a submodule. */
int git_trust_repository(const char *project, const struct git_checkout *checkout, struct err *err);

/* Whether the directory `objects`, which is among the `alternates` of the checkout, has one of its
 * latest commits. Whoever can name such a commit knows that repository already. */
int git_trust_alternate(const struct git_checkout *checkout, const struct strv *alternates,
                        const char *objects, struct err *err);
