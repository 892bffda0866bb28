#pragma once
/* Removing sandboxes that have no keeper. That can take long, so for a task a worker does it. */

#include "cowfold/store/record.h"

/* Removes what killed keepers left, unless it is to be kept (kept.h), and stopped sandboxes whose
 * time is up. Logs its failures. */
void collect_all(struct task *task, const struct store *store);

#define COLLECT_SAMPLE 32

/* The same, at a cost that does not grow with the store. Of more sandboxes than that, it looks at
 * so many and at the one that has `name`, which may be NULL. Only a sweep that is owed reads every
 * record. */
void collect_for_start(struct task *task, const struct store *store, const char *name);

/* When to look for snapshots' files that have lost their last use. That reads every record, so
 * whoever removes many sandboxes calls collect_owed once, after them all. */
enum sweep {
    SWEEP_NOW,
    SWEEP_LATER
};

/* Does a sweep that is owed. A failure, as from some other damaged record, is only logged. */
void collect_owed(const struct store *store);

/* Removes one sandbox. ERR_EXISTS means that it has a keeper. */
int collect_stopped(struct task *task, const struct store *store, const char *id, enum sweep sweep,
                    struct err *err);

/* With the sandbox's lock held and its processes dead: removes its cgroups and its name, and moves
 * its directory to the trash, setting *moved if that is not NULL. Rollback, destroy and recovery
 * all end here, and it may be repeated. It may leave a sweep owed. */
int collect_discard(const struct store *store, const struct record *record, char **moved,
                    struct err *err);
