/* The disk limit. An ordinary user cannot set a filesystem quota, so this is a watchdog: while the
 * sandbox has processes, it measures what they have written whenever the store's filesystem has
 * filled enough to matter, and kills them all if that is over the limit and still growing. With a
 * limit or without, it also kills them if they go on as that filesystem runs out. */
#pragma once

#include "process.h"

struct disk_watch;

/* A sandbox that `has_files` already is measured before it is judged. */
struct disk_watch *disk_watch_new(const struct store *store, const struct record *record,
                                  struct backend *backend, struct processes *processes,
                                  bool has_files);

/* As a process starts. Refuses in a sandbox that is far over its limit. */
int disk_watch_start(struct disk_watch *disk, struct loop *loop, struct err *err);
/* Before the record is given this limit, or 0 for no change: fails if it would be lower, and the
 * sandbox has already written more. */
int disk_watch_check_limit(struct task *task, struct disk_watch *disk, int64_t limit,
                           struct err *err);
/* The sandbox's files have been set aside, and it starts from nothing. */
void disk_watch_reset(struct disk_watch *disk);
/* How often it has killed the sandbox's processes. */
unsigned disk_watch_overruns(const struct disk_watch *disk);

/* Fails if the store's filesystem has too little room to boot a sandbox on or, `for_copy`, if a
 * copy of it would eat into the reserve. */
int disk_watch_check_room(const struct disk_watch *disk, bool for_copy, struct err *err);

/* Before a request: if the store is full, frees its reserve until the next disk_watch_start. */
void disk_watch_make_room(const struct disk_watch *disk);
