#include "cowfold/backend/root.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "cowfold/base/array.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "cowfold/layer/overlay.h"
#include "host_etc.h"

#define INERT (MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC)
#define SEALED (INERT | MOUNT_ATTR_RDONLY)
#define SHARED_MEMORY_USUAL (64 * MIB)
#define APT_SETTINGS "etc/apt/apt.conf.d"

static const char *const masked[] = {
    "proc/acpi",       "proc/asound",        "proc/interrupts",  "proc/kcore",
    "proc/keys",       "proc/latency_stats", "proc/sched_debug", "proc/scsi",
    "proc/timer_list", "proc/timer_stats",
};

static const char *const write_protected[] = {
    "proc/bus", "proc/fs", "proc/irq", "proc/sys", "proc/sysrq-trigger",
};

static void mount_tmpfs(struct mount_list *root, const struct tmpfs_spec *spec)
{
    mounts_filesystem(root, spec->target + 1, "tmpfs",
                      MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV |
                          (spec->executable ? 0U : MOUNT_ATTR_NOEXEC) |
                          (spec->read_only ? MOUNT_ATTR_RDONLY : 0U),
                      (const char *const *)spec->options.items);
}

/* The way may lead through the image's links, as /var/run does. */
static void plan_tmpfs(struct mount_list *root, const struct tmpfs_spec *spec)
{
    size_t first = root->count;
    mounts_parents(root, spec->target);
    mounts_dir(root, spec->target + 1, 0755);
    mount_tmpfs(root, spec);
    for (size_t i = first; i < root->count; i++)
        root->steps[i].follows = true;
}

static int by_destination(const void *left, const void *right)
{
    return path_compare(((const struct tmpfs_spec *)left)->target,
                        ((const struct tmpfs_spec *)right)->target);
}

/* Outer ones first. One for /dev/shm is not mounted here, but changes *shared. */
static int plan_each_tmpfs(struct mount_list *root, const struct strv *texts,
                           struct tmpfs_spec *shared, struct err *err)
{
    AUTO_FREE struct tmpfs_spec *specs = memory_new((texts->count + 1) * sizeof *specs);
    int result = 0;
    for (size_t i = 0; i < texts->count && result == 0; i++)
        result = tmpfs_spec_parse(texts->items[i], &specs[i], err);
    if (result == 0)
        array_sort(specs, texts->count, sizeof *specs, by_destination);
    for (struct tmpfs_spec *spec = specs; spec < specs + texts->count; spec++) {
        if (text_equal(spec->target, shared->target)) {
            strv_add_all(&shared->options, &spec->options);
            shared->executable = spec->executable;
            shared->read_only = spec->read_only;
        } else if (result == 0) {
            plan_tmpfs(root, spec);
        }
        tmpfs_spec_done(spec);
    }
    return result;
}

static void plan_dev(struct mount_list *root, const struct tmpfs_spec *shared)
{
    static const char *const small[] = {"mode", "755", "size", "1m", "nr_inodes", "1k", NULL};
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
    mount_tmpfs(root, shared);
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
static int plan_cgroups_for_jvm(struct mount_list *root, const struct cgroup *cgroup,
                                struct err *err)
{
    const char *const lacking[] = {cgroup->paths[CONTROLLER_MEMORY] ? NULL : "memory",
                                   cgroup->paths[CONTROLLER_CPU] ? NULL : "cpu", "cpuacct",
                                   "cpuset"};
    if (lacking[0] && lacking[1])
        return 0;
    for (size_t i = 0; i < COUNT(lacking); i++) {
        AUTO_FREE char *path = NULL;
        int found = lacking[i] ? cgroup_host_own_legacy(lacking[i], &path, err) : 0;
        if (found < 0)
            return -1;
        if (found)
            show_legacy_cgroup(root, lacking[i], path, true);
    }
    return 0;
}

/* Runtimes such as Node and the JVM size their heaps and pools by what they read here. */
static int plan_cgroups(struct mount_list *root, const struct cgroup *cgroup, struct err *err)
{
    static const char *const tiny[] = {"mode", "755", "size", "4k", "nr_inodes", "8", NULL};
    bool any = false;
    for (enum controller controller = 0; controller < CONTROLLERS; controller++) {
        const char *path = cgroup->paths[controller];
        if (!path)
            continue;
        if (cgroup->unified) {
            mounts_host(root, "sys/fs/cgroup", path, SEALED);
            return 0;
        }
        if (!any)
            mounts_filesystem(root, "sys/fs/cgroup", "tmpfs", INERT, tiny);
        any = true;
        show_legacy_cgroup(root, cgroup_controller_name(controller), path, false);
    }
    return plan_cgroups_for_jvm(root, cgroup, err);
}

unsigned root_access_times(const char *path)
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
    mounts_filesystem(root, "proc", "proc", INERT | root_access_times("/proc"), NULL);
    for (size_t i = 0; i < COUNT(write_protected); i++)
        mounts_rebind(root, write_protected[i], SEALED);
    for (size_t i = 0; i < COUNT(masked); i++)
        mounts_mask(root, masked[i]);
}

static int plan_sys(struct mount_list *root, const struct cgroup *cgroup, struct err *err)
{
    mounts_filesystem(root, "sys", "sysfs", SEALED | root_access_times("/sys"), NULL);
    if (plan_cgroups(root, cgroup, err) < 0)
        return -1;
    mounts_mask(root, "sys/devices/virtual/powercap");
    mounts_mask(root, "sys/firmware");
    return 0;
}

/* Each --tmpfs comes first, so that wherever an image's links lead it, it covers none of ours. */
static int plan_filesystems(struct mount_list *root, const struct system_settings *settings,
                            struct err *err)
{
    AUTO_TMPFS_SPEC struct tmpfs_spec shared = {.target = string_copy(TMPFS_SHARED_MEMORY)};
    STRV_ADD(&shared.options, "nr_inodes", "16k", "size");
    strv_format(&shared.options, "%" PRId64,
                settings->shm_size ? settings->shm_size : SHARED_MEMORY_USUAL);
    if (plan_each_tmpfs(root, &settings->tmpfs, &shared, err) < 0)
        return -1;
    plan_dev(root, &shared);
    plan_proc(root);
    return 0;
}

static bool is_opaque(const struct store *store, const char *layer, const char *directory)
{
    AUTO_FREE char *path = path_join(layer, directory);
    AUTO_CLOSE int dir = fd_open_beneath(store->fd, path, O_DIRECTORY, 0);
    return dir >= 0 && overlay_is_opaque(dir) > 0;
}

/* From the top, since a layer may have removed it. */
static int has_apt(const struct store *store, const struct record *record, struct err *err)
{
    for (size_t i = record->image.layers.count; i-- > 0;) {
        const char *layer = record->image.layers.items[i];
        AUTO_FREE char *path = path_join(layer, APT_SETTINGS);
        AUTO_CLOSE int dir = fd_open_beneath(store->fd, path, O_PATH | O_DIRECTORY, 0);
        if (dir >= 0)
            return 1;
        if (err_is_host_failure(errno))
            return err_errno(err, NULL, "cannot examine '%s' in the store", path);
        if (errno == ENOTDIR || is_opaque(store, layer, "etc") ||
            is_opaque(store, layer, "etc/apt"))
            return 0;
    }
    return text_equal(record->image.id, IMAGE_HOST)
               ? file_is_accessible(AT_FDCWD, "/" APT_SETTINGS, F_OK, err)
               : 0;
}

void root_add_apt_setting(struct mount_list *scaffold, const char *name, const char *text)
{
    AUTO_FREE char *path = string_format(APT_SETTINGS "/00cowfold-%s", name);
    for (size_t i = 0; i < scaffold->count; i++)
        if (text_equal(scaffold->steps[i].target, APT_SETTINGS))
            mounts_file(scaffold, path, text);
}

struct root_hostname root_hostname(const struct record *record)
{
    struct root_hostname name;
    const char *chosen = record->settings.system.hostname;
    snprintf(name.text, sizeof name.text, chosen ? "%s" : "%.8s", chosen ? chosen : record->id);
    return name;
}

char *root_hosts(const struct record *record, const char *own_address)
{
    AUTO_BUF struct buf lines = {0};
    buf_add_string(&lines, "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost\n");
    /* root_plan has checked them. */
    system_settings_hosts(&record->settings.system, &lines, &(struct err){0});
    buf_format(&lines, "%s\t%s\n", own_address, root_hostname(record).text);
    return buf_take(&lines);
}

/* Its directories replace whatever else an image has under these names, links included. */
static int plan_scaffold(const struct store *store, const struct record *record,
                         struct mount_list *scaffold, struct err *err)
{
    int apt = has_apt(store, record, err);
    if (apt < 0)
        return -1;
    AUTO_FREE char *hostname = string_format("%s\n", root_hostname(record).text);
    mounts_dir(scaffold, "proc", 0555);
    mounts_dir(scaffold, "sys", 0555);
    mounts_dir(scaffold, "dev", 0755);
    mounts_dir(scaffold, "etc", 0755);
    mounts_file(scaffold, "etc/hostname", hostname);
    if (!record->step_output) {
        mounts_link(scaffold, "etc/mtab", "../proc/self/mounts");
        /* Who that user is, is known only inside. */
        mounts_dir(scaffold, &WORKSPACE[1], *root_default_user(record) ? 0777 : 0755);
    }
    if (apt)
        mounts_parents(scaffold, "/" APT_SETTINGS "/");
    /* apt cannot switch to its own user where there is only one id. */
    if (idmap_is_single(&store->map))
        root_add_apt_setting(scaffold, "user", "APT::Sandbox::User \"root\";\n");
    return 0;
}

static uint32_t id_inside(const struct id_ranges *ranges, uint32_t outside)
{
    for (size_t i = 0; i < ranges->count; i++)
        if (outside - ranges->items[i].outside < ranges->items[i].count)
            return ranges->items[i].inside + outside - ranges->items[i].outside;
    return 0;
}

/* overlayfs takes a directory's owner and mode from the highest layer, and copies those up. */
static void imitate_directories(const struct store *store, struct root_plan *plan)
{
    for (size_t i = 0; i < plan->scaffold.count; i++) {
        struct mount_step *step = &plan->scaffold.steps[i];
        struct stat status = {0};
        for (size_t layer = plan->layers.count; step->kind == MOUNT_DIR && layer-- > 0;) {
            AUTO_FREE char *path = path_join(plan->layers.items[layer], step->target);
            if (path_status(store->fd, path, &status) == 0)
                break;
        }
        if (!S_ISDIR(status.st_mode))
            continue;
        step->mode = status.st_mode & 07777;
        step->uid = id_inside(&store->map.uids, status.st_uid);
        step->gid = id_inside(&store->map.gids, status.st_gid);
    }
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
    if (system_settings_check(&record->settings.system, &record->settings.mounts, err) < 0)
        return -1;
    strv_add_all(&plan->layers, &record->image.layers);
    STRV_FOREACH (generation, &record->sealed)
        strv_format(&plan->sealed, "%s/upper", generation);
    plan->upper = record_path(record->id, "state/upper");
    plan->work = record_path(record->id, "work");
    plan->stage = record_path(record->id, NULL);
    plan->durable = record->persistent;
    if (!record->step_output)
        mounts_dir(&plan->root, "tmp", 01777);
    if (plan_scaffold(store, record, &plan->scaffold, err) < 0 ||
        (text_equal(record->image.id, IMAGE_HOST) && root_host_plan(store, plan, err) < 0) ||
        plan_filesystems(&plan->root, &record->settings.system, err) < 0 ||
        plan_sys(&plan->sys, cgroup, err) < 0)
        return -1;
    if (record->step_output)
        imitate_directories(store, plan);
    if (record->settings.hardening.read_only) {
        mounts_rebind(&plan->root, "tmp", 0);
        mounts_rebind(&plan->root, &WORKSPACE[1], 0);
    }
    root_alias_toolchains(record, plan);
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
    if (plan->host && host_etc_attach(store, plan->stage, err) < 0)
        return -1;
    if (mkdirat(store->fd, state, 0755) < 0 && errno != EEXIST)
        return err_errno(err, NULL, "cannot make '%s' in the store", state);
    return make_owned_dir(store, plan->upper, err) < 0 ? -1
                                                       : make_owned_dir(store, plan->work, err);
}
