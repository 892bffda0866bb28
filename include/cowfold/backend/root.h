/* What a sandbox's root holds beside its image. */
#pragma once

#include "cowfold/linux/cgroup.h"
#include "cowfold/linux/mounts.h"
#include "cowfold/store/record.h"

/* --hostname, or else the start of the id. Allocates nothing. */
struct root_hostname {
    char text[65];
};
struct root_hostname root_hostname(const struct record *record);

/* The lines of /etc/hosts that every sandbox has. Its host name stands for `own_address`. */
char *root_hosts(const struct record *record, const char *own_address);

/* The layers, the generated layer, and /proc, /sys and /dev. */
int root_plan(const struct store *store, const struct record *record, const struct cgroup *cgroup,
              struct root_plan *plan, struct err *err);

/* The access time flags of the host's mount, with which alone a user namespace may mount a proc or
 * a sysfs of its own. */
unsigned root_access_times(const char *path);

/* Gives apt, if the image has it, a file of settings. It reads them beside the image's and those of
 * every other feature, as it would not a file that APT_CONFIG names. */
void root_add_apt_setting(struct mount_list *scaffold, const char *name, const char *text);

/* Makes the plan's upper and work directories, unless they exist, and the host image's /etc. */
int root_make_dirs(const struct store *store, const struct root_plan *plan, struct err *err);

/* The built-in image: the machine's /usr, read-only, with the public part of its /etc. */
int root_host_plan(const struct store *store, struct root_plan *plan, struct err *err);
/* Shows a path of the host read-only, if it exists. The step that makes its name joins `names`. */
int root_host_show(struct root_plan *plan, struct mount_list *names, const char *path,
                   struct err *err);

/* Adds the links by which the user's toolchains are reached. */
void root_alias_toolchains(const struct record *record, struct root_plan *plan);

/* Last in a plan: makes the absolute `path` a link to `destination`, unless the image, the sandbox
 * or a mount has that place. The second does so for the project's path on the host. */
void root_alias(const struct record *record, struct root_plan *plan, const char *path,
                const char *destination);
int root_alias_project(const struct store *store, const struct record *record,
                       struct root_plan *plan, struct err *err);

/* The user that commands run as unless they name one; "" is root. */
const char *root_default_user(const struct record *record);
