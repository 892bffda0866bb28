#include "cowfold/backend/root.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "cowfold/base/path.h"
#include "cowfold/base/text.h"

#define INERT (MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC)
#define SEALED (INERT | MOUNT_ATTR_RDONLY)

static const char *const masked[] = {
    "proc/acpi",       "proc/asound",        "proc/interrupts",  "proc/kcore",
    "proc/keys",       "proc/latency_stats", "proc/sched_debug", "proc/scsi",
    "proc/timer_list", "proc/timer_stats",
};

static const char *const write_protected[] = {
    "proc/bus", "proc/fs", "proc/irq", "proc/sys", "proc/sysrq-trigger",
};

static void plan_dev(struct mount_list *root)
{
    static const char *const small[] = {"mode", "755", "size", "1m", "nr_inodes", "1k", NULL};
    static const char *const shared[] = {"mode", "1777", "size", "64m", "nr_inodes", "16k", NULL};
    static const char *const terminals[] = {"ptmxmode", "0666", "mode", "0620", "max", "256", NULL};
    static const char *const devices[] = {"/dev/null",   "/dev/zero",    "/dev/full",
                                          "/dev/random", "/dev/urandom", "/dev/tty"};
    mounts_filesystem(root, "dev", "tmpfs", MOUNT_ATTR_NOSUID, small);
    /* A user namespace cannot make device nodes, so these are the host's. */
    for (size_t i = 0; i < COUNT(devices); i++) {
        mounts_file(root, devices[i] + 1, "");
        mounts_host(root, devices[i] + 1, devices[i], 0);
    }
    mounts_dir(root, "dev/pts", 0755);
    mounts_filesystem(root, "dev/pts", "devpts", MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC, terminals);
    mounts_dir(root, "dev/shm", 0755);
    mounts_filesystem(root, "dev/shm", "tmpfs", INERT, shared);
    mounts_dir(root, "dev/mqueue", 0755);
    mounts_filesystem(root, "dev/mqueue", "mqueue", INERT, NULL);
    mounts_link(root, "dev/ptmx", "pts/ptmx");
    mounts_link(root, "dev/fd", "/proc/self/fd");
    mounts_link(root, "dev/stdin", "/proc/self/fd/0");
    mounts_link(root, "dev/stdout", "/proc/self/fd/1");
    mounts_link(root, "dev/stderr", "/proc/self/fd/2");
}

static void show_legacy_cgroup(struct mount_list *root, const char *name, const char *path,
                               bool covered)
{
    AUTO_FREE char *target = string_format("sys/fs/cgroup/%s", name);
    mounts_dir(root, target, 0755);
    mounts_host(root, target, path, SEALED);
    if (covered)
        mounts_mask(root, target);
}

/* On v1 the JVM ignores every limit unless mountinfo lists all of these. Those in which the sandbox
 * has no cgroup are the caller's, and tell of other processes, so they are listed but covered. */
static void plan_cgroups_for_jvm(struct mount_list *root, const struct cgroup *cgroup)
{
    const char *const lacking[] = {cgroup->paths[CONTROLLER_MEMORY] ? NULL : "memory",
                                   cgroup->paths[CONTROLLER_CPU] ? NULL : "cpu", "cpuacct",
                                   "cpuset"};
    if (lacking[0] && lacking[1])
        return;
    for (size_t i = 0; i < COUNT(lacking); i++) {
        AUTO_FREE char *path = lacking[i] ? cgroup_host_own_legacy(lacking[i]) : NULL;
        if (path)
            show_legacy_cgroup(root, lacking[i], path, true);
    }
}

/* Runtimes such as Node and the JVM size their heaps and pools by what they read here. */
static void plan_cgroups(struct mount_list *root, const struct cgroup *cgroup)
{
    static const char *const tiny[] = {"mode", "755", "size", "4k", "nr_inodes", "8", NULL};
    bool any = false;
    for (enum controller controller = 0; controller < CONTROLLERS; controller++) {
        const char *path = cgroup->paths[controller];
        if (!path)
            continue;
        if (cgroup->unified) {
            mounts_host(root, "sys/fs/cgroup", path, SEALED);
            return;
        }
        if (!any)
            mounts_filesystem(root, "sys/fs/cgroup", "tmpfs", INERT, tiny);
        any = true;
        show_legacy_cgroup(root, cgroup_controller_name(controller), path, false);
    }
    plan_cgroups_for_jvm(root, cgroup);
}

/* A user namespace may mount proc or sysfs only with the access time flags of the host's mount. */
static unsigned access_times_of(const char *path)
{
    struct statvfs host;
    if (statvfs(path, &host) < 0)
        return 0;
    return (host.f_flag & ST_NODIRATIME ? MOUNT_ATTR_NODIRATIME : 0U) |
           (host.f_flag & ST_NOATIME    ? MOUNT_ATTR_NOATIME
            : host.f_flag & ST_RELATIME ? MOUNT_ATTR_RELATIME
                                        : MOUNT_ATTR_STRICTATIME);
}

static void plan_proc(struct mount_list *root)
{
    mounts_filesystem(root, "proc", "proc", INERT | access_times_of("/proc"), NULL);
    for (size_t i = 0; i < COUNT(write_protected); i++)
        mounts_rebind(root, write_protected[i], SEALED);
    for (size_t i = 0; i < COUNT(masked); i++)
        mounts_mask(root, masked[i]);
}

static void plan_sys(struct mount_list *root, const struct cgroup *cgroup)
{
    mounts_filesystem(root, "sys", "sysfs", SEALED | access_times_of("/sys"), NULL);
    plan_cgroups(root, cgroup);
    mounts_mask(root, "sys/devices/virtual/powercap");
    mounts_mask(root, "sys/firmware");
}

/* Its directories replace whatever else an image has under these names, links included. */
static void plan_scaffold(const struct store *store, const struct record *record,
                          struct mount_list *scaffold)
{
    AUTO_FREE char *hostname = string_format("%.*s\n", ROOT_HOSTNAME_LENGTH, record->id);
    mounts_dir(scaffold, "proc", 0555);
    mounts_dir(scaffold, "sys", 0555);
    mounts_dir(scaffold, "dev", 0755);
    mounts_dir(scaffold, "etc", 0755);
    mounts_file(scaffold, "etc/hostname", hostname);
    mounts_link(scaffold, "etc/mtab", "../proc/self/mounts");
    /* Who that user is, is known only inside. */
    mounts_dir(scaffold, WORKSPACE + 1, *root_default_user(record) ? 0777 : 0755);
    if (idmap_is_single(&store->map))
        mounts_file(scaffold, "etc/cowfold-apt.conf", "APT::Sandbox::User \"root\";\n");
}

const char *root_default_user(const struct record *record)
{
    if (record->settings.process.user)
        return record->settings.process.user;
    /* A project's files belong to the sandbox's root, and nobody else could work on them. */
    return record->image.user && !record->settings.mounts.project ? record->image.user : "";
}

int root_plan(const struct store *store, const struct record *record, const struct cgroup *cgroup,
              struct root_plan *plan, struct err *err)
{
    strv_add_all(&plan->layers, &record->image.layers);
    STRV_FOREACH (generation, &record->sealed)
        strv_format(&plan->sealed, "%s/upper", generation);
    plan->upper = record_path(record->id, "state/upper");
    plan->work = record_path(record->id, "work");
    plan->stage = record_path(record->id, NULL);
    plan->durable = record->persistent;
    plan_scaffold(store, record, &plan->scaffold);
    plan_dev(&plan->root);
    plan_proc(&plan->root);
    plan_sys(&plan->sys, cgroup);
    mounts_dir(&plan->root, "tmp", 01777);
    if (record->settings.hardening.read_only) {
        mounts_rebind(&plan->root, "tmp", 0);
        mounts_rebind(&plan->root, WORKSPACE + 1, 0);
    }
    if (text_equal(record->image.id, IMAGE_HOST) && root_host_plan(store, plan, err) < 0)
        return -1;
    return root_alias_project(store, record, plan, err);
}

static int make_owned_dir(const struct store *store, const char *path, struct err *err)
{
    struct stat status = {0};
    /* One that is still the host's root's was left half made. Any other owner is the sandbox's. */
    if ((mkdirat(store->fd, path, 0755) < 0 &&
         (errno != EEXIST || fstatat(store->fd, path, &status, AT_SYMLINK_NOFOLLOW) < 0)) ||
        (status.st_uid == 0 && idmap_give(&store->map, store->fd, path) < 0))
        return err_errno(err, NULL, "cannot make '%s' in the store", path);
    return 0;
}

int root_make_dirs(const struct store *store, const struct root_plan *plan, struct err *err)
{
    AUTO_FREE char *state = path_parent(plan->upper);
    if (mkdirat(store->fd, state, 0755) < 0 && errno != EEXIST)
        return err_errno(err, NULL, "cannot make '%s' in the store", state);
    return make_owned_dir(store, plan->upper, err) < 0 ? -1
                                                       : make_owned_dir(store, plan->work, err);
}
