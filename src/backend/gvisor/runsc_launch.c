/* From clone to runsc, which is PID 1 of its own namespace, so that one kill ends the guest. */
#include <errno.h>
#include <fcntl.h>
#include <linux/sched.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/spawn.h"
#include "cowfold/base/text.h"
#include "cowfold/linux/filter.h"
#include "cowfold/linux/namespace.h"
#include "cowfold/linux/privileges.h"
#include "cowfold/store/limits.h"
#include "gvisor.h"

/* runsc, its file server and the guest's kernel. */
#define OWN_THREADS 128
/* A process of the guest is several threads on the host, and may block one of the kernel's. */
#define THREADS_EACH 5

int64_t runsc_threads(int64_t pids)
{
    return OWN_THREADS + THREADS_EACH * pids;
}

#define ORDER_PATIENCE 30000

struct order {
    const struct gvisor *gvisor;
    const char *verb;
    int null;
    struct init process;
};

struct start {
    struct gvisor *gvisor;
    struct root_plan stage;
    struct strv arguments;
    int root;
    int null;
    int complaints;
    int control;
    int program;
};

static void start_done(struct start *start)
{
    root_plan_done(&start->stage);
    strv_done(&start->arguments);
    fd_close(&start->root);
    fd_close(&start->null);
    fd_close(&start->complaints);
    fd_close(&start->control);
    fd_close(&start->program);
}

/* Each child_ function runs between a clone and its exec, and allocates nothing. */

static int child_join(const struct cgroup *cgroup)
{
    for (size_t i = 0; !cgroup->unified && i < cgroup->join_count; i++)
        if (fd_write_all(cgroup->joins[i], "0", 1) < 0)
            return -1;
    return 0;
}

/* Where no cgroup does it. The guest's own limit is for each of its users. */
static int child_limit_threads(const struct backend_setup *setup)
{
    int64_t pids = setup->record->settings.limits.pids;
    rlim_t most = (rlim_t)runsc_threads(pids ? pids : LIMITS_DEFAULT_PROCESSES);
    struct rlimit limit;
    if (setup->cgroup->paths[CONTROLLER_PIDS])
        return 0;
    if (getrlimit(RLIMIT_NPROC, &limit) < 0)
        return -1;
    limit.rlim_cur = limit.rlim_max = most < limit.rlim_max ? most : limit.rlim_max;
    return setrlimit(RLIMIT_NPROC, &limit);
}

/* gVisor's kernel wakes a thread to map each page, and then sleeps. One that takes the processor
 * from it first spins for a whole time slice, waiting for it to sleep. Threads of this policy never
 * do that, and get the same share of the processors. */
static void child_take_turns(void)
{
    if (syscall(SYS_sched_getscheduler, 0) == SCHED_OTHER)
        syscall(SYS_sched_setscheduler, 0, SCHED_BATCH, &(struct sched_param){0});
}

static int child_arrange(const struct start *start)
{
    const int fds[] = {
        start->null, start->null,
        start->complaints, [INIT_CONTROL_FD] = start->control, [RUNSC_INIT_FD] = start->program};
    return fd_arrange(fds, COUNT(fds)) < 0
               ? -1
               : fd_close_others((int[]){INIT_CONTROL_FD, RUNSC_INIT_FD}, 2);
}

__attribute__((noreturn)) static void child_supervise(const struct start *start, int listener)
{
    const struct gvisor *gvisor = start->gvisor;
    const char *const arguments[] = {
        "cowfold-init", gvisor->has_host_files ? INIT_SUPERVISE : INIT_SUPERVISE_CACHING, NULL};
    const int fds[] = {start->null, start->null, start->null,
                       start->program, [INIT_LISTENER_FD] = listener};
    bool one_id = idmap_is_single(&gvisor->guest.native.setup.store->map);
    if (filter_add(&filter_for_init[one_id ? FILTER_ONE_ID : 0]) == 0 &&
        fd_arrange(fds, COUNT(fds)) == 0 && fd_close_others((int[]){3, INIT_LISTENER_FD}, 2) == 0)
        fexecve(3, (char **)arguments, (char *[]){NULL});
    _exit(1);
}

/* The file server's calls get a supervisor, wherever a native sandbox's would. */
static int child_load_filters(const struct start *start)
{
    const struct settings *settings = &start->gvisor->guest.native.setup.record->settings;
    bool no_setid = mount_settings_writable(&settings->mounts);
    if (settings->hardening.no_supervisor)
        return filter_load(&filter_for_runsc[no_setid]);
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return -1;
    AUTO_CLOSE int listener = filter_listen(&filter_to_supervise_runsc[no_setid]);
    if (listener < 0)
        return errno == EBUSY || errno == EINVAL ? filter_add(&filter_for_runsc[no_setid]) : -1;
    long pid = syscall(SYS_clone, SIGCHLD, NULL, NULL, NULL, NULL);
    if (pid == 0)
        child_supervise(start, listener);
    return pid < 0 ? -1 : filter_add(&filter_for_runsc[false]);
}

__attribute__((noreturn)) static void child_run(struct start *start)
{
    const struct native *shell = &start->gvisor->guest.native;
    struct mount_failure failure;
    spawn_reset_signals();
    if (child_join(shell->setup.cgroup) < 0)
        launch_fail(start->control, "join", "the cgroups");
    if (child_limit_threads(&shell->setup) < 0)
        launch_fail(start->control, "limit", "runsc's threads");
    child_take_turns();
    if (unshare(CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP) < 0 ||
        mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
        setns(shell->net_namespace, CLONE_NEWNET) < 0)
        launch_fail(start->control, "make", "runsc's namespaces");
    int root = mounts_build_bare_root(&start->stage, &failure);
    if (root < 0 || mounts_enter_root(root, &start->stage, &failure) < 0)
        launch_fail(start->control, failure.action, failure.object);
    /* After the change of ids, which would undo it. */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0) < 0 || privileges_unbound(~PRIVILEGES_INIT) < 0)
        launch_fail(start->control, "drop", "capabilities");
    if (child_load_filters(start) < 0)
        launch_fail(start->control, "load", "the seccomp filter");
    if (child_arrange(start) < 0)
        launch_fail(start->control, "close", "descriptors");
    execve(RUNSC_PROGRAM, start->arguments.items, (char *[]){NULL});
    launch_fail(INIT_CONTROL_FD, "start", "runsc");
}

__attribute__((noreturn)) static void child_order(const struct order *order)
{
    const char *const arguments[] = {"runsc", RUNSC_STATE, order->verb, RUNSC_NAME, NULL};
    spawn_reset_signals();
    if (idmap_become_root() == 0 && privileges_unbound(~PRIVILEGES_INIT) == 0 &&
        filter_load(&filter_for_runsc[true]) == 0 &&
        fd_arrange((int[]){order->null, order->null, order->null}, 3) == 0 &&
        fd_close_others(NULL, 0) == 0)
        execve(RUNSC_PROGRAM, (char **)arguments, (char *[]){NULL});
    _exit(1);
}

/* Runs in runsc's namespaces, but for that of its pids. */
static int clone_order(void *opaque, struct err *err)
{
    struct order *order = opaque;
    struct clone_args arguments = {.flags = CLONE_PIDFD | CLONE_PARENT,
                                   .pidfd = (uintptr_t)&order->process.pidfd};
    long pid = setns(order->gvisor->guest.kernel.pidfd, CLONE_NEWPID) < 0
                   ? -1
                   : syscall(SYS_clone3, &arguments, sizeof arguments);
    if (pid == 0)
        child_order(order);
    if (pid < 0)
        return err_errno(err, NULL, "cannot make a process for runsc");
    order->process.pid = (pid_t)pid;
    return 0;
}

int runsc_order(struct task *task, const struct gvisor *gvisor, const char *verb, struct err *err)
{
    AUTO_CLOSE int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    struct order order = {gvisor, verb, null, INIT_NONE};
    if (null < 0)
        return err_errno(err, NULL, "cannot open /dev/null");
    if (namespace_call(gvisor->guest.kernel.pidfd, CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWNET,
                       clone_order, &order, err) < 0)
        return -1;
    AUTO_CLOSE int pidfd = order.process.pidfd;
    int64_t deadline = clock_deadline(ORDER_PATIENCE);
    /* After a cancellation too: an order that is cut short may yet be carried out. */
    if (task_wait(task, pidfd, POLLIN, deadline) < 0 &&
        task_wait(NULL, pidfd, POLLIN, deadline) < 0)
        spawn_signal(pidfd, SIGKILL);
    if (spawn_wait(order.process.pid) != 0)
        return err_set(err, ERR_SYSTEM, "Try again.", "gVisor would not %s the sandbox", verb);
    return 0;
}

/* Runs in the shell's user namespace. */
static int clone_runsc(void *opaque, struct err *err)
{
    struct start *start = opaque;
    const struct cgroup *cgroup = start->gvisor->guest.native.setup.cgroup;
    struct init *init = &start->gvisor->guest.kernel;
    bool placed = cgroup->unified && cgroup->join_count > 0;
    struct clone_args arguments = {
        .flags = CLONE_PIDFD | CLONE_NEWPID | CLONE_PARENT | (placed ? CLONE_INTO_CGROUP : 0),
        .pidfd = (uintptr_t)&init->pidfd,
        .cgroup = placed ? (unsigned)cgroup->joins[0] : 0,
    };
    long pid = syscall(SYS_clone3, &arguments, sizeof arguments);
    if (pid == 0)
        child_run(start);
    if (pid < 0)
        return err_errno(err, NULL, "cannot make a process for runsc");
    init->pid = (pid_t)pid;
    return 0;
}

/* Runs in the shell. Mounts then pass from it to the copy, and never back. */
static int copy_root(void *root, struct err *err)
{
    struct mount_attr slave = {.propagation = MS_SLAVE};
    if (mount(NULL, "/", NULL, MS_REC | MS_SHARED, NULL) < 0 ||
        (*(int *)root = mounts_clone_tree(AT_FDCWD, "/", 0)) < 0 ||
        mount_setattr(*(int *)root, "", AT_EMPTY_PATH | AT_RECURSIVE, &slave, sizeof slave) < 0)
        return err_errno(err, NULL, "cannot copy the sandbox's root for gVisor");
    return 0;
}

int runsc_launch(struct gvisor *gvisor, struct err *err)
{
    const struct native *shell = &gvisor->guest.native;
    AUTO(start_done)
    struct start start = {gvisor,           .root = -1,    .null = -1,
                          .complaints = -1, .control = -1, .program = -1};
    /* gVisor runs no file that is open for writing, as a memfd is. */
    AUTO_FREE char *program = string_format("/proc/self/fd/%d", shell->setup.program);
    fd_close(&gvisor->complaints);
    if ((start.program = open(program, O_RDONLY | O_CLOEXEC)) < 0 ||
        (start.null = open("/dev/null", O_RDWR | O_CLOEXEC)) < 0 ||
        fd_output_pipe(&gvisor->complaints, &start.complaints) < 0 ||
        fd_set_nonblocking(start.complaints) < 0 ||
        fd_pair(SOCK_STREAM, &gvisor->guest.control, &start.control) < 0)
        return err_errno(err, NULL, "cannot make runsc's descriptors");
    if (namespace_call(shell->init.pidfd, CLONE_NEWUSER | CLONE_NEWNS, copy_root, &start.root,
                       err) < 0)
        return -1;
    runsc_plan_stage(gvisor, start.root, &start.stage);
    runsc_arguments(gvisor, &start.arguments);
    return namespace_call(shell->user_namespace, CLONE_NEWUSER, clone_runsc, &start, err);
}

int runsc_explain(const struct gvisor *gvisor, struct err *err)
{
    char text[400] = "";
    if (read(gvisor->complaints, text, sizeof text - 1) <= 0)
        return -1;
    text[strcspn(text, "\n")] = '\0';
    AUTO_FREE char *words = text_printable(text);
    return err_set(err, ERR_SYSTEM, "Run `cowfold doctor`.", "gVisor did not start: %s", words);
}
