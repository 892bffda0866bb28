/* Bringing a sandbox's init up on its files, and down again. */
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cowfold/backend/root.h"
#include "cowfold/base/file.h"
#include "cowfold/keeper/keeper.h"
#include "cowfold/keeper/workspace.h"
#include "cowfold/linux/cpu_affinity.h"
#include "cowfold/linux/namespace.h"
#include "network.h"

static int make_owned_dir(const struct keeper *keeper, const char *path, struct err *err)
{
    struct stat status = {0};
    /* One that is still the host's root's was left half made. Any other owner is the sandbox's. */
    if ((mkdirat(keeper->dir, path, 0755) < 0 &&
         (errno != EEXIST || fstatat(keeper->dir, path, &status, AT_SYMLINK_NOFOLLOW) < 0)) ||
        (status.st_uid == 0 && idmap_give(&keeper->store->map, keeper->dir, path) < 0))
        return err_errno(err, NULL, "cannot make the sandbox's '%s'", path);
    return 0;
}

static int make_dirs(const struct keeper *keeper, struct err *err)
{
    if (file_make_dirs(keeper->dir, "state", 0755, err) < 0 ||
        make_owned_dir(keeper, "state/upper", err) < 0)
        return -1;
    return make_owned_dir(keeper, "work", err);
}

static int make_cgroups(struct keeper *keeper, struct err *err)
{
    const struct limit_settings *asked = &keeper->record->settings.limits;
    const struct cgroup_limits limits = {asked->memory, asked->cpus, asked->cpu_shares,
                                         asked->pids};
    return cgroup_create(&keeper->cgroup, &limits, keeper->store->map.uids.items[0].outside, err);
}

int keeper_open_namespace(const struct keeper *keeper, const char *kind, struct err *err)
{
    AUTO_FREE char *path = string_format("/proc/%d/ns/%s", keeper->init.pid, kind);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd < 0 ? err_errno(err, NULL, "cannot open the sandbox's %s namespace", kind) : fd;
}

static int remove_tree(void *path, struct err *err)
{
    return file_remove_tree(AT_FDCWD, path, err);
}

int keeper_remove_tree(const struct keeper *keeper, const char *path, struct err *err)
{
    if (geteuid() == 0 || keeper->user_namespace < 0)
        return remove_tree((void *)path, err);
    return namespace_call(keeper->user_namespace, CLONE_NEWUSER, remove_tree, (void *)path, err);
}

static int protect_root(void *unused, struct err *err)
{
    (void)unused;
    struct mount_attr change = {.attr_set = MOUNT_ATTR_RDONLY};
    if (mount_setattr(AT_FDCWD, "/", 0, &change, sizeof change) < 0)
        return err_errno(err, NULL, "cannot make the sandbox's root read-only");
    return 0;
}

static void watch_init(struct task *task, void *opaque)
{
    struct keeper *keeper = opaque;
    if (task_wait(task, keeper->init.pidfd, POLLIN, NO_DEADLINE) == 0)
        keeper_end(keeper, false, "lost its init");
    if (keeper->init_watcher == task)
        keeper->init_watcher = NULL;
}

/* The keeper makes the network, which is slow, while init builds the root. */
static int launch_first(struct keeper *keeper, const struct launch *launch, struct err *err)
{
    bool unified = keeper->cgroup.unified;
    if ((unified && make_cgroups(keeper, err) < 0) ||
        launch_clone(launch, &keeper->init, err) < 0 ||
        idmap_write(&keeper->store->map, keeper->init.pid, err) < 0)
        return -1;
    AUTO(cpu_affinity_end) struct cpu_affinity apart = cpu_affinity_separate(keeper->init.pid);
    if ((keeper->user_namespace = keeper_open_namespace(keeper, "user", err)) < 0 ||
        (!unified && make_cgroups(keeper, err) < 0) || make_dirs(keeper, err) < 0 ||
        launch_release(&keeper->init, err) < 0 || network_start(keeper, err) < 0)
        return -1;
    return cpu_affinity_end(&apart) < 0 ? err_errno(err, NULL, "cannot give init its processors")
                                        : 0;
}

static int launch_again(struct keeper *keeper, const struct launch *launch, struct err *err)
{
    if (launch_clone(launch, &keeper->init, err) < 0 || make_dirs(keeper, err) < 0)
        return -1;
    return launch_release(&keeper->init, err);
}

int keeper_plan_root(const struct keeper *keeper, struct root_plan *plan, struct err *err)
{
    if (root_plan(keeper->store, keeper->record, &keeper->cgroup, plan, err) < 0)
        return -1;
    network_plan_files(keeper, &plan->scaffold);
    return 0;
}

int keeper_begin_boot(struct keeper *keeper, struct err *err)
{
    AUTO(root_plan_done) struct root_plan plan = {0};
    if (keeper_plan_root(keeper, &plan, err) < 0)
        return -1;
    const struct launch launch = {
        .store = keeper->store,
        .record = keeper->record,
        .cgroup = &keeper->cgroup,
        .plan = &plan,
        .program = keeper->program,
        .open_files = keeper->open_files,
        .user_namespace = keeper->user_namespace,
    };
    if ((keeper->user_namespace < 0 ? launch_first : launch_again)(keeper, &launch, err) < 0)
        return -1;
    return launch_connect(&launch, keeper->net_namespace, &keeper->init, err);
}

int keeper_finish_boot(struct keeper *keeper, struct err *err)
{
    if (launch_finish(&keeper->init, err) < 0 || workspace_attach(keeper, err) < 0)
        return -1;
    if (keeper->record->settings.hardening.read_only &&
        namespace_call(keeper->init.pidfd, CLONE_NEWUSER | CLONE_NEWNS, protect_root, NULL, err) <
            0)
        return -1;
    keeper->init_watcher = task_start(keeper->loop, watch_init, keeper);
    return 0;
}

int keeper_reboot(struct keeper *keeper, struct err *err)
{
    /* A volatile overlay leaves a mark there which forbids mounting it again. */
    AUTO_FREE char *work = record_path(keeper->record->id, "work");
    if (keeper_remove_tree(keeper, work, err) < 0 || keeper_begin_boot(keeper, err) < 0)
        return -1;
    return keeper_finish_boot(keeper, err);
}

void keeper_halt(struct keeper *keeper)
{
    if (keeper->init_watcher)
        task_cancel(TAKE(keeper->init_watcher));
    launch_kill(&keeper->init);
    workspace_detach(keeper);
}
