/* What a sandbox's root holds beside its image. */
#pragma once

#include "cowfold/linux/cgroup.h"
#include "cowfold/linux/mounts.h"
#include "cowfold/store/record.h"

#define ROOT_HOSTNAME_LENGTH 8 /* the start of the id */

/* The layers, the generated layer, and /proc, /sys and /dev. */
int root_plan(const struct store *store, const struct record *record, const struct cgroup *cgroup,
              struct root_plan *plan, struct err *err);

/* Makes the plan's upper and work directories, unless they exist. */
int root_make_dirs(const struct store *store, const struct root_plan *plan, struct err *err);

/* The built-in image: the machine's /usr, read-only, under a generated /etc. */

int root_host_plan(const struct store *store, struct root_plan *plan, struct err *err);
/* Shows a path of the host read-only, if it exists. The step that makes its name joins `names`. */
int root_host_show(struct root_plan *plan, struct mount_list *names, const char *path,
                   struct err *err);

/* Last in a plan: makes the absolute `path` a link to `destination`, unless the image, the sandbox
 * or a mount has that place. The second does so for the project's path on the host. */
void root_alias(const struct record *record, struct root_plan *plan, const char *path,
                const char *destination);
int root_alias_project(const struct store *store, const struct record *record,
                       struct root_plan *plan, struct err *err);

/* The user that commands run as unless they name one; "" is root. */
const char *root_default_user(const struct record *record);
