
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/log.h"
#include "cowfold/base/worker.h"
#include "cowfold/linux/cgroup.h"
#include "cowfold/store/collect.h"
#include "cowfold/store/kept.h"
#include "cowfold/store/snapshot.h"

int collect_discard(const struct store *store, const struct record *record, char **moved,
                    struct err *err)
{
    AUTO_FREE char *path = record_path(record->id, NULL);
    /* The record is the only note of the cgroups, so it stays until they have gone. */
    if (cgroup_remove(&record->cgroups, err) < 0)
        return -1;
    if (record->sealed.count > 0)
        snapshot_owe_sweep(store);
    if (store_discard(store, path, moved, err) < 0 && err->code != ERR_NOT_FOUND)
        return -1;
    record_release_name(store, record->settings.life.name);
    return 0;
}

static int lock_stopped(const struct store *store, const char *id, struct err *err)
{
    AUTO_FREE char *path = record_path(id, NULL);
    AUTO_FREE char *record = record_path(id, "record");
    /* A sandbox that is being made has no lock for a moment, before it has a record. Its maker
     * holds this one meanwhile. */
    bool described = faccessat(store->fd, record, F_OK, 0) == 0;
    AUTO_CLOSE int no_makers =
        described ? -1 : store_lock(store, "sandboxes", LOCK_EX | LOCK_NB, err);
    if (!described && no_makers < 0)
        return -1;
    return store_lock(store, path, LOCK_EX | LOCK_NB, err);
}

struct collection {
    const struct store *store;
    const char *id;
    bool samples;
    enum sweep sweep;
};

static int remove_stopped(void *opaque, struct err *err)
{
    const struct collection *collection = opaque;
    const struct store *store = collection->store;
    const char *id = collection->id;
    AUTO_RECORD struct record record = {0};
    AUTO_CLOSE int lock = lock_stopped(store, id, err);
    if (lock < 0)
        return err->code == ERR_NOT_FOUND ? 0 : -1;
    /* A damaged record must not make a sandbox impossible to remove. */
    if (record_read(store, id, &record, err) < 0)
        record.id = string_copy(id);
    if (collect_discard(store, &record, NULL, err) < 0)
        return -1;
    fd_close(&lock);
    return record.sealed.count > 0 && collection->sweep == SWEEP_NOW ? snapshot_reclaim(store, err)
                                                                     : store_collect(store, err);
}

static int64_t stopped_for(const struct store *store, const char *id)
{
    struct stat status;
    AUTO_FREE char *path = record_path(id, NULL);
    /* The last change to its directory was the removal of its socket. */
    if (fstatat(store->fd, path, &status, 0) < 0)
        return 0;
    return clock_wall() - status.st_mtim.tv_sec * 1000 - status.st_mtim.tv_nsec / 1000000;
}

static bool has_expired(const struct store *store, const struct record *record)
{
    const struct life_settings *life = &record->settings.life;
    return (life->ttl && clock_wall() >= record->created + life->ttl) ||
           (life->idle_timeout && stopped_for(store, record->id) >= life->idle_timeout);
}

static int discard_kept(const struct store *store, const struct record *record, bool surplus,
                        struct err *err)
{
    log_line(LOG_WARNING, "removing sandbox %s with its unapplied changes to '%s': %s %d %s",
             record->id, record->settings.mounts.project,
             surplus ? "that project has" : "it was not used for", surplus ? KEPT_MOST : KEPT_DAYS,
             surplus ? "newer ones" : "days");
    return collect_discard(store, record, NULL, err);
}

/* Returns 1 for a sandbox that stays as a kept one. */
static int collect_one(const struct store *store, const char *id, bool surplus, struct err *err)
{
    AUTO_RECORD struct record record = {0};
    AUTO_CLOSE int lock = lock_stopped(store, id, err);
    if (lock < 0)
        return err->code == ERR_NOT_FOUND || err->code == ERR_EXISTS ? 0 : -1;
    if (record_read(store, id, &record, err) < 0) {
        /* A persistent sandbox's record is synced, so an empty one was some other's, cut short by a
         * crash. Anything else that cannot be read may hold someone's work. */
        struct stat status;
        if (fstatat(lock, "record", &status, 0) == 0 ? status.st_size > 0
                                                     : err->code != ERR_NOT_FOUND)
            return -1;
    }
    /* A retired sandbox's record still has its old id. */
    string_set(&record.id, id);
    /* Only a killed keeper leaves its socket. Removing it starts the idle time now, so that a
     * sandbox which was in use at the crash does not seem long abandoned. */
    bool killed = unlinkat(lock, "socket", 0) == 0;
    if (killed && snapshot_sync(store, NULL, err) < 0)
        log_err(err);
    /* Only a keeper can tell whether what was written is a change, so any write counts. */
    bool has_work = record.keeps_work && (kept_has_written(store, &record, "project") ||
                                          kept_has_written(store, &record, "git"));
    if (!(record.persistent || has_work) || has_expired(store, &record))
        return collect_discard(store, &record, NULL, err);
    if (cgroup_remove(&record.cgroups, err) < 0 ||
        (has_work && (killed || !record.kept) && kept_set_aside(store, &record, false, err) < 0))
        return -1;
    if (record.kept && (surplus || clock_wall() >= kept_until(&record)))
        return discard_kept(store, &record, surplus, err);
    return record.kept != 0;
}

/* Returns how many are kept. */
static size_t collect_each(const struct store *store, const struct strv *ids, bool surplus)
{
    struct err err;
    size_t kept = 0;
    STRV_FOREACH (id, ids) {
        int outcome = record_is_running(store, id) ? 0 : collect_one(store, id, surplus, &err);
        if (outcome < 0)
            log_err(&err);
        kept += outcome > 0;
    }
    return kept;
}

static void collect_whole(const struct store *store, const struct strv *ids)
{
    AUTO_STRV struct strv names = {0};
    AUTO_STRV struct strv surplus = {0};
    struct err err;
    if (file_list(store->fd, "names", &names, &err) < 0)
        log_err(&err);
    if (collect_each(store, ids, false) > KEPT_MOST && kept_find_surplus(store, &surplus, &err) < 0)
        log_err(&err);
    collect_each(store, &surplus, true);
    STRV_FOREACH (name, &names)
        record_release_name(store, name);
}

static void collect_sample(const struct store *store, const struct strv *ids, const char *also)
{
    AUTO_STRV struct strv sample = {0};
    /* From a new place each time, so that every one has its turn. */
    size_t first = (size_t)clock_now() * COLLECT_SAMPLE;
    for (size_t i = 0; i < COLLECT_SAMPLE; i++)
        strv_add(&sample, ids->items[(first + i) % ids->count]);
    if (also)
        strv_add(&sample, also);
    collect_each(store, &sample, false);
}

void collect_owed(const struct store *store)
{
    struct err err;
    if (snapshot_sweep_is_owed(store) && snapshot_reclaim(store, &err) < 0)
        log_err(&err);
}

static int collect_listed(void *opaque, struct err *err)
{
    const struct collection *collection = opaque;
    const struct store *store = collection->store;
    AUTO_STRV struct strv ids = {0};
    if (file_list(store->fd, "sandboxes", &ids, err) < 0)
        log_err(err);
    if (collection->samples && ids.count > COLLECT_SAMPLE)
        collect_sample(store, &ids, collection->id);
    else
        collect_whole(store, &ids);
    collect_owed(store);
    return store_collect(store, err);
}

static int hand_off(struct task *task, int (*run)(void *collection, struct err *err),
                    struct collection collection, struct err *err)
{
    const struct worker worker = {run, .argument = &collection, .keep = {collection.store->fd}};
    return task ? worker_call(task, &worker, NULL, err) : run(&collection, err);
}

static void collect(struct task *task, struct collection collection)
{
    struct err err;
    if (hand_off(task, collect_listed, collection, &err) < 0 && !task_cancelled(task))
        log_err(&err);
}

void collect_all(struct task *task, const struct store *store)
{
    collect(task, (struct collection){.store = store});
}

void collect_for_start(struct task *task, const struct store *store, const char *name)
{
    AUTO_FREE char *holder = name ? record_resolve(store, name, false, &(struct err){0}) : NULL;
    collect(task, (struct collection){store, holder, .samples = true});
}

int collect_stopped(struct task *task, const struct store *store, const char *id, enum sweep sweep,
                    struct err *err)
{
    if (!record_exists(store, id))
        return 0;
    return hand_off(task, remove_stopped, (struct collection){store, id, .sweep = sweep}, err);
}
