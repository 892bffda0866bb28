/* An idle sandbox is snapshotted by moving its state/ into the store and booting on top of it. A
 * busy one is frozen and copied.
 *
 * Writing the sandbox's record is the commit. It names the new generations, and in `moving` the
 * place where state/ must go, so that whoever boots next can finish the step. */
#include "snapshots.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#include "cowfold/base/log.h"
#include "cowfold/keeper/process.h"
#include "cowfold/keeper/worker.h"
#include "cowfold/layer/tree_copy.h"
#include "cowfold/layer/tree_merge.h"
#include "cowfold/store/snapshot.h"
#include "disk_watch.h"

/* With the most layers that an image may have, this stays within overlayfs's 500. */
#define GENERATIONS_MOST 16
#define SYNC_RETRY 60000
#define SYNC_DELAY 250 /* so that a burst of snapshots shares one sync */

/* A generation that is being made under tmp/. */
struct draft {
    const struct keeper *keeper;
    const struct strv *merging; /* or NULL, for a copy of the live state */
    char *path;
    int lock;
    char *generation;
};

static void draft_done(struct draft *draft)
{
    /* The directory that held it. After a failure it is not empty, and is collected later. */
    if (draft->path)
        unlinkat(draft->keeper->store->fd, draft->path, AT_REMOVEDIR);
    free(draft->path);
    free(draft->generation);
    fd_close(&draft->lock);
}

static int fill_draft(void *opaque, cJSON *reply, struct err *err)
{
    const struct draft *draft = opaque;
    int store = draft->keeper->store->fd;
    (void)reply;
    if (draft->merging)
        return tree_merge(store, draft->merging, draft->lock, "state", err);
    AUTO_FREE char *path = record_path(draft->keeper->record->id, "state");
    AUTO_CLOSE int state = fd_open_beneath(store, path, O_RDONLY | O_DIRECTORY, 0);
    if (state < 0)
        return err_errno(err, NULL, "cannot open the sandbox's files");
    return tree_copy(state, draft->lock, "state", NULL, err);
}

static int make_draft(const struct keeper_request *request, struct draft *draft, struct err *err)
{
    draft->lock = store_make_temp(request->keeper->store, &draft->path, err);
    draft->generation = snapshot_new_generation();
    if (draft->lock < 0)
        return -1;
    AUTO_JSON cJSON *reply =
        worker_call(request->task, request->keeper,
                    &(struct worker){fill_draft, draft, draft->lock, request->socket}, err);
    return reply ? 0 : -1;
}

/* Returns the lock that keeps the sweep away until a record names the new generation. */
static int place_draft(const struct draft *draft, struct err *err)
{
    const struct store *store = draft->keeper->store;
    AUTO_CLOSE int no_sweep = store_lock(store, "sandboxes", LOCK_SH, err);
    snapshot_owe_sweep(store);
    if (no_sweep >= 0 && renameat(draft->lock, "state", store->fd, draft->generation) < 0)
        return err_errno(err, NULL, "cannot keep the snapshot's files");
    return fd_take(&no_sweep);
}

int snapshots_recover(struct keeper *keeper, struct err *err)
{
    struct record *record = keeper->record;
    if (!record->moving)
        return 0;
    if (!strv_contains(&record->sealed, record->moving))
        snapshot_owe_sweep(keeper->store);
    if (renameat(keeper->dir, "state", keeper->store->fd, record->moving) < 0 && errno != ENOENT)
        return err_errno(err, NULL, "cannot set the sandbox's files aside");
    string_set(&record->moving, NULL);
    return record_write(keeper->store, record, err);
}

/* Takes over `next` as the sandbox's record, or fails and changes nothing. */
static int commit(struct keeper *keeper, struct record *next, struct err *err)
{
    if (record_write(keeper->store, next, err) < 0)
        return -1;
    /* Only these fields differ, and others hold pointers into the rest. */
    struct record *record = keeper->record;
    string_set(&record->moving, next->moving);
    strv_done(&record->sealed);
    strv_add_all(&record->sealed, &next->sealed);
    image_done(&record->image);
    args_copy(image_fields, &next->image, &record->image);
    return 0;
}

static int copy_record(const struct keeper *keeper, struct record *copy, struct err *err)
{
    AUTO_JSON cJSON *object = record_to_json(keeper->record);
    return record_from_json(object, copy, err);
}

/* Folds all but the oldest generation, which is usually the large one, into `sealed`. Returns a
 * lock from place_draft. */
static int fold(const struct keeper_request *request, struct strv *sealed, struct err *err)
{
    AUTO_STRV struct strv newer = {0};
    AUTO(draft_done)
    struct draft draft = {.keeper = request->keeper, .merging = &newer, .lock = -1};
    if (sealed->count < GENERATIONS_MOST)
        return store_lock(request->keeper->store, "sandboxes", LOCK_SH, err);
    strv_add_array(&newer, (const char *const *)sealed->items + 1);
    if (make_draft(request, &draft, err) < 0)
        return -1;
    /* A persistent sandbox is about to stand on it. */
    if (request->keeper->record->persistent && syncfs(draft.lock) < 0)
        return err_errno(err, NULL, "cannot put the snapshot on the disk");
    while (sealed->count > 1)
        free(strv_pop(sealed));
    strv_add(sealed, draft.generation);
    return place_draft(&draft, err);
}

/* Kills every process, moves state/ as `next` says, and boots again. With a `name`, what the
 * sandbox then stands on is stored as that snapshot. */
static int replace_state(struct keeper *keeper, struct record *next, const char *name,
                         struct err *err)
{
    struct err failure;
    if (commit(keeper, next, err) < 0)
        return -1;
    keeper_halt(keeper);
    int result = snapshots_recover(keeper, err);
    bool moved = result == 0;
    /* Before the boot, so that the files outlive an unnamed sandbox whose boot fails. */
    if (moved && name)
        result = snapshot_add(keeper->store, name, keeper->record, &keeper->record->sealed, err);
    keeper->disk.used = 0;
    if (moved && keeper_reboot(keeper, &failure) == 0)
        return result;
    if (moved)
        *err = failure;
    keeper_end(keeper, false, "could not start again");
    return -1;
}

static int snapshot_idle(const struct keeper_request *request, const char *name, struct err *err)
{
    AUTO_RECORD struct record next = {0};
    if (copy_record(request->keeper, &next, err) < 0)
        return -1;
    AUTO_CLOSE int no_sweep = fold(request, &next.sealed, err);
    if (no_sweep < 0)
        return -1;
    next.moving = snapshot_new_generation();
    strv_add(&next.sealed, next.moving);
    return replace_state(request->keeper, &next, name, err);
}

static int snapshot_busy(const struct keeper_request *request, const char *name, struct err *err)
{
    const struct keeper *keeper = request->keeper;
    AUTO_STRV struct strv frozen = {0};
    AUTO_STRV struct strv sealed = {0};
    AUTO(draft_done) struct draft draft = {.keeper = keeper, .lock = -1};
    int result = process_freeze(request->task, keeper, &frozen, err) < 0
                     ? -1
                     : make_draft(request, &draft, err);
    process_thaw(keeper, &frozen);
    strv_add_all(&sealed, &keeper->record->sealed);
    AUTO_CLOSE int folded = result < 0 ? -1 : fold(request, &sealed, err);
    AUTO_CLOSE int placed = folded < 0 ? -1 : place_draft(&draft, err);
    if (placed < 0)
        return -1;
    strv_add(&sealed, draft.generation);
    return snapshot_add(keeper->store, name, keeper->record, &sealed, err);
}

static int sync_snapshots(void *opaque, cJSON *reply, struct err *err)
{
    const struct keeper *keeper = opaque;
    (void)reply;
    return snapshot_sync(keeper->store, err);
}

/* If the keeper ends first, it does the same as its last act. */
static void sync_later(struct task *task, void *opaque)
{
    struct keeper *keeper = opaque;
    struct err err;
    for (int64_t delay = SYNC_DELAY;
         keeper->unsynced > 0 && task_poll(task, NULL, 0, clock_deadline(delay)) == 0;) {
        size_t covered = keeper->unsynced;
        AUTO_JSON cJSON *reply =
            worker_call(task, keeper, &(struct worker){sync_snapshots, keeper, -1, -1}, &err);
        if (reply)
            keeper->unsynced -= covered;
        else if (!task_cancelled(task))
            log_err(&err);
        delay = reply ? SYNC_DELAY : SYNC_RETRY;
    }
}

static int delete_unused(void *opaque, cJSON *reply, struct err *err)
{
    const struct keeper *keeper = opaque;
    (void)reply;
    return snapshot_sweep(keeper->store, err) < 0 ? -1 : store_collect(keeper->store, err);
}

/* Whatever this leaves, the keeper's last act takes. */
static void sweep_later(struct task *task, void *keeper)
{
    cJSON_Delete(worker_call(task, keeper, &(struct worker){delete_unused, keeper, -1, -1},
                             &(struct err){0}));
}

static int take_snapshot(struct keeper_request *request, const char *name, struct err *err)
{
    struct keeper *keeper = request->keeper;
    bool idle = keeper_is_idle(keeper);
    if (snapshot_check_free(keeper->store, name, err) < 0 ||
        (!idle && disk_check_room(keeper, true, err) < 0))
        return -1;
    int result = (idle ? snapshot_idle : snapshot_busy)(request, name, err);
    /* After a failure too: the snapshot may be all that is left of a sandbox that did not boot. */
    if (keeper->unsynced++ == 0)
        task_start(keeper->loop, sync_later, keeper);
    json_add_bool(request->reply, "copied", !idle);
    return result;
}

static int restore_snapshot(struct keeper_request *request, const char *name, struct err *err)
{
    struct keeper *keeper = request->keeper;
    AUTO_RECORD struct record snapshot = {0};
    AUTO_RECORD struct record next = {0};
    AUTO_CLOSE int no_sweep = store_lock(keeper->store, "sandboxes", LOCK_SH, err);
    if (no_sweep < 0 || snapshot_read(keeper->store, name, &snapshot, err) < 0 ||
        copy_record(keeper, &next, err) < 0 || snapshot_adopt(&snapshot, &next, err) < 0)
        return -1;
    /* No record lists it once the move is done, so the next sweep takes it. */
    next.moving = snapshot_new_generation();
    return replace_state(keeper, &next, NULL, err);
}

/* Runs `change` with the gate held, so that no command starts meanwhile. */
static int in_gate(struct keeper_request *request,
                   int (*change)(struct keeper_request *request, const char *name, struct err *err),
                   struct err *err)
{
    struct keeper *keeper = request->keeper;
    const char *name = json_string(request->body, "name");
    if (task_lock(request->task, &keeper->gate) < 0)
        return err_errno(err, NULL, "the sandbox is ending");
    int result =
        disk_check_room(keeper, false, err) < 0 ? -1 : change(request, name ? name : "", err);
    task_unlock(&keeper->gate);
    /* A restore leaves the old files behind, and a failed snapshot its draft. */
    if (result < 0 || change == restore_snapshot)
        task_start(keeper->loop, sweep_later, keeper);
    return result;
}

static int serve_snapshot(struct keeper_request *request, struct err *err)
{
    return in_gate(request, take_snapshot, err);
}

static int serve_restore(struct keeper_request *request, struct err *err)
{
    return in_gate(request, restore_snapshot, err);
}

const struct keeper_handler seal_handlers[] = {
    {"snapshot", serve_snapshot},
    {"restore", serve_restore},
    {0},
};
