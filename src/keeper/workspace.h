#pragma once
/* The keeper's side of the host's files: the project, -v mounts and caches. */

#include "process.h"

struct workspace;

struct workspace *workspace_new(const struct store *store, const struct record *record,
                                struct backend *backend);
int workspace_open(struct workspace *workspace, struct err *err);
const struct shares *workspace_shares(const struct workspace *workspace);

/* During a boot: surveys the host's files, and returns the shares for the back end to mount. When
 * it has, say so. */
struct shares *workspace_prepare(struct task *task, struct workspace *workspace, struct err *err);
void workspace_note_mounted(struct workspace *workspace);
/* After a halt. */
void workspace_release_mounts(struct workspace *workspace);
/* After the last. If the sandbox's files are `kept`, so are the originals of its latest writes. */
void workspace_close(struct workspace *workspace, bool kept);

/* With the gate held, before each spawn: shows the sandbox the host's edits. Costs nothing where
 * there is no project. */
int workspace_refresh(struct task *task, struct workspace *workspace, struct processes *processes,
                      struct err *err);

/* Around a job that a front waits for, which was spawned. The host may edit a file the instant that
 * the front has the result, so the end keeps the originals first. It adds the paths that both sides
 * have changed and that no result has named yet. With NULL, as for a last job, it does neither. */
void workspace_begin_job(struct workspace *workspace);
void workspace_end_job(struct task *task, struct workspace *workspace, struct strv *diverged);
/* Adds, once, the project's tracked secrets that an earlier mount showed and a later one hides. */
void workspace_take_now_hidden(struct workspace *workspace, struct strv *paths);

/* An apply or a sync has said what became of those paths. */
void workspace_note_reviewed(struct workspace *workspace);
/* After a sync, git's state may also catch up with the commits that those paths held back. */
void workspace_note_synced(struct workspace *workspace);
