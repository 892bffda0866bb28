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
/* After the last. */
void workspace_close(struct workspace *workspace);

/* With the gate held, before each spawn: if the sandbox is idle, shows it the host's edits. Costs
 * nothing where there is no project. */
int workspace_refresh(struct task *task, struct workspace *workspace,
                      const struct processes *processes, struct err *err);
