#include "snapshots.h"

#include "cowfold/base/log.h"
#include "cowfold/store/snapshot.h"

#define SYNC_RETRY 60000
#define SYNC_DELAY 250 /* so that a burst of snapshots shares one sync */

struct snapshots {
    const struct store *store;
    struct backend *backend;
    struct strv unsynced; /* the names of those that are not yet known to be on the disk */
};

struct snapshots *snapshots_new(const struct store *store, struct backend *backend)
{
    struct snapshots *snapshots = memory_new(sizeof *snapshots);
    *snapshots = (struct snapshots){.store = store, .backend = backend};
    return snapshots;
}

static int sync_all(void *opaque, struct err *err)
{
    const struct snapshots *snapshots = opaque;
    return snapshot_sync(snapshots->store, &snapshots->unsynced, err);
}

static int sweep_all(void *snapshots, struct err *err)
{
    return snapshot_reclaim(((const struct snapshots *)snapshots)->store, err);
}

static int hand_off(struct task *task, struct snapshots *snapshots,
                    int (*run)(void *snapshots, struct err *err), struct err *err)
{
    const struct worker worker = {run, .argument = snapshots};
    return snapshots->backend->operations->work(task, snapshots->backend, worker, NULL, err);
}

static void sync_soon(struct task *task, void *opaque)
{
    struct snapshots *snapshots = opaque;
    struct err err;
    for (int64_t delay = SYNC_DELAY;
         snapshots->unsynced.count > 0 && task_poll(task, NULL, 0, clock_deadline(delay)) == 0;) {
        size_t covered = snapshots->unsynced.count;
        bool synced = hand_off(task, snapshots, sync_all, &err) == 0;
        for (; synced && covered > 0; covered--)
            strv_remove(&snapshots->unsynced, snapshots->unsynced.items[0]);
        if (!synced && !task_cancelled(task))
            log_err(&err);
        delay = synced ? SYNC_DELAY : SYNC_RETRY;
    }
}

void snapshots_sync_later(struct snapshots *snapshots, struct loop *loop, const char *name)
{
    strv_add(&snapshots->unsynced, name);
    if (snapshots->unsynced.count == 1)
        task_start(loop, sync_soon, snapshots);
}

static void sweep_soon(struct task *task, void *snapshots)
{
    hand_off(task, snapshots, sweep_all, &(struct err){0});
}

void snapshots_sweep_later(struct snapshots *snapshots, struct loop *loop)
{
    task_start(loop, sweep_soon, snapshots);
}

void snapshots_finish(const struct snapshots *snapshots, bool sweep)
{
    struct err err;
    if (snapshots->unsynced.count > 0 &&
        snapshot_sync(snapshots->store, &snapshots->unsynced, &err) < 0)
        log_err(&err);
    if (sweep && snapshot_reclaim(snapshots->store, &err) < 0)
        log_err(&err);
}
