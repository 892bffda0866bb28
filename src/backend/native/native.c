/* The native back end: bringing init up on a sandbox's files, and down again. */
#include "native.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <unistd.h>

#include "../net_namespace.h"
#include "cowfold/backend/root.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/linux/cpu_affinity.h"
#include "cowfold/linux/namespace.h"

struct cgroup_limits native_limits(const struct limit_settings *asked)
{
    return (struct cgroup_limits){asked->memory, asked->cpus, asked->cpu_shares, asked->pids};
}

struct native native_new(const struct backend_operations *operations,
                         const struct backend_setup *setup)
{
    return (struct native){.backend = {operations, .ended = -1},
                           .setup = *setup,
                           .init = INIT_NONE,
                           .user_namespace = -1,
                           .net_namespace = -1,
                           .doomed_mounts = -1};
}

static struct backend *create(const struct backend_setup *setup)
{
    struct native *native = memory_new(sizeof *native);
    *native = native_new(&backend_native, setup);
    return &native->backend;
}

static int open_namespace(const struct native *native, const char *kind, struct err *err)
{
    AUTO_FREE char *path = string_format("/proc/%d/ns/%s", native->init.pid, kind);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd < 0 ? err_errno(err, NULL, "cannot open the sandbox's %s namespace", kind) : fd;
}

static int remove_path(void *path, struct err *err)
{
    return file_remove_tree(AT_FDCWD, path, err);
}

int native_remove_tree(struct backend *backend, const char *path, struct err *err)
{
    struct native *native = native_of(backend);
    fd_close(&native->doomed_mounts);
    if (geteuid() == 0 || native->user_namespace < 0)
        return remove_path((void *)path, err);
    return namespace_call(native->user_namespace, CLONE_NEWUSER, remove_path, (void *)path, err);
}

int native_work(struct task *task, struct backend *backend, struct worker worker, cJSON **reply,
                struct err *err)
{
    const struct native *native = native_of(backend);
    worker.keep[4] = native->setup.store->fd;
    worker.user_namespace = geteuid() == 0 ? -1 : native->user_namespace;
    return worker_call(task, &worker, reply, err);
}

static int make_cgroups(const struct backend_setup *setup, struct err *err)
{
    return cgroup_create(setup->cgroup, setup->store->map.uids.items[0].outside, err);
}

static int limit_cgroups(const struct native *native, struct err *err)
{
    const struct cgroup_limits allowed =
        native->backend.operations->limits(&native->setup.record->settings.limits);
    return cgroup_limit(native->setup.cgroup, &allowed, err);
}

struct connecting {
    struct native *native;
    const struct launch *launch;
};

static int connect_init(void *opaque, int *sysctls, struct err *err)
{
    const struct connecting *connecting = opaque;
    struct native *native = connecting->native;
    if (launch_connect(connecting->launch, native->net_namespace, &native->init, err) < 0)
        return -1;
    return launch_borrow_sysctls(&native->init, sysctls, err);
}

/* Init waits only for what it cannot do without. We work while a user's id maps are written, and
 * make the network, which is slow, and the limits while it builds the root and then starts. */
static int launch_first(struct native *native, const struct launch *launch,
                        struct backend_network *network, struct err *err)
{
    bool unified = launch->cgroup->unified;
    AUTO(idmap_writing_done) struct idmap_writing maps = IDMAP_WRITING_NONE;
    if ((unified && make_cgroups(&native->setup, err) < 0) ||
        launch_clone(launch, &native->init, err) < 0 ||
        idmap_begin(&launch->store->map, native->init.pid, &maps, err) < 0)
        return -1;
    AUTO(cpu_affinity_end) struct cpu_affinity apart = cpu_affinity_separate(native->init.pid);
    if ((!unified && make_cgroups(&native->setup, err) < 0) ||
        root_make_dirs(launch->store, launch->plan, err) < 0 || idmap_finish(&maps, err) < 0 ||
        (native->user_namespace = open_namespace(native, "user", err)) < 0)
        return -1;
    const struct net_namespace_order order = {native->user_namespace, &native->net_namespace,
                                              connect_init, &(struct connecting){native, launch}};
    if (launch_release(&native->init, err) < 0 || net_namespace_create(&order, network, err) < 0 ||
        limit_cgroups(native, err) < 0)
        return -1;
    return cpu_affinity_end(&apart) < 0 ? err_errno(err, NULL, "cannot give init its processors")
                                        : 0;
}

static int launch_again(struct native *native, const struct launch *launch, struct err *err)
{
    /* A volatile overlay leaves a mark there which forbids mounting it again. */
    if (native_remove_tree(&native->backend, launch->plan->work, err) < 0 ||
        launch_clone(launch, &native->init, err) < 0 ||
        root_make_dirs(launch->store, launch->plan, err) < 0 ||
        launch_release(&native->init, err) < 0)
        return -1;
    return launch_connect(launch, native->net_namespace, &native->init, err);
}

int native_begin_boot(struct backend *backend, struct root_plan *plan,
                      struct backend_network *network, struct err *err)
{
    struct native *native = native_of(backend);
    strv_done(&native->owners);
    owners_find(&native->setup.store->map, native->setup.record, &native->owners);
    const struct launch launch = {
        .store = native->setup.store,
        .record = native->setup.record,
        .cgroup = native->setup.cgroup,
        .plan = plan,
        .owners = &native->owners,
        .program = native->setup.program,
        .open_files = native->setup.open_files,
        .user_namespace = native->user_namespace,
    };
    return native->user_namespace < 0 ? launch_first(native, &launch, network, err)
                                      : launch_again(native, &launch, err);
}

static int protect_root(void *unused, struct err *err)
{
    (void)unused;
    struct mount_attr change = {.attr_set = MOUNT_ATTR_RDONLY};
    if (mount_setattr(AT_FDCWD, "/", 0, &change, sizeof change) < 0)
        return err_errno(err, NULL, "cannot make the sandbox's root read-only");
    return 0;
}

int native_finish_boot(struct task *task, struct backend *backend, struct shares *shares,
                       struct err *err)
{
    struct native *native = native_of(backend);
    if (launch_finish(task, &native->init, err) < 0 || native_mount(backend, shares, err) < 0)
        return -1;
    backend->ended = native->init.pidfd;
    if (!native->setup.record->settings.hardening.read_only)
        return 0;
    return namespace_call(native->init.pidfd, CLONE_NEWUSER | CLONE_NEWNS, protect_root, NULL, err);
}

void native_halt(struct task *task, struct backend *backend, bool doomed)
{
    struct native *native = native_of(backend);
    if (doomed && native->init.pid > 0)
        native->doomed_mounts = open_namespace(native, "mnt", &(struct err){0});
    backend->ended = -1;
    launch_kill(task, &native->init);
}

const struct backend_operations backend_native = {
    .create = create,
    .limits = native_limits,
    .begin_boot = native_begin_boot,
    .finish_boot = native_finish_boot,
    .unmount = native_unmount,
    .mount = native_mount,
    .cover = native_cover,
    .view = &native_view,
    .halt = native_halt,
    .spawn = native_spawn,
    .update = native_update,
    .release = native_release,
    .signal = native_signal,
    .count = native_count,
    .measure = native_measure,
    .freeze = native_freeze,
    .thaw = native_thaw,
    .holds_memory = native_holds_memory,
    .next_listener = native_next_listener,
    .dial = native_dial,
    .dial_udp = native_dial_udp,
    .work = native_work,
    .remove_tree = native_remove_tree,
};
