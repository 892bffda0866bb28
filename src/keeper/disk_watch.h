/* The disk limit. An ordinary user cannot set a filesystem quota, so this is a watchdog: while the
 * sandbox has processes, it measures what they have written whenever the store's filesystem has
 * filled enough to matter, and kills them all if that is over the limit and still growing. With a
 * limit or without, it also kills them if they go on as that filesystem runs out. */
#pragma once

#include "cowfold/keeper/keeper.h"

/* As a process starts. Refuses in a sandbox that is far over its limit. */
int disk_watch(struct keeper *keeper, struct err *err);

/* Fails if the store's filesystem has too little room to boot a sandbox on or, `for_copy`, if a
 * copy of it would eat into the reserve. */
int disk_check_room(const struct keeper *keeper, bool for_copy, struct err *err);
