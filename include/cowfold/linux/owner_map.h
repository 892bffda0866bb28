/* Id-mapped mounts, by which the real root shows a host directory to a sandbox. */
#pragma once

#include "cowfold/linux/idmap.h"

/* Whether an id of the host is one that the real root's sandboxes have. No real user has it. */
bool owner_map_is_sandboxes(uint32_t id, const struct id_ranges *ranges);

/* Makes the files of the detached `tree`'s owner and group belong to the root of `map`. Other ids
 * below IDMAP_SIZE keep their numbers, with 0 taking the owner's. In a `writable` tree they have
 * none, so nothing can be made in their name, and the sandbox's other users are written as the ids
 * that they have outside. One that a sandbox has given to such a user needs no mapping. */
int owner_map_mount(int tree, const struct idmap *map, bool writable, struct err *err);
