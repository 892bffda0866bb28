/* Git's configuration inside: the user's own settings come along, and credentials do not. */
#pragma once

#include "survey.h"

/* Puts a stand-in over a file of configuration, and over each that it includes, if that holds a
 * credential. With `moved`, the setting that names the host's working tree goes too. `path` is the
 * host's, and `surveys` has one entry for each share. */
int git_settings_clean(struct survey *surveys, const char *path, bool moved, struct err *err);

/* Fills the share that is mounted at SHARE_GIT_RULES. */
int git_settings_write_rules(const struct survey *project, struct survey *rules, struct err *err);
