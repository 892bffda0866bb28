/* Stored snapshots.
 *
 *   sealed/<uuid>/     a generation: what was once a sandbox's state/, now immutable and shared
 *   snapshots/<name>   a record (record.h) whose `sealed` lists its generations
 *   sweep              an empty file, there while a generation may have lost its last record
 *
 * Whoever makes a record name a generation has called snapshot_hold first. */
#pragma once

#include "cowfold/store/record.h"

#define SNAPSHOT_PREFIX "snapshot:"

/* `text` without the prefix, if it has one. */
const char *snapshot_name(const char *text);

/* What a record's `unsynced` holds during this boot of the host. */
char *snapshot_boot_id(struct err *err);

/* Refuses one that a crash caught before it reached the disk. */
int snapshot_read(const struct store *store, const char *name, struct record *snapshot,
                  struct err *err);

/* Fails with ERR_EXISTS if the name is taken. */
int snapshot_check_free(const struct store *store, const char *name, struct err *err);

/* Stores `sandbox`'s settings with these generations. It is durable after snapshot_sync. */
int snapshot_add(struct task *task, const struct store *store, const char *name,
                 const struct record *sandbox, const struct strv *sealed, struct err *err);

/* Sets `by_call` in the snapshot that has just been taken of the sandbox `id`. */
int snapshot_mark_by_call(struct task *task, const struct store *store, const char *name,
                          const char *id, struct err *err);

/* If any of these snapshots is not yet durable, puts the store on the disk, which can take seconds.
 * NULL names them all. */
int snapshot_sync(const struct store *store, const struct strv *names, struct err *err);

/* Adds the name of every snapshot, in no order. */
int snapshot_names(const struct store *store, struct strv *names, struct err *err);

/* Every snapshot, oldest first. The `snapshot` of each record is its name. */
int snapshot_list(const struct store *store, struct record_list *list, struct err *err);

/* Refuses while a sandbox that was forked from it exists. */
int snapshot_remove(const struct store *store, const char *name, struct err *err);
/* Its two halves. The second reads every record, so once will do after many of the first. */
int snapshot_unlink(const struct store *store, const char *name, struct err *err);
int snapshot_reclaim(const struct store *store, struct err *err);

/* Keeps the sweep away from every generation, until the result is closed. */
int snapshot_hold(struct task *task, const struct store *store, struct err *err);

/* A new generation's path. Nothing is there yet. */
char *snapshot_new_generation(void);

/* Adds the store path of every layer and generation that a sandbox or a snapshot stands on. The
 * answer holds for as long as the caller keeps "sandboxes" locked with LOCK_EX. */
int snapshot_layers_in_use(const struct store *store, struct strv *layers, struct err *err);

/* Due before a step that may leave a generation unused, so that if its own sweep never comes, the
 * next command's does. */
void snapshot_owe_sweep(const struct store *store);
bool snapshot_sweep_is_owed(const struct store *store);

/* Moves the generations that nothing stands on to the trash. While they are held, it stays owed. */
int snapshot_sweep(const struct store *store, struct err *err);

/* Makes `record` stand on the snapshot's files, if its project is the snapshot's. */
int snapshot_adopt(const struct record *snapshot, struct record *record, struct err *err);

/* For the command line: if `reference` names a snapshot and the settings give no host directory,
 * they take the snapshot's. */
int snapshot_inherit_mounts(struct settings *settings, const char *reference, struct strv *warnings,
                            struct err *err);

/* Before a boot: moves the sandbox's state/ to where record->moving says, if it says anything. That
 * completes a snapshot or a restore, also one that a crash interrupted. */
int snapshot_finish_move(const struct store *store, struct record *record, struct err *err);
