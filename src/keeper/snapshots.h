#pragma once
/* Getting a sandbox's snapshots onto the disk, and clearing up after them, while it goes on. */

#include "cowfold/backend/backend.h"

struct snapshots;

struct snapshots *snapshots_new(const struct store *store, struct backend *backend);

/* Each starts a task. What those leave undone when the sandbox ends, snapshots_finish does. */
void snapshots_sync_later(struct snapshots *snapshots, struct loop *loop, const char *name);
void snapshots_sweep_later(struct snapshots *snapshots, struct loop *loop);
void snapshots_finish(const struct snapshots *snapshots, bool sweep);
