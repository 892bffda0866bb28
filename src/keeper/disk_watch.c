#include "disk_watch.h"

#include <errno.h>

#include "cowfold/base/text.h"
#include "cowfold/store/reserve.h"
#include "cowfold/store/usage.h"

#define HEADROOM (64 * MIB) /* of the store's filesystem, which no sandbox may use up */
#define SNAPSHOT_ROOM (RESERVE_SIZE + 2 * MIB)
#define FASTEST_WRITER (4 * MIB) /* in a millisecond */
#define LOOK_SOONEST 10
#define LOOK_LATEST 500
#define MEASURE_LATEST 30000 /* someone else's deletions can hide a sandbox's growth */

struct disk_watch {
    const struct store *store;
    const struct record *record;
    struct backend *backend;
    struct processes *processes;
    bool watching;
    bool judging; /* a measurement is under way */
    int64_t used; /* at the last measurement; -1 if there are files but no measurement yet */
    int64_t measured;
    int64_t rest_until; /* measuring takes at most a third of the time */
    int64_t free;       /* on the store's filesystem, at the last look */
    int64_t growth;     /* of that filesystem since the last measurement */
    unsigned overruns;
};

struct disk_watch *disk_watch_new(const struct store *store, const struct record *record,
                                  struct backend *backend, struct processes *processes,
                                  bool has_files)
{
    struct disk_watch *disk = memory_new(sizeof *disk);
    *disk = (struct disk_watch){store, record, backend, processes, .used = has_files ? -1 : 0};
    return disk;
}

void disk_watch_reset(struct disk_watch *disk)
{
    disk->used = 0;
}

unsigned disk_watch_overruns(const struct disk_watch *disk)
{
    return disk->overruns;
}

void disk_watch_make_room(const struct disk_watch *disk)
{
    if (record_lasts(disk->record))
        reserve_spend(disk->store);
}

struct tally {
    const struct disk_watch *disk;
    int64_t used;
};

static int add_up(void *opaque, struct err *err)
{
    struct tally *tally = opaque;
    AUTO_FREE char *path = record_path(tally->disk->record->id, "state");
    return usage_add_tree(tally->disk->store, path, USAGE_WRITTEN, &tally->used, err);
}

static cJSON *tell_sum(void *tally)
{
    cJSON *reply = json_object();
    json_add_integer(reply, "used", ((const struct tally *)tally)->used);
    return reply;
}

/* Returns how much the sandbox has written, or -1. */
static int64_t walk(struct task *task, const struct disk_watch *disk, struct err *err)
{
    AUTO_JSON cJSON *reply = NULL;
    disk->backend->operations->work(
        task, disk->backend,
        (struct worker){add_up, tell_sum, .argument = &(struct tally){.disk = disk}}, &reply, err);
    return json_integer(reply, "used", -1);
}

/* Returns whether the sandbox is over its limit and has grown. */
static bool measure(struct task *task, struct disk_watch *disk)
{
    int64_t began = clock_now();
    int64_t before = disk->used;
    int64_t growth = disk->growth;
    int64_t used = walk(task, disk, &(struct err){0});
    /* Without a measurement, all the filesystem's growth is taken to be ours. */
    disk->used = used < 0 ? before + growth : used;
    disk->growth -= growth;
    disk->measured = clock_now();
    disk->rest_until = disk->measured + 2 * (disk->measured - began);
    return before >= 0 && disk->used > before && disk->used > disk->record->settings.limits.disk;
}

static int64_t room_left(const struct disk_watch *disk)
{
    int64_t limit = disk->record->settings.limits.disk;
    return limit ? limit - disk->used - disk->growth : INT64_MAX;
}

static void stop_writers(struct task *task, struct disk_watch *disk)
{
    /* The next command must not start among the dying, but the kill cannot wait for the gate. */
    bool gated = !processes_gate_is_held(disk->processes) &&
                 processes_lock_gate(task, disk->processes, &(struct err){0}) == 0;
    disk->overruns++;
    processes_kill_all(task, disk->processes, KILLER_DISK);
    if (gated)
        processes_unlock_gate(disk->processes);
    disk->free = reserve_free_space(disk->store);
}

/* A task of its own: a walk can take minutes, and the headroom must be watched meanwhile. */
static void judge(struct task *task, void *opaque)
{
    struct disk_watch *disk = opaque;
    if (measure(task, disk)) {
        stop_writers(task, disk);
        /* What was written before the kill must not count against the command that clears it up. */
        measure(task, disk);
    }
    disk->judging = false;
}

static void look(struct task *task, struct disk_watch *disk)
{

    int64_t now_free = reserve_free_space(disk->store);
    int64_t filled = disk->free > now_free ? disk->free - now_free : 0;
    disk->free = now_free;
    disk->growth += filled;
    /* An open file that has been deleted shows in no walk, so the headroom asks for no proof. */
    if (now_free < HEADROOM && filled >= 64 * KIB) {
        stop_writers(task, disk);
        disk->used = -1;
        disk->rest_until = 0;
    }
    bool suspect = disk->used < 0 || (disk->growth > 0 && room_left(disk) < 0) ||
                   clock_now() > disk->measured + MEASURE_LATEST;
    if (disk->record->settings.limits.disk && suspect && !disk->judging &&
        clock_now() >= disk->rest_until) {
        disk->judging = true;
        task_start(task_loop(task), judge, disk);
    }
}

static int64_t next_look(const struct disk_watch *disk)
{
    int64_t spare = disk->free - HEADROOM;
    int64_t wait = (room_left(disk) < spare ? room_left(disk) : spare) / FASTEST_WRITER;
    return clock_deadline(wait < LOOK_SOONEST  ? LOOK_SOONEST
                          : wait > LOOK_LATEST ? LOOK_LATEST
                                               : wait);
}

static void watch(struct task *task, void *opaque)
{
    struct disk_watch *disk = opaque;
    do {
        if (task_poll(task, NULL, 0, next_look(disk)) < 0)
            break;
        look(task, disk);
        /* The command that started us holds the gate until the back end has taken it. */
    } while (processes_gate_is_held(disk->processes) || !processes_are_idle(disk->processes));
    disk->watching = false;
}

int disk_watch_start(struct disk_watch *disk, struct loop *loop, struct err *err)
{

    int64_t limit = disk->record->settings.limits.disk;
    /* Each command may write for a moment before it is seen, and those moments must not add up.
     * In a full store they cannot, and a command is the way to clear it. */
    if (limit && disk->used > 2 * limit + GIB && reserve_free_space(disk->store) >= HEADROOM)
        return err_set(err, ERR_POLICY, "Restore a snapshot, or destroy the sandbox.",
                       "the sandbox is far over its disk limit");
    if (record_lasts(disk->record))
        reserve_restock(disk->store);
    if (disk->watching)
        return 0;
    disk->watching = true;
    disk->free = reserve_free_space(disk->store);
    disk->measured = clock_now();
    task_start(loop, watch, disk);
    return 0;
}

int disk_watch_check_limit(struct task *task, struct disk_watch *disk, int64_t limit,
                           struct err *err)
{
    int64_t present = disk->record->settings.limits.disk;
    if (!limit || (present && limit >= present))
        return 0;
    int64_t used = walk(task, disk, err);
    if (used < 0)
        return -1;
    /* Nothing has kept count for a sandbox that had no limit. */
    if (!present) {
        disk->used = used;
        disk->growth = 0;
    }
    if (used <= limit)
        return 0;
    AUTO_FREE char *size = text_size(used);
    return err_set(err, ERR_ARGUMENT, "Give a higher limit, or delete some of its files first.",
                   "the sandbox has already written %s, which is over that disk limit", size);
}

int disk_watch_check_room(const struct disk_watch *disk, bool for_copy, struct err *err)
{
    int64_t limit = disk->record->settings.limits.disk;
    int64_t written = disk->used + disk->growth < limit ? disk->used + disk->growth : limit;
    if (reserve_free_space(disk->store) >= (for_copy ? HEADROOM + written : SNAPSHOT_ROOM))
        return 0;
    errno = ENOSPC;
    return err_errno(err, NULL, "the store '%s' is too full for that", disk->store->path);
}
