/* Bringing the shell and the guest up, and down again. */
#include "gvisor.h"

#include <stdlib.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/log.h"
#include "cowfold/base/text.h"

/* For runsc, its file server and the guest's kernel. */
#define OWN_MEMORY (64 * MIB)

static struct gvisor *gvisor_of(struct backend *backend)
{
    return (struct gvisor *)backend;
}

static struct cgroup_limits limits(const struct limit_settings *asked)
{
    struct cgroup_limits allowed = native_limits(asked);
    int64_t threads = runsc_threads(asked->pids);
    if (asked->memory)
        allowed.memory += OWN_MEMORY;
    if (asked->pids)
        allowed.pids = threads < CGROUP_PIDS_MOST ? threads : CGROUP_PIDS_MOST;
    return allowed;
}

static struct backend *create(const struct backend_setup *setup)
{
    struct gvisor *gvisor = memory_new(sizeof *gvisor);
    *gvisor = (struct gvisor){
        .guest = {native_new(&backend_gvisor, setup), INIT_NONE, .control = -1, .questions = -1},
        .complaints = -1};
    return &gvisor->guest.native.backend;
}

static int refuse(const char *what, struct err *err)
{
    return err_set(err, ERR_UNSUPPORTED, "Leave that out, or use --runtime native.",
                   "gVisor cannot give a sandbox %s", what);
}

static int check_settings(const struct settings *settings, struct err *err)
{
    if (settings->hardening.allow_setuid)
        return refuse("--allow-setuid", err);
    STRV_FOREACH (text, &settings->network.ports) {
        struct net_publish publish;
        if (net_publish_parse(text, &publish, err) < 0)
            return -1;
        if (publish.udp && !settings_runtime_traits(settings->hardening.runtime)->publishes_udp)
            return refuse("a published UDP port", err);
    }
    STRV_FOREACH (text, &settings->system.tmpfs) {
        AUTO_TMPFS_SPEC struct tmpfs_spec spec = {0};
        if (tmpfs_spec_parse(text, &spec, err) < 0)
            return -1;
        if (strv_contains(&spec.options, "nr_inodes"))
            return refuse("a --tmpfs with nr_inodes", err);
        STRV_FOREACH (value, &spec.options)
            if (text_ends_with(value, "%"))
                return refuse("a --tmpfs whose size is a percentage", err);
    }
    return 0;
}

static int begin_boot(struct backend *backend, struct root_plan *plan,
                      struct backend_network *network, struct err *err)
{
    struct gvisor *gvisor = gvisor_of(backend);
    runsc_trim_plan(plan);
    if (check_settings(&gvisor->guest.native.setup.record->settings, err) < 0 ||
        native_begin_boot(backend, plan, network, err) < 0)
        return -1;
    root_plan_done(&gvisor->plan);
    gvisor->plan.root = plan->root;
    plan->root = (struct mount_list){0};
    return 0;
}

static void stop_guest(struct task *task, struct gvisor *gvisor)
{
    guest_forget(&gvisor->guest.native.backend);
    launch_kill(task, &gvisor->guest.kernel);
}

static int start_guest(struct task *task, struct gvisor *gvisor, struct err *err)
{
    struct backend *backend = &gvisor->guest.native.backend;
    gvisor->oom_kills = cgroup_oom_kills(gvisor->guest.native.setup.cgroup);
    if (runsc_launch(gvisor, err) == 0 && guest_set_up(backend, err) == 0 &&
        guest_await(task, backend, err) == 0)
        return 0;
    stop_guest(task, gvisor);
    return runsc_explain(gvisor, err);
}

static int find_runsc(struct task *task, struct gvisor *gvisor, const struct shares *shares,
                      struct err *err)
{
    if (gvisor->program)
        return 0;
    AUTO_FREE char *path = runsc_find(&gvisor->guest.native.setup.record->settings, shares, err);
    if (!path || runsc_check_version(task, path, err) < 0)
        return -1;
    gvisor->program = TAKE(path);
    return 0;
}

static int finish_boot(struct task *task, struct backend *backend, struct shares *shares,
                       struct err *err)
{
    struct gvisor *gvisor = gvisor_of(backend);
    if (find_runsc(task, gvisor, shares, err) < 0 ||
        native_finish_boot(task, backend, shares, err) < 0)
        return -1;
    gvisor->has_host_files = shares->count > 0;
    write_turn_note_shares(gvisor, shares);
    /* The guest's own filesystem would cover it. */
    if (shares->count > 0 && native_holds_memory(backend, &gvisor->plan))
        return refuse("a volume or a cache inside /dev or a --tmpfs", err);
    return start_guest(task, gvisor, err);
}

static void halt(struct task *task, struct backend *backend, bool doomed)
{
    stop_guest(task, gvisor_of(backend));
    native_halt(task, backend, doomed);
}

/* gVisor outlives the OOM kill of any of its processes only by a moment. */
static bool has_died(struct task *task, struct gvisor *gvisor)
{
    return cgroup_oom_kills(gvisor->guest.native.setup.cgroup) > gvisor->oom_kills ||
           guest_has_gone(task, &gvisor->guest.native.backend);
}

/* A limit may have taken the whole guest down. Its files are the shell's. */
static struct backend_process *spawn(struct task *task, struct backend *backend,
                                     const struct job *job, const int stdio[3], struct err *err)
{
    struct gvisor *gvisor = gvisor_of(backend);
    AUTO_CLOSE int turn = write_turn_take(task, gvisor, job);
    if (backend->ended >= 0 && has_died(task, gvisor)) {
        stop_guest(task, gvisor);
        if (start_guest(task, gvisor, err) < 0)
            return NULL;
    }
    /* The host could not run a program that it still has open for writing. */
    uint32_t flags = gvisor->binds.count > 0 ? INIT_CLOSE_FILES : 0U;
    struct backend_process *process = guest_spawn(task, backend, job, flags, stdio, err);
    if (process)
        ((struct native_process *)process)->lock = fd_take(&turn);
    return process;
}

/* The guest's kernel is part of what the sandbox costs the host. */
static int measure(struct task *task, struct backend *backend, struct measurement *found,
                   struct err *err)
{
    return native_measure_tree(task, backend, guest_of(backend)->kernel.pid, found, err);
}

/* Not by SIGSTOP: gVisor hangs up on a group that has one process stopped as another exits. */
static int freeze(struct task *task, struct backend *backend, struct err *err)
{
    struct gvisor *gvisor = gvisor_of(backend);
    if (has_died(task, gvisor)) {
        stop_guest(task, gvisor);
        return 0;
    }
    if (guest_flush(task, backend, err) < 0)
        return -1;
    gvisor->guest.paused = runsc_order(task, gvisor, "pause", err) == 0;
    return gvisor->guest.paused ? 0 : -1;
}

static void thaw(struct backend *backend)
{
    struct gvisor *gvisor = gvisor_of(backend);
    struct err err;
    if (gvisor->guest.paused && runsc_order(NULL, gvisor, "resume", &err) < 0) {
        log_err(&err);
        stop_guest(NULL, gvisor);
    }
    gvisor->guest.paused = false;
}

const struct backend_operations backend_gvisor = {
    .create = create,
    .limits = limits,
    .pids_are_fixed = true,
    .oom_kills_all = true,
    .begin_boot = begin_boot,
    .finish_boot = finish_boot,
    .unmount = native_unmount,
    .mount = native_mount,
    .cover = native_cover,
    .view = &native_view,
    .halt = halt,
    .spawn = spawn,
    .update = native_update,
    .release = native_release,
    .signal = guest_signal,
    .resize = guest_resize,
    .count = guest_count,
    .measure = measure,
    .freeze = freeze,
    .thaw = thaw,
    .holds_memory = guest_holds_memory,
    .next_listener = guest_next_listener,
    .dial = guest_dial,
    .close_files = guest_close_files,
    .work = native_work,
    .remove_tree = native_remove_tree,
};
