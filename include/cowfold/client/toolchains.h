/* The user's own installs of languages and their tools, for the host image. */
#pragma once

#include "cowfold/spec/settings.h"

/* Once, in a front, after mount_policy_resolve: fills in settings->mounts.toolchains. It then no
 * longer asks for the caller's PATH, and its `dirs` lead to the same result in any environment. */
int toolchains_resolve(struct settings *settings, struct strv *warnings, struct err *err);
