#include "launch.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/sched.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cowfold/backend/root.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/spawn.h"
#include "cowfold/base/text.h"
#include "cowfold/linux/filter.h"
#include "cowfold/linux/kernel.h"
#include "cowfold/linux/namespace.h"
#include "cowfold/linux/privileges.h"
#include "cowfold/proto/init_protocol.h"
#include "cowfold/store/limits.h"

static unsigned filter_traits(const struct launch *launch)
{
    unsigned traits = 0;
    if (launch->cgroup->init_dir >= 0)
        traits |= FILTER_CLONE3;
    if (mount_settings_writable(&launch->record->settings.mounts))
        traits |= FILTER_NO_SETID;
    if (idmap_is_single(&launch->store->map))
        traits |= FILTER_ONE_ID;
    if (launch->owners->count > 0)
        traits |= FILTER_STAND_IN;
    return traits;
}

/* From here to the exec is the child, which neither allocates nor returns. */

void launch_fail(int control, const char *action, const char *object)
{
    struct init_launched failure = {.error = errno ? errno : EIO};
    snprintf(failure.action, sizeof failure.action, "%s", action);
    snprintf(failure.object, sizeof failure.object, "%s", object);
    fd_send(control, &failure, sizeof failure, NULL, 0);
    _exit(1);
}

/* The keeper's own stdio is /dev/null, so init holds nothing of whoever started it. */
static int child_arrange(int control, int *program)
{
    *program = fcntl(*program, F_DUPFD_CLOEXEC, INIT_LISTENER_FD + 1);
    if (*program < 0 || fd_arrange((int[]){0, 1, 2, control}, INIT_CONTROL_FD + 1) < 0)
        return -1;
    return fd_close_others((int[]){INIT_CONTROL_FD, *program}, 2);
}

/* Each of the keeper's two words is a byte. The end of the file instead means that it has died. */
static int child_await(int control)
{
    int passed;
    if (fd_receive(control, &(char){0}, 1, &passed, 1) != 1)
        _exit(1);
    return passed;
}

/* The kernel allows a process one listener, which a container that cowfold runs in may have taken.
 * The filter without one only refuses more. */
static int child_load_filter(const struct launch *launch)
{
    unsigned traits = filter_traits(launch);
    if (!launch->record->settings.hardening.allow_setuid &&
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return -1;
    if (launch->record->settings.hardening.no_supervisor)
        return filter_add(&filter_for_init[traits]);
    int listener = filter_listen(&filter_for_init[traits | FILTER_SUPERVISED]);
    if (listener >= 0)
        return dup2(listener, INIT_LISTENER_FD) < 0 ? -1 : fcntl(INIT_LISTENER_FD, F_SETFD, 0);
    return errno == EBUSY || errno == EINVAL ? filter_add(&filter_for_init[traits]) : -1;
}

/* The host's /proc would do, but there the kernel keeps every network namespace's `net` on one hash
 * chain, and so a lookup visits each live sandbox. This is the directory before it is covered. */
static int child_lend_sysctls(struct root_plan *plan, int control)
{
    int proc = mounts_make_early(&plan->root, "proc");
    AUTO_CLOSE int sysctls = proc < 0 ? -1 : openat(proc, "sys", O_PATH | O_DIRECTORY | O_CLOEXEC);
    const struct init_launched so_far = {0};
    return fd_send(control, &so_far, sizeof so_far, &sysctls, sysctls >= 0) < 0 ? -1 : 0;
}

__attribute__((noreturn)) static void child_run(const struct launch *launch, int control)
{
    struct mount_failure failure;
    int program = launch->program;
    /* First, so that the death of the keeper is the end of file that it should be. */
    if (child_arrange(control, &program) < 0)
        launch_fail(control, "close", "descriptors");
    control = INIT_CONTROL_FD;
    spawn_reset_signals();
    /* Here and not in the clone, so that the keeper goes on meanwhile. */
    if (unshare(CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWUTS) < 0 ||
        mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
        launch_fail(control, "make", "the mount, IPC and UTS namespaces");
    const struct root_hostname name = root_hostname(launch->record);
    if (sethostname(name.text, strlen(name.text)) < 0)
        launch_fail(control, "set", "the host name");
    if (privileges_unbound(~PRIVILEGES_INIT) < 0)
        launch_fail(control, "drop", "capabilities");
    if (launch->user_namespace < 0 && child_lend_sysctls(launch->plan, control) < 0)
        launch_fail(control, "pass on", "/proc/sys");
    child_await(control);
    int root = mounts_build_root(launch->plan, &failure);
    if (root < 0)
        launch_fail(control, failure.action, failure.object);
    if (setns(child_await(control), CLONE_NEWNET) < 0)
        launch_fail(control, "join", "the network namespace");
    if (mounts_enter_root(root, launch->plan, &failure) < 0)
        launch_fail(control, failure.action, failure.object);
    if (setrlimit(RLIMIT_NOFILE, &launch->open_files) < 0)
        launch_fail(control, "limit", "open files");
    if (child_load_filter(launch) < 0)
        launch_fail(control, "load", "the seccomp filter");
    fexecve(program, (char *[]){(char[]){"cowfold-init"}, NULL}, (char *[]){NULL});
    launch_fail(control, "start", "init");
}

struct cloning {
    const struct launch *launch;
    struct init *init;
    int control;
};

static int clone_init(void *opaque, struct err *err)
{
    const struct cloning *cloning = opaque;
    const struct launch *launch = cloning->launch;
    bool again = launch->user_namespace >= 0;
    struct clone_args arguments = {
        .flags = CLONE_PIDFD | CLONE_NEWPID | (again ? CLONE_PARENT : CLONE_NEWUSER),
        .pidfd = (uintptr_t)&cloning->init->pidfd,
    };
    /* Init must see the cgroup that it clones commands into; they each get a namespace there. */
    arguments.flags |= launch->cgroup->init_dir >= 0 ? CLONE_INTO_CGROUP : CLONE_NEWCGROUP;
    arguments.cgroup = launch->cgroup->init_dir >= 0 ? (unsigned)launch->cgroup->init_dir : 0;
    long pid;
    for (int tries = 1; (pid = syscall(SYS_clone3, &arguments, sizeof arguments)) < 0 &&
                        errno == ENOSPC && tries < NAMESPACE_TRIES;
         tries++)
        usleep(NAMESPACE_PAUSE);
    if (pid == 0)
        child_run(launch, cloning->control);
    if (pid < 0)
        return err_errno(err, errno == EAGAIN || errno == ENOMEM ? NULL : idmap_restriction_hint(),
                         "cannot make the sandbox's user namespace and its others");
    cloning->init->pid = (pid_t)pid;
    return 0;
}

int launch_clone(const struct launch *launch, struct init *init, struct err *err)
{
    AUTO_CLOSE int child_end = -1;
    if (fd_pair(SOCK_STREAM, &init->control, &child_end) < 0)
        return err_errno(err, NULL, "cannot make a socket for init");
    struct cloning cloning = {launch, init, child_end};
    if (launch->user_namespace >= 0)
        return namespace_call(launch->user_namespace, CLONE_NEWUSER, clone_init, &cloning, err);
    return clone_init(&cloning, err);
}

/* A child that has died has left its reason, which launch_finish reads. */
static int tell(const struct init *init, const void *data, size_t length, const int *fds,
                size_t count, struct err *err)
{
    if (fd_send(init->control, data, length, fds, count) < 0 && errno != EPIPE &&
        errno != ECONNRESET)
        return err_errno(err, NULL, "cannot talk to init");
    return 0;
}

int launch_release(const struct init *init, struct err *err)
{
    return tell(init, "", 1, NULL, 0, err);
}

int launch_describe(const struct launch *launch, struct init_setup *setup, struct err *err)
{
    const struct cgroup *cgroup = launch->cgroup;
    int64_t pids = launch->record->settings.limits.pids;
    const char *user = root_default_user(launch->record);
    *setup =
        (struct init_setup){.filter_traits = filter_traits(launch),
                            .join_count = (uint32_t)cgroup->join_count,
                            .user_stands_in = owners_include(launch->owners, launch->record, user),
                            .read_only = launch->record->settings.hardening.read_only,
                            .no_accounts = launch->record->step_output != NULL};
    if (strlen(user) < sizeof setup->user)
        memcpy(setup->user, user, strlen(user) + 1);
    if (limits_capabilities(&launch->record->settings, &setup->capabilities, err) < 0 ||
        limits_for_commands(&launch->record->settings.hardening, &setup->extras, NULL, err) < 0)
        return -1;
    /* This limit counts init too. */
    if (!cgroup->paths[CONTROLLER_PIDS])
        setup->process_limit = pids ? (uint64_t)pids + 1 : LIMITS_DEFAULT_PROCESSES;
    return 0;
}

int launch_connect(const struct launch *launch, int network, const struct init *init,
                   struct err *err)
{
    const struct cgroup *cgroup = launch->cgroup;
    struct init_setup setup;
    if (launch_describe(launch, &setup, err) < 0 || tell(init, "", 1, &network, 1, err) < 0)
        return -1;
    return tell(init, &setup, sizeof setup, cgroup->joins, cgroup->join_count, err);
}

static const char *failure_hint(const struct init_launched *failure)
{
    if (text_equal(failure->object, "the overlay") && failure->error != EPERM)
        return "The kernel must have overlayfs, and the store a local filesystem with extended "
               "attributes (not NFS or overlayfs): choose one with --store.";
    if (text_equal(failure->object, "the seccomp filter"))
        return "The kernel must be built with CONFIG_SECCOMP_FILTER.";
    if (failure->error == ELOOP)
        return "The image has a symbolic link where a directory must be mounted.";
    return failure->error == EPERM || failure->error == EACCES ? idmap_restriction_hint() : NULL;
}

static int hear(const struct init *init, int *fd, struct err *err)
{
    struct init_launched launched;
    if (fd_receive(init->control, &launched, sizeof launched, fd, 1) != sizeof launched)
        return err_set(err, ERR_SYSTEM, "Run `cowfold doctor`.",
                       "the sandbox's init died as it started");
    if (!launched.error)
        return 0;
    errno = launched.error;
    return err_errno(err, kernel_hint(KERNEL_SANDBOX, failure_hint(&launched)),
                     "cannot %s %s in the sandbox", launched.action, launched.object);
}

int launch_borrow_sysctls(const struct init *init, int *sysctls, struct err *err)
{
    return hear(init, sysctls, err);
}

int launch_finish(struct task *task, struct init *init, struct err *err)
{
    if (task_wait(task, init->control, POLLIN, NO_DEADLINE) < 0)
        return err_errno(err, NULL, "the sandbox was stopped as it started");
    if (hear(init, &init->proc, err) < 0)
        return -1;
    if (init->proc < 0 || fd_set_nonblocking(init->control) < 0)
        return err_errno(err, NULL, "cannot talk to init");
    return 0;
}

void launch_kill(struct task *task, struct init *init)
{
    fd_close(&init->proc);
    fd_close(&init->control);
    /* It is our child and not yet reaped, so the number is still its own. Its death unmounts the
     * root, which may have to be put on the disk first. */
    if (init->pid > 0 && kill(init->pid, SIGKILL) == 0) {
        if (task)
            task_wait(task, init->pidfd, POLLIN, NO_DEADLINE);
        spawn_wait(init->pid);
    }
    fd_close(&init->pidfd);
    *init = INIT_NONE;
}
