#pragma once
/* Which host paths an operator may mount, and where. */

#include "cowfold/spec/settings.h"

/* Once, in a front: makes the operator's paths absolute and free of links, and refuses those that
 * no sandbox may have. The store may not exist yet. */
int mount_policy_resolve(struct settings *settings, struct strv *warnings, struct err *err);

/* After that: refuses a `path` that has a link in it, or that no sandbox may be shown. */
int mount_policy_admit(struct mount_settings *mounts, const char *path, struct err *err);

/* Whether these settings hide something at a path in the project, other than an empty file. */
bool mount_policy_hides(const struct mount_settings *mounts, const char *inside);
