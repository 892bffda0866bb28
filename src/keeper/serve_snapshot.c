/* An idle sandbox is snapshotted by moving its state/ into the store and booting on top of it. A
 * busy one is frozen and copied, as is one that holds in memory what a boot would lose.
 *
 * Writing the sandbox's record is the commit. It names the new generations, and in `moving` the
 * place where state/ must go, so that whoever boots next can finish the step. */

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#include "boot.h"
#include "connection.h"
#include "cowfold/layer/tree_copy.h"
#include "cowfold/layer/tree_merge.h"
#include "cowfold/store/snapshot.h"
#include "snapshots.h"

/* With the most layers that an image may have, this stays within overlayfs's 500. */
#define GENERATIONS_MOST 16

/* A generation that is being made under tmp/. */
struct draft {
    const struct keeper *keeper;
    const struct strv *merging; /* or NULL, for a copy of the live state */
    size_t merged;              /* how many of the last of those it stands for */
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

static int merge_generations(struct draft *draft, struct err *err)
{
    const int store = draft->keeper->store->fd;
    AUTO_STRV struct strv chosen = {0};
    draft->merged = tree_merge_choose(store, draft->merging);
    strv_add_array(&chosen, (const char *const *)draft->merging->items + draft->merging->count -
                                draft->merged);
    if (tree_merge(store, &chosen, draft->lock, "state", err) < 0)
        return -1;
    /* A persistent sandbox is about to stand on it. */
    if (draft->keeper->record->persistent && syncfs(draft->lock) < 0)
        return err_errno(err, NULL, "cannot put the snapshot on the disk");
    return 0;
}

static int fill_draft(void *opaque, struct err *err)
{
    struct draft *draft = opaque;
    int store = draft->keeper->store->fd;

    if (draft->merging)
        return merge_generations(draft, err);
    AUTO_FREE char *path = record_path(draft->keeper->record->id, "state");
    AUTO_CLOSE int state = fd_open_beneath(store, path, O_RDONLY | O_DIRECTORY, 0);
    if (state < 0)
        return err_errno(err, NULL, "cannot open the sandbox's files");
    return tree_copy(state, draft->lock, "state", NULL, err);
}

static cJSON *tell_merged(void *draft)
{
    cJSON *reply = json_object();
    json_add_integer(reply, "merged", (int64_t)((const struct draft *)draft)->merged);
    return reply;
}

static int make_draft(const struct connection *connection, struct draft *draft, struct err *err)
{
    draft->lock = store_make_temp(connection->task, connection->keeper->store, &draft->path, err);
    draft->generation = snapshot_new_generation();
    if (draft->lock < 0)
        return -1;
    struct backend *backend = connection->keeper->backend;
    const struct worker worker = {fill_draft, tell_merged, draft, .keep = {draft->lock},
                                  .client = connection->socket};
    AUTO_JSON cJSON *reply = NULL;
    if (backend->operations->work(connection->task, backend, worker, &reply, err) < 0)
        return -1;
    draft->merged = (size_t)json_integer(reply, "merged", 0);
    return 0;
}

/* Returns the lock that keeps the sweep away until a record names the new generation. */
static int place_draft(struct task *task, const struct draft *draft, struct err *err)
{
    const struct store *store = draft->keeper->store;
    AUTO_CLOSE int no_sweep = snapshot_hold(task, store, err);
    snapshot_owe_sweep(store);
    if (no_sweep >= 0 && renameat(draft->lock, "state", store->fd, draft->generation) < 0)
        return err_errno(err, NULL, "cannot keep the snapshot's files");
    return fd_take(&no_sweep);
}

/* Takes over `next` as the sandbox's record, or fails and changes nothing. */
static int commit(const struct keeper *keeper, struct record *next, struct err *err)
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

/* Folds the newest of `sealed` into one, but never the oldest, which is usually the large one.
 * Returns a lock from place_draft. */
static int fold(const struct connection *connection, struct strv *sealed, struct err *err)
{
    AUTO_STRV struct strv newer = {0};
    AUTO(draft_done)
    struct draft draft = {.keeper = connection->keeper, .merging = &newer, .lock = -1};
    if (sealed->count < GENERATIONS_MOST)
        return snapshot_hold(connection->task, connection->keeper->store, err);
    strv_add_array(&newer, (const char *const *)sealed->items + 1);
    if (make_draft(connection, &draft, err) < 0)
        return -1;

    for (size_t i = 0; i < draft.merged; i++)
        free(strv_pop(sealed));
    strv_add(sealed, draft.generation);
    return place_draft(connection->task, &draft, err);
}

/* Kills every process, moves state/ as `next` says, and boots again. With a `name`, what the
 * sandbox then stands on is stored as that snapshot. Closes *no_sweep once records name it all. */
static int replace_state(const struct connection *connection, struct record *next, const char *name,
                         int *no_sweep, struct err *err)
{
    const struct keeper *keeper = connection->keeper;
    struct err failure;
    if (commit(keeper, next, err) < 0)
        return -1;
    boot_halt(connection->task, keeper);
    int result = snapshot_finish_move(keeper->store, keeper->record, err);
    bool moved = result == 0;
    /* Before the boot, so that the files outlive an unnamed sandbox whose boot fails. */
    if (moved && name)
        result = snapshot_add(connection->task, keeper->store, name, keeper->record,
                              &keeper->record->sealed, err);
    fd_close(no_sweep);
    disk_watch_reset(keeper->disk);
    /* The work is done, even if the sandbox is being stopped and so does not come up again. */
    if (moved && ((boot_begin(keeper, &failure) == 0 &&
                   boot_finish(connection->task, keeper, &failure) == 0) ||
                  task_cancelled(connection->task)))
        return result;
    if (moved)
        *err = failure;
    lifetime_end(keeper->lifetime, false, "could not start again");
    return -1;
}

static int snapshot_idle(const struct connection *connection, const char *name, struct err *err)
{
    AUTO_RECORD struct record next = {0};
    if (copy_record(connection->keeper, &next, err) < 0)
        return -1;
    AUTO_CLOSE int no_sweep = fold(connection, &next.sealed, err);
    if (no_sweep < 0)
        return -1;
    next.moving = snapshot_new_generation();
    strv_add(&next.sealed, next.moving);
    return replace_state(connection, &next, name, &no_sweep, err);
}

static int snapshot_busy(const struct connection *connection, const char *name, struct err *err)
{
    const struct keeper *keeper = connection->keeper;
    struct backend *backend = keeper->backend;
    AUTO_STRV struct strv sealed = {0};
    AUTO(draft_done) struct draft draft = {.keeper = keeper, .lock = -1};
    int result = backend->operations->freeze(connection->task, backend, err) < 0
                     ? -1
                     : make_draft(connection, &draft, err);
    backend->operations->thaw(backend);
    strv_add_all(&sealed, &keeper->record->sealed);
    AUTO_CLOSE int folded = result < 0 ? -1 : fold(connection, &sealed, err);
    AUTO_CLOSE int placed = folded < 0 ? -1 : place_draft(connection->task, &draft, err);
    if (placed < 0)
        return -1;
    strv_add(&sealed, draft.generation);
    return snapshot_add(connection->task, keeper->store, name, keeper->record, &sealed, err);
}

static bool can_boot_again(const struct keeper *keeper)
{
    AUTO(root_plan_done) struct root_plan plan = {0};
    return processes_are_idle(keeper->processes) &&
           boot_plan_root(keeper, &plan, &(struct err){0}) == 0 &&
           !keeper->backend->operations->holds_memory(keeper->backend, &plan);
}

static int take_snapshot(const struct connection *connection, const char *name, bool *copied,
                         struct err *err)
{
    const struct keeper *keeper = connection->keeper;
    *copied = !can_boot_again(keeper);
    if (disk_watch_check_room(keeper->disk, false, err) < 0 ||
        snapshot_check_free(keeper->store, name, err) < 0 ||
        (*copied && disk_watch_check_room(keeper->disk, true, err) < 0))
        return -1;
    int result = (*copied ? snapshot_busy : snapshot_idle)(connection, name, err);
    /* After a failure too: the snapshot may be all that is left of a sandbox that did not boot. */
    snapshots_sync_later(keeper->snapshots, keeper->loop, name);
    return result;
}

int serve_snapshot(struct connection *connection, const struct by_name *request,
                   struct snapshot_reply *reply, struct err *err)
{
    const struct keeper *keeper = connection->keeper;
    if (connection_lock_gate(connection, err) < 0)
        return -1;
    int result = take_snapshot(connection, request->name ? request->name : "", &reply->copied, err);
    processes_unlock_gate(keeper->processes);
    /* For its draft. */
    if (result < 0)
        snapshots_sweep_later(keeper->snapshots, keeper->loop);
    return result;
}

static int restore_snapshot(const struct connection *connection, const char *name, struct err *err)
{
    const struct keeper *keeper = connection->keeper;
    AUTO_RECORD struct record snapshot = {0};
    AUTO_RECORD struct record next = {0};
    AUTO_CLOSE int no_sweep = snapshot_hold(connection->task, keeper->store, err);
    if (no_sweep < 0 || snapshot_read(keeper->store, name, &snapshot, err) < 0 ||
        copy_record(keeper, &next, err) < 0 || snapshot_adopt(&snapshot, &next, err) < 0)
        return -1;
    /* No record lists it once the move is done, so the next sweep takes it. */
    next.moving = snapshot_new_generation();
    return replace_state(connection, &next, NULL, &no_sweep, err);
}

int serve_restore(struct connection *connection, const struct by_name *request,
                  struct nothing *reply, struct err *err)
{
    const struct keeper *keeper = connection->keeper;
    (void)reply;
    if (connection_lock_gate(connection, err) < 0)
        return -1;
    int result = disk_watch_check_room(keeper->disk, false, err) < 0
                     ? -1
                     : restore_snapshot(connection, request->name ? request->name : "", err);
    processes_unlock_gate(keeper->processes);
    /* For the files that it had before. */
    snapshots_sweep_later(keeper->snapshots, keeper->loop);
    return result;
}
