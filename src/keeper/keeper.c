/* A keeper's life, from the fork to its exit. */
#include "cowfold/keeper/keeper.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "cowfold/base/log.h"
#include "cowfold/client/sandbox.h"
#include "cowfold/keeper/process.h"
#include "cowfold/proto/channel.h"
#include "cowfold/store/limits.h"
#include "cowfold/store/snapshot.h"
#include "network.h"
#include "snapshots.h"

#define BUSY_RECHECK                                                                               \
    1000 /* how often a sandbox with an idle timeout is looked at while it is busy */

struct watch {
    struct keeper *keeper;
    int signals;
    int lifeline;
};

void keeper_end(struct keeper *keeper, bool discard, const char *reason)
{
    keeper->discard |= discard;
    if (!keeper->end_reason)
        keeper->end_reason = reason;
    loop_cancel(keeper->loop);
}

int keeper_check_idle(const struct keeper *keeper, struct err *err)
{
    /* One that init has yet to fork is not in /proc. */
    for (const struct process *process = keeper->processes; process; process = process->next)
        if (!process->exited)
            return 0;
    ssize_t count = process_count(keeper, 1);
    return count < 0 ? err_errno(err, NULL, "cannot list the sandbox's processes") : count == 0;
}

bool keeper_is_idle(const struct keeper *keeper)
{
    UNZEROED struct err unused;
    return keeper_check_idle(keeper, &unused) > 0;
}

bool keeper_retire(struct keeper *keeper)
{
    if (keeper->record->persistent || keeper->gate.held || !keeper_is_idle(keeper) ||
        record_retire(keeper->store, keeper->record) < 0)
        return false;
    keeper->retired = true;
    keeper_end(keeper, true, "was removed");
    /* Clearing up must not get ahead of a front that has only to exit. */
    sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0});
    return true;
}

/* Ends the sandbox if its time is up. Otherwise returns when to look again. */
static int64_t check_timeouts(struct keeper *keeper)
{
    const struct life_settings *life = &keeper->record->settings.life;
    int64_t now = clock_now();
    int64_t expiry =
        life->ttl ? now + keeper->record->created + life->ttl - clock_wall() : NO_DEADLINE;
    if (expiry <= now)
        keeper_end(keeper, true, "reached its time to live");
    if (!life->idle_timeout)
        return expiry;
    if (keeper->gate.held || !keeper_is_idle(keeper))
        keeper->last_used = now;
    int64_t look = keeper->last_used + life->idle_timeout;
    if (look <= now)
        keeper_end(keeper, true, "was idle for too long");
    /* Nothing tells us when a background child exits, so the idle time starts at the last look. */
    int64_t step = life->idle_timeout / 10 > BUSY_RECHECK ? life->idle_timeout / 10 : BUSY_RECHECK;
    look = now + step < look ? now + step : look;
    return look < expiry ? look : expiry;
}

static void watch_life(struct task *task, void *opaque)
{
    const struct watch *watch = opaque;
    struct pollfd fds[] = {{watch->signals, POLLIN, 0}, {watch->lifeline, POLLIN, 0}};
    int ready;
    do
        ready = task_poll(task, fds, COUNT(fds), check_timeouts(watch->keeper));
    while (ready == 0);
    if (ready > 0)
        keeper_end(watch->keeper, false,
                   fds[0].revents ? "was stopped by a signal" : "lost its creator");
}

/* A workload must not inherit its creator's protection from the OOM killer. */
static int shed_oom_protection(void)
{
    char adjustment[16];
    if (fd_read_attribute(AT_FDCWD, "/proc/self/oom_score_adj", adjustment, sizeof adjustment) < 0)
        return -1;
    return adjustment[0] == '-' ? fd_write_attribute(AT_FDCWD, "/proc/self/oom_score_adj", "0") : 0;
}

/* Lets go of all that was the front's, and returns the descriptor that signals arrive on. */
static int detach(const struct keeper_start *start, struct keeper *keeper, struct err *err)
{
    const int kept[] = {start->store->fd, start->program, start->lifeline, start->creator,
                        log_file_fd()};
    sigset_t endings;
    sigemptyset(&endings);
    sigaddset(&endings, SIGTERM);
    sigaddset(&endings, SIGINT);
    sigaddset(&endings, SIGHUP);
    umask(022);
    int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (null < 0 || fd_arrange((int[]){null, null, null}, 3) < 0 ||
        fd_close_others(kept, COUNT(kept)) < 0 || setsid() < 0 ||
        prctl(PR_SET_NAME, "cowfold-keeper", 0, 0, 0) < 0 || fchdir(start->store->fd) < 0 ||
        sigprocmask(SIG_SETMASK, &endings, NULL) < 0 || shed_oom_protection() < 0 ||
        getrlimit(RLIMIT_NOFILE, &keeper->open_files) < 0)
        return err_errno(err, NULL, "cannot start the sandbox's keeper");
    setrlimit(RLIMIT_NOFILE,
              &(struct rlimit){keeper->open_files.rlim_max, keeper->open_files.rlim_max});
    int signals = signalfd(-1, &endings, SFD_CLOEXEC | SFD_NONBLOCK);
    return signals < 0 ? err_errno(err, NULL, "cannot watch for signals") : signals;
}

static void plan_cgroups(const struct keeper_start *start, struct keeper *keeper)
{
    bool used[CONTROLLERS];
    limits_controllers(keeper->record, used);
    strv_done(&keeper->record->cgroups);
    cgroup_plan(start->cgroups, keeper->record->id, used, &keeper->cgroup,
                &keeper->record->cgroups);
}

static int claim_new(const struct keeper_start *start, struct keeper *keeper, struct err *err)
{
    plan_cgroups(start, keeper);
    keeper->dir = record_create(keeper->store, keeper->record, err);
    return keeper->dir < 0 ? -1 : record_claim_name(keeper->store, keeper->record, err);
}

static int claim_stopped(const struct keeper_start *start, struct keeper *keeper, struct err *err)
{
    struct record *record = keeper->record;
    AUTO_RECORD struct record current = {0};
    AUTO_FREE char *path = record_path(record->id, NULL);
    AUTO_CLOSE int dir = store_lock(keeper->store, path, LOCK_EX | LOCK_NB, err);
    /* The front read the record before the lock was ours, and another keeper may have come and
     * gone. One that was killed has left cgroups, whose removal also waits out its processes. */
    if (dir < 0 || record_read(keeper->store, record->id, &current, err) < 0 ||
        cgroup_remove(&current.cgroups, err) < 0)
        return -1;
    current.enforced = record->enforced;
    record_done(record);
    *record = current;
    current = (struct record){0};
    plan_cgroups(start, keeper);
    keeper->dir = fd_take(&dir);
    keeper->disk.used = -1;
    return record_write(keeper->store, record, err) < 0 ? -1 : snapshots_recover(keeper, err);
}

/* The name is relative to the store, our working directory, and so always fits. */
static int open_listener(const struct keeper *keeper, struct err *err)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    AUTO_FREE char *path = record_path(keeper->record->id, "socket");
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    unlink(path);
    AUTO_CLOSE int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (listener < 0 || bind(listener, (struct sockaddr *)&address, sizeof address) < 0 ||
        listen(listener, SOMAXCONN) < 0)
        return err_errno(err, NULL, "cannot listen on the sandbox's socket");
    return fd_take(&listener);
}

static int bring_up(const struct keeper_start *start, struct keeper *keeper, struct err *err)
{
    if ((start->resume ? claim_stopped : claim_new)(start, keeper, err) < 0 ||
        network_open(keeper, err) < 0 || keeper_begin_boot(keeper, err) < 0)
        return -1;
    AUTO_CLOSE int listener = open_listener(keeper, err);
    if (listener < 0)
        return -1;
    AUTO_JSON cJSON *description = keeper_describe(keeper);
    AUTO_JSON cJSON *ready = json_object();
    if ((channel_send(NULL, start->creator, description, NULL, 0, err) < 0 &&
         err->number != EPIPE && err->number != ECONNRESET) ||
        keeper_finish_boot(keeper, err) < 0)
        return -1;
    /* A creator that has gone never learns the id. Only a name could find the sandbox again. */
    if (channel_send(NULL, start->creator, ready, NULL, 0, err) < 0 && !start->resume &&
        !keeper->record->settings.life.name)
        return -1;
    return fd_take(&listener);
}

/* Returns where the sandbox's directory has gone, if it is to be deleted. */
static char *tear_down(struct keeper *keeper)
{
    struct err err;
    char *moved = NULL;
    keeper_halt(keeper);
    network_close(keeper);
    cgroup_done(&keeper->cgroup);
    if (keeper->dir < 0)
        return NULL;
    unlinkat(keeper->dir, "socket", 0);
    if (keeper->discard ? sandbox_discard(keeper->store, keeper->record, &moved, &err) < 0
                        : cgroup_remove(&keeper->record->cgroups, &err) < 0)
        log_err(&err);
    if (!moved)
        fd_close(&keeper->dir);
    return moved;
}

/* Whoever waits is told before the files are deleted, which can take long. */
static void finish(struct keeper *keeper, int *mounts, char *trash)
{
    struct err err;
    for (size_t at = 0; at < keeper->mourners.length; at += sizeof(int))
        fd_close((int *)(keeper->mourners.data + at));
    fd_close(mounts);
    if (trash && keeper_remove_tree(keeper, trash, &err) < 0)
        log_err(&err);
    if (keeper->unsynced > 0 && snapshot_sync(keeper->store, &err) < 0)
        log_err(&err);
    if (keeper->record->sealed.count > 0 &&
        (snapshot_sweep(keeper->store, &err) < 0 || store_collect(keeper->store, &err) < 0))
        log_err(&err);
}

void keeper_main(const struct keeper_start *start)
{
    struct err err;
    struct keeper keeper = {.store = start->store,
                            .record = start->record,
                            .dir = -1,
                            .loop = loop_new(),
                            .cgroup = CGROUP_NONE,
                            .init = INIT_NONE,
                            .program = start->program,
                            .user_namespace = -1,
                            .net_namespace = -1,
                            .last_used = clock_now(),
                            .discard = !start->record->persistent};
    struct watch watch = {&keeper, detach(start, &keeper, &err), start->lifeline};
    int listener = watch.signals < 0 ? -1 : bring_up(start, &keeper, &err);
    if (listener < 0) {
        keeper_end(&keeper, !start->resume, "failed to start");
    } else {
        close(start->creator);
        task_start(keeper.loop, watch_life, &watch);
        keeper_listen(&keeper, listener);
    }
    loop_run(keeper.loop);
    if (keeper.retired)
        sched_yield();
    /* Unmounting is most of init's death, and can wait until we have answered if the files go too.
     */
    int mounts = keeper.discard && keeper.init.pid > 0
                     ? keeper_open_namespace(&keeper, "mnt", &(struct err){0})
                     : -1;
    char *trash = tear_down(&keeper);
    finish(&keeper, &mounts, trash);
    if (listener < 0)
        channel_send_error(NULL, start->creator, &err);
    _exit(listener < 0);
}
