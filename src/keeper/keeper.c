/* A keeper's life, from its start to its exit. */
#include "cowfold/keeper/keeper.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "boot.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/log.h"
#include "cowfold/proto/channel.h"
#include "cowfold/proto/keeper_start.h"
#include "cowfold/store/collect.h"
#include "cowfold/store/kept.h"
#include "cowfold/store/limits.h"
#include "cowfold/store/reserve.h"
#include "cowfold/store/snapshot.h"
#include "main_process.h"
#include "serve.h"
#include "snapshots.h"
#include "step_output.h"
#include "steps.h"
#include "unapplied.h"

/* What the parts stand on, which lasts as long as the process. */
struct ground {
    struct keeper_start start;
    struct store store;
    struct record record;
    struct cgroup cgroup;
    struct rlimit open_files; /* the creator's limit, which the workload gets */
    int signals;
    int dir; /* the sandbox's directory, locked */
    struct keeper keeper;
    bool noted;  /* its start, in the log of steps */
    bool failed; /* to start */
    struct err failure;
};

/* A workload must not inherit its creator's protection from the OOM killer. */
static int shed_oom_protection(void)
{
    char adjustment[16];
    if (fd_read_attribute(AT_FDCWD, "/proc/self/oom_score_adj", adjustment, sizeof adjustment) < 0)
        return -1;
    return adjustment[0] == '-' ? fd_write_attribute(AT_FDCWD, "/proc/self/oom_score_adj", "0") : 0;
}

/* Lets go of all that was the front's, and takes signals by descriptor. */
static int detach(struct ground *ground, struct err *err)
{
    sigset_t endings;
    sigemptyset(&endings);
    sigaddset(&endings, SIGTERM);
    sigaddset(&endings, SIGINT);
    sigaddset(&endings, SIGHUP);
    umask(022);
    if (setsid() < 0 || prctl(PR_SET_NAME, KEEPER_NAME, 0, 0, 0) < 0 ||
        fchdir(KEEPER_FD_STORE) < 0 || sigprocmask(SIG_SETMASK, &endings, NULL) < 0 ||
        shed_oom_protection() < 0 || getrlimit(RLIMIT_NOFILE, &ground->open_files) < 0)
        return err_errno(err, NULL, "cannot start the sandbox's keeper");
    setrlimit(RLIMIT_NOFILE,
              &(struct rlimit){ground->open_files.rlim_max, ground->open_files.rlim_max});
    ground->signals = signalfd(-1, &endings, SFD_CLOEXEC | SFD_NONBLOCK);
    return ground->signals < 0 ? err_errno(err, NULL, "cannot watch for signals") : 0;
}

static int hear_creator(struct ground *ground, struct err *err)
{
    struct keeper_start *start = &ground->start;
    AUTO_JSON cJSON *message = channel_receive(NULL, KEEPER_FD_CREATOR, NULL, 0, err);
    if (!message || message_from_json(keeper_start_fields, message, start, err) < 0)
        return -1;
    log_adopt((enum log_level)start->log_level, start->logs_to_file ? KEEPER_FD_LOG : -1);
    clearenv();
    STRV_FOREACH (variable, &start->env)
        if (putenv(variable) != 0)
            memory_check(NULL);
    int result = record_from_json(start->record, &ground->record, err);
    json_release(&start->record);
    return result < 0 ? -1 : store_adopt(KEEPER_FD_STORE, start->store, &ground->store, err);
}

static void make_parts(struct ground *ground)
{
    const struct store *store = &ground->store;
    struct record *record = &ground->record;
    struct loop *loop = loop_new();
    struct backend *backend = backend_create(&(struct backend_setup){
        store, record, &ground->cgroup, KEEPER_FD_INIT, ground->open_files});
    struct processes *processes = processes_new(store, record, &ground->cgroup, backend, loop);
    ground->keeper = (struct keeper){
        .store = store,
        .record = record,
        .cgroup = &ground->cgroup,
        .loop = loop,
        .backend = backend,
        .processes = processes,
        .lifetime = lifetime_new(store, record, processes, loop),
        .network = network_new(store, record, backend, KEEPER_FD_GATEWAY),
        .workspace = workspace_new(store, record, backend),
        .disk = disk_watch_new(store, record, backend, processes, ground->start.resume),
        .snapshots = snapshots_new(store, backend),
        .main_process = main_process_new(&ground->keeper),
    };
}

static void plan_cgroups(struct ground *ground)
{
    struct cgroup_host host = {.unified = ground->start.cgroups_unified};
    bool used[CONTROLLERS];
    for (size_t i = 0; i < CONTROLLERS; i++)
        host.parents[i] = ground->start.cgroup_parents[i];
    limits_controllers(&ground->record, used);
    strv_done(&ground->record.cgroups);
    cgroup_plan(&host, ground->record.id, used, &ground->cgroup, &ground->record.cgroups);
}

static int claim_new(struct ground *ground, struct err *err)
{
    plan_cgroups(ground);
    ground->dir = record_create(&ground->store, &ground->record, err);
    return ground->dir < 0 ? -1 : 0;
}

/* A server that resumes a kept sandbox becomes its owner here, under the lock, so only one can. */
static int take_over(struct record *current, struct record *wanted, struct err *err)
{
    if (wanted->persistent ? !current->persistent : !current->kept)
        return err_set(err, ERR_EXISTS, "Try again.", "another server has resumed the sandbox");
    current->enforced = wanted->enforced;
    if (wanted->persistent)
        return 0;
    current->persistent = false;
    current->kept = 0;
    current->as_served = wanted->as_served;
    string_set(&current->server, wanted->server);
    string_set(&current->unsynced, wanted->unsynced);
    settings_done(&current->settings);
    current->settings = wanted->settings;
    wanted->settings = (struct settings){0};
    return 0;
}

static int claim_stopped(struct ground *ground, struct err *err)
{
    const struct store *store = &ground->store;
    struct record *record = &ground->record;
    AUTO_RECORD struct record current = {0};
    AUTO_FREE char *path = record_path(record->id, NULL);
    AUTO_CLOSE int dir = store_lock(store, path, LOCK_EX | LOCK_NB, err);
    /* The front read the record before the lock was ours, and another keeper may have come and
     * gone. One that was killed has left cgroups, whose removal also waits out its processes. */
    if (dir < 0 || record_read(store, record->id, &current, err) < 0 ||
        cgroup_remove(&current.cgroups, err) < 0 || take_over(&current, record, err) < 0)
        return -1;
    reserve_spend(store);
    record_done(record);
    *record = current;
    current = (struct record){0};
    plan_cgroups(ground);
    ground->dir = fd_take(&dir);
    return record_write(store, record, err) < 0 ? -1 : snapshot_finish_move(store, record, err);
}

/* The name is relative to the store, our working directory, and so always fits. */
static int open_listener(const struct record *record, struct err *err)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    AUTO_FREE char *path = record_path(record->id, "socket");
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    unlink(path);
    AUTO_CLOSE int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (listener < 0 || bind(listener, (struct sockaddr *)&address, sizeof address) < 0 ||
        listen(listener, SOMAXCONN) < 0)
        return err_errno(err, NULL, "cannot listen on the sandbox's socket");
    return fd_take(&listener);
}

/* A creator that has gone never learns the id. Only a name could find a new sandbox again. */
static int tell_creator(struct task *task, const struct ground *ground, struct err *err)
{
    AUTO(description_done) struct description description = {0};
    char *hidden = share_describe_hidden(workspace_shares(ground->keeper.workspace));
    if (hidden)
        strv_add_owned(&description.warnings, hidden);
    network_describe(ground->keeper.network, &description);
    AUTO_JSON cJSON *message = message_to_json(description_fields, &description);
    if (channel_send(task, KEEPER_FD_CREATOR, message, NULL, 0, err) == 0)
        return 0;
    bool gone = err->number == EPIPE || err->number == ECONNRESET;
    return gone && (ground->start.resume || ground->record.settings.life.name) ? 0 : -1;
}

/* Fronts are served from half-way. Whatever needs a booted sandbox waits at the gate. */
static int bring_up(struct task *task, struct ground *ground, struct err *err)
{
    const struct keeper *keeper = &ground->keeper;
    if (processes_lock_gate(task, keeper->processes, err) < 0 ||
        (ground->start.resume ? claim_stopped : claim_new)(ground, err) < 0 ||
        network_open(keeper->network, err) < 0 || workspace_open(keeper->workspace, err) < 0 ||
        boot_begin(keeper, err) < 0 || network_announce(keeper->network, err) < 0)
        return -1;
    int listener = open_listener(keeper->record, err);
    if (listener < 0)
        return -1;
    steps_note_start(keeper, !ground->start.resume);
    ground->noted = true;
    serve_fronts(keeper, listener);
    if (tell_creator(task, ground, err) < 0 || boot_finish(task, keeper, err) < 0 ||
        tell_creator(task, ground, err) < 0)
        return -1;
    close(KEEPER_FD_CREATOR);
    processes_unlock_gate(keeper->processes);
    processes_note_use(keeper->processes);
    network_start(keeper->network, keeper->loop);
    lifetime_watch(keeper->lifetime, ground->signals,
                   record_has_lifeline(keeper->record) ? KEEPER_FD_LIFELINE : -1);
    return 0;
}

static void start_up(struct task *task, void *opaque)
{
    struct ground *ground = opaque;
    ground->failed = bring_up(task, ground, &ground->failure) < 0;
    if (ground->failed)
        lifetime_end(ground->keeper.lifetime, !ground->start.resume, "failed to start");
}

/* Returns where the sandbox's directory has gone, if it is to be deleted. */
static char *tear_down(struct ground *ground)
{
    const struct keeper *keeper = &ground->keeper;
    struct err err;
    char *moved = NULL;
    boot_halt(NULL, keeper);
    if (keeper->record->step_output && !ground->failed && step_output_deliver(keeper, &err) < 0)
        log_err(&err);
    if (ground->noted && !lifetime_discards(keeper->lifetime))
        steps_note_end(keeper);
    workspace_close(keeper->workspace, !lifetime_discards(keeper->lifetime));
    network_close(keeper->network);
    cgroup_done(&ground->cgroup);
    if (ground->dir < 0)
        return NULL;
    unlinkat(ground->dir, "socket", 0);
    struct record *record = keeper->record;
    bool discards = lifetime_discards(keeper->lifetime) ||
                    (record->keeps_work && !ground->failed && !unapplied_work_remains(keeper));
    if (discards
            ? collect_discard(keeper->store, record, &moved, &err) < 0
            : cgroup_remove(&record->cgroups, &err) < 0 ||
                  (record->keeps_work && kept_set_aside(keeper->store, record, true, &err) < 0))
        log_err(&err);
    if (!moved)
        fd_close(&ground->dir);
    return moved;
}

/* Whoever waits is told before the files are deleted, which can take long. */
static void finish(const struct keeper *keeper, const char *trash)
{
    struct err err;
    lifetime_tell_waiters(keeper->lifetime);
    if (trash && keeper->backend->operations->remove_tree(keeper->backend, trash, &err) < 0)
        log_err(&err);
    snapshots_finish(keeper->snapshots,
                     keeper->record->sealed.count > 0 || (!trash && keeper->record->kept));
}

void keeper_main(void)
{
    struct ground ground = {.cgroup = CGROUP_NONE, .dir = -1};
    ground.failed =
        detach(&ground, &ground.failure) < 0 || hear_creator(&ground, &ground.failure) < 0;
    if (!ground.failed) {
        make_parts(&ground);
        task_start(ground.keeper.loop, start_up, &ground);
        loop_run(ground.keeper.loop);
        if (lifetime_is_retired(ground.keeper.lifetime))
            sched_yield();
        finish(&ground.keeper, tear_down(&ground));
    }
    if (ground.failed)
        channel_send_error(NULL, KEEPER_FD_CREATOR, &ground.failure);
    _exit(ground.failed);
}
