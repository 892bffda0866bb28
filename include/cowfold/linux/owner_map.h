/* Id-mapped mounts, by which the real root shows a host directory to a sandbox. */
#pragma once

#include "cowfold/linux/idmap.h"

/* Makes the files of the detached `tree`'s owner and group belong to the root of `map`. Other ids
 * below IDMAP_SIZE keep their numbers, with 0 taking the owner's; with `owner_only` they have none,
 * so nothing can be made in their name. */
int owner_map_mount(int tree, const struct idmap *map, bool owner_only, struct err *err);
