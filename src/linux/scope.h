/* A delegated scope of systemd's, which may be shared.
 *
 * systemd ends a scope once it is empty, and may then take its controllers back, even if someone
 * has entered since. So each front that shares one has a seat: a lock that is held only by a
 * process inside. A newcomer enters first, and stays only if it then sees another seat. By that
 * chain the scope has never been empty. */
#pragma once

#include "cowfold/linux/cgroup.h"

#define CGROUP_MOUNT "/sys/fs/cgroup"
#define CGROUP_LEAF                                                                                \
    "cowfold.front" /* where processes go, so that its parent can have controllers */

/* A name for a new one. */
char *scope_name(bool shared);

/* In a new shared one, whose leaf we are in: lets others join. Returns our seat, or -1. */
int scope_open_to_others(const char *scope);

/* Returns the directory of a shared one that lasts until *seat is closed, or NULL if there is none.
 * `home` is our cgroup, which we may have to leave. */
char *scope_join(const char *home, int *seat);
