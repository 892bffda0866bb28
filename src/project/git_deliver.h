/* Writing a sandbox's whole state of a repository to the host, for --allow-unsafe. */
#pragma once

#include "git_state.h"

/* For a repository that has a twin. Adds the objects that the host lacks, and then replaces its
 * state, under git's own locks. After a failure the host's state is as it was, and `err` says why.
 * Adds each path of the share that it changed to `written`. */
int git_deliver(const struct git_repository *repository, struct strv *written, struct err *err);
