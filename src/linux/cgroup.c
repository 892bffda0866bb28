/* One sandbox's cgroups.
 *
 * v1: cowfold-<id> in each controller's hierarchy. A command joins by writing 0 to `tasks`.
 * v2: cowfold-<id>/work has the limits and cowfold-<id>/init has none. Init clones commands
 * straight into the first, for which it must be able to write to their common parent. Neither way
 * takes the kernel's global migration lock, which can wait for many milliseconds. */
#include "cowfold/linux/cgroup.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "cowfold/base/clock.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/text.h"

#define CPU_PERIOD 100000 /* microseconds: the kernel's default */
#define REMOVE_PATIENCE 3000
#define LIMIT_HINT                                                                                 \
    "A limit cannot exceed that of the cgroup that cowfold runs in. See `cowfold doctor`."

void cgroup_plan(const struct cgroup_host *host, const char *id, const bool used[CONTROLLERS],
                 struct cgroup *cgroup, struct strv *roots)
{
    cgroup->unified = host->unified;
    for (enum controller controller = 0; controller < CONTROLLERS; controller++) {
        if (!used[controller] || !host->parents[controller])
            continue;
        AUTO_FREE char *root = string_format("%s/cowfold-%s", host->parents[controller], id);
        cgroup->paths[controller] = string_format("%s%s", root, host->unified ? "/work" : "");
        if (!strv_contains(roots, root))
            strv_add(roots, root);
    }
}

static int make_dir(int parent, const char *path, struct err *err)
{
    /* On v1, two controllers may share a hierarchy. */
    int dir = mkdirat(parent, path, 0755) < 0 && errno != EEXIST
                  ? -1
                  : openat(parent, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return dir < 0 ? err_errno(err, "Run `cowfold doctor`.", "cannot make the cgroup '%s'", path)
                   : dir;
}

static int set(int dir, const char *name, int64_t value, struct err *err)
{
    AUTO_FREE char *text = string_format("%" PRId64, value);
    if (fd_write_attribute(dir, name, text) < 0)
        return err_errno(err, LIMIT_HINT, "cannot set the cgroup's %s to %s", name, text);
    return 0;
}

static int limit_swap(bool unified, int dir, int64_t bytes, struct err *err)
{
    struct sysinfo system;
    int swap = unified ? set(dir, "memory.swap.max", 0, err)
                       : set(dir, "memory.memsw.limit_in_bytes", bytes, err);
    return swap < 0 && (err->number != ENOENT || sysinfo(&system) < 0 || system.totalswap > 0) ? -1
                                                                                               : 0;
}

static int limit_memory(bool unified, int dir, int64_t bytes, struct err *err)
{
    const char *name = unified ? "memory.max" : "memory.limit_in_bytes";
    if (set(dir, name, bytes, err) == 0)
        return limit_swap(unified, dir, bytes, err);
    /* v1 refuses a limit above that on memory and swap together, which must then rise first. */
    if (unified || err->number != EINVAL || limit_swap(unified, dir, bytes, err) < 0)
        return -1;
    return set(dir, name, bytes, err);
}

static int watch_oom(struct cgroup *cgroup, int dir, struct err *err)
{
    cgroup->oom_events =
        openat(dir, cgroup->unified ? "memory.events" : "memory.oom_control", O_RDONLY | O_CLOEXEC);
    char state[32] = "";
    if (cgroup->oom_events < 0 || pread(cgroup->oom_events, state, sizeof state - 1, 0) < 0)
        return err_errno(err, NULL, "cannot watch the cgroup for OOM kills");
    /* On v1 a child inherits a disabled OOM killer, under which a hog would hang and not die. */
    return text_after(state, "oom_kill_disable 1") ? set(dir, "memory.oom_control", 0, err) : 0;
}

static int limit_cpu(bool unified, int dir, const struct cgroup_limits *limits, struct err *err)
{
    int64_t quota = (int64_t)(limits->cpus * CPU_PERIOD + 0.5);
    /* v1 refuses a quota above an ancestor's, which then holds the sandbox to less anyway. */
    if (quota && set(dir, unified ? "cpu.max" : "cpu.cfs_quota_us", quota, err) < 0 &&
        (unified || err->number != EINVAL || set(dir, "cpu.cfs_quota_us", -1, err) < 0))
        return -1;
    if (!limits->cpu_shares)
        return 0;
    /* A weight counts only among siblings, and other sandboxes are siblings of our parent. */
    return unified ? set(dir, "../cpu.weight", cgroup_cpu_weight(limits->cpu_shares), err)
                   : set(dir, "cpu.shares", limits->cpu_shares, err);
}

static int limit(bool unified, enum controller controller, int dir,
                 const struct cgroup_limits *limits, struct err *err)
{
    if (controller == CONTROLLER_MEMORY)
        return limit_memory(unified, dir, limits->memory, err);
    if (controller == CONTROLLER_CPU)
        return limit_cpu(unified, dir, limits, err);
    return set(dir, "pids.max", limits->pids, err);
}

static int create_v1(struct cgroup *cgroup, struct err *err)
{
    for (enum controller controller = 0; controller < CONTROLLERS; controller++) {
        if (!cgroup->paths[controller])
            continue;
        AUTO_CLOSE int dir = make_dir(AT_FDCWD, cgroup->paths[controller], err);
        if (dir < 0)
            return -1;
        int tasks = openat(dir, "tasks", O_WRONLY | O_CLOEXEC);
        if (tasks < 0)
            return err_errno(err, NULL, "cannot open the cgroup '%s'", cgroup->paths[controller]);
        cgroup->joins[cgroup->join_count++] = tasks;
    }
    return 0;
}

static int create_v2(struct cgroup *cgroup, uint32_t owner, struct err *err)
{
    AUTO_FREE char *path = NULL;
    AUTO_BUF struct buf enable = {0};
    for (enum controller controller = 0; controller < CONTROLLERS; controller++)
        if (cgroup->paths[controller]) {
            string_set(&path, cgroup->paths[controller]);
            buf_format(&enable, "+%s ", cgroup_controller_name(controller));
        }
    if (!path)
        return 0;
    *strrchr(path, '/') = '\0';
    AUTO_CLOSE int root = make_dir(AT_FDCWD, path, err);
    if (root < 0)
        return -1;
    if (fd_write_attribute(root, "cgroup.subtree_control", enable.data) < 0)
        return err_errno(err, "Run `cowfold doctor`.", "cannot enable controllers in '%s'", path);
    AUTO_CLOSE int work = make_dir(root, "work", err);
    if (work < 0 || (cgroup->init_dir = make_dir(root, "init", err)) < 0)
        return -1;
    if (owner != geteuid() && (fchownat(root, "cgroup.procs", owner, (gid_t)-1, 0) < 0 ||
                               fchownat(work, "cgroup.procs", owner, (gid_t)-1, 0) < 0))
        return err_errno(err, NULL, "cannot hand the cgroup '%s' to init", path);
    cgroup->joins[cgroup->join_count++] = fd_take(&work);
    return 0;
}

int cgroup_create(struct cgroup *cgroup, uint32_t owner, struct err *err)
{
    return cgroup->unified ? create_v2(cgroup, owner, err) : create_v1(cgroup, err);
}

static int open_dir(const char *path, struct err *err)
{
    int dir = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return dir < 0 ? err_errno(err, NULL, "cannot open the cgroup '%s'", path) : dir;
}

int cgroup_limit(struct cgroup *cgroup, const struct cgroup_limits *limits, struct err *err)
{
    for (enum controller controller = 0; controller < CONTROLLERS; controller++) {
        if (!cgroup->paths[controller])
            continue;
        AUTO_CLOSE int dir = open_dir(cgroup->paths[controller], err);
        if (dir < 0 || limit(cgroup->unified, controller, dir, limits, err) < 0 ||
            (controller == CONTROLLER_MEMORY && watch_oom(cgroup, dir, err) < 0))
            return -1;
    }
    return 0;
}

void cgroup_done(struct cgroup *cgroup)
{
    for (enum controller controller = 0; controller < CONTROLLERS; controller++)
        free(cgroup->paths[controller]);
    for (size_t i = 0; i < cgroup->join_count; i++)
        fd_close(&cgroup->joins[i]);
    fd_close(&cgroup->init_dir);
    fd_close(&cgroup->oom_events);
    *cgroup = CGROUP_NONE;
}

static bool remove_dir(const char *root, const char *suffix)
{
    AUTO_FREE char *path = string_format("%s%s", root, suffix);
    return rmdir(path) == 0 || errno == ENOENT;
}

int cgroup_remove(const struct strv *roots, struct err *err)
{
    int64_t deadline = clock_deadline(REMOVE_PATIENCE);
    STRV_FOREACH (root, roots)
        while (!remove_dir(root, "/work") || !remove_dir(root, "/init") || !remove_dir(root, "")) {
            if (errno != EBUSY || clock_now() > deadline)
                return err_errno(err, "The next cowfold command tries again.",
                                 "cannot remove the cgroup '%s'", root);
            usleep(1000);
        }
    return 0;
}

/* The number after `key` at the start of a line, or -1. */
static int64_t find_number(const char *text, const char *key)
{
    for (const char *line = text; line; line = strchr(line, '\n'), line += line != NULL)
        if (text_after(line, key))
            return strtoll(line + strlen(key), NULL, 10);
    return -1;
}

int64_t cgroup_oom_kills(const struct cgroup *cgroup)
{
    char text[256] = "";
    if (cgroup->oom_events < 0 || pread(cgroup->oom_events, text, sizeof text - 1, 0) < 0)
        return -1;
    return find_number(text, "oom_kill ");
}

static int64_t read_number(const char *dir, const char *name, const char *key)
{
    char text[4096];
    AUTO_FREE char *path = dir ? string_format("%s/%s", dir, name) : NULL;
    return path && fd_read_attribute(AT_FDCWD, path, text, sizeof text) > 0 ? find_number(text, key)
                                                                            : -1;
}

void cgroup_read_usage(const struct cgroup *cgroup, struct cgroup_usage *usage)
{
    const char *memory = cgroup->paths[CONTROLLER_MEMORY];
    bool v2 = cgroup->unified;
    usage->memory = read_number(memory, v2 ? "memory.current" : "memory.usage_in_bytes", "");
    usage->memory_peak = read_number(memory, v2 ? "memory.peak" : "memory.max_usage_in_bytes", "");
    usage->throttled = read_number(cgroup->paths[CONTROLLER_CPU], "cpu.stat", "nr_throttled ");
    usage->forks_refused = read_number(cgroup->paths[CONTROLLER_PIDS], "pids.events", "max ");
}

static bool is_given(const struct cgroup_limits *limits, enum controller controller)
{
    return controller == CONTROLLER_MEMORY ? limits->memory > 0
           : controller == CONTROLLER_CPU  ? limits->cpus > 0
                                           : limits->pids > 0;
}

int cgroup_check_change(const struct cgroup *cgroup, const struct cgroup_limits *limits,
                        struct err *err)
{
    struct cgroup_usage usage;
    for (enum controller controller = 0; controller < CONTROLLERS; controller++)
        if (is_given(limits, controller) && !cgroup->paths[controller])
            return err_set(err, ERR_SYSTEM,
                           "A named sandbox takes a new limit while it is stopped: see `cowfold "
                           "stop`. `cowfold doctor` says which limits this host can enforce.",
                           "cannot enforce the %s limit: the sandbox started with no cgroup for it",
                           cgroup_controller_name(controller));
    int64_t tasks = read_number(cgroup->paths[CONTROLLER_PIDS], "pids.current", "");
    if (limits->pids && limits->pids < tasks)
        return err_set(
            err, ERR_ARGUMENT, "Give a higher limit, or stop some of them first.",
            "the sandbox has %" PRId64 " processes and threads, which is over that limit", tasks);
    /* Cached files give way. To get below the rest, v2 would kill processes. */
    const char *memory = cgroup->paths[CONTROLLER_MEMORY];
    cgroup_read_usage(cgroup, &usage);
    int64_t held = usage.memory - read_number(memory, "memory.stat", "active_file ") -
                   read_number(memory, "memory.stat", "inactive_file ");
    if (!limits->memory || limits->memory >= held)
        return 0;
    AUTO_FREE char *size = text_size(held);
    return err_set(err, ERR_ARGUMENT, "Give a higher limit, or stop some of its processes first.",
                   "the sandbox uses %s of memory, which is over that limit", size);
}

int cgroup_change(const struct cgroup *cgroup, const struct cgroup_limits *limits, struct err *err)
{
    for (enum controller controller = 0; controller < CONTROLLERS; controller++) {
        if (!is_given(limits, controller))
            continue;
        AUTO_CLOSE int dir = open_dir(cgroup->paths[controller], err);
        if (dir < 0)
            return -1;
        if (limit(cgroup->unified, controller, dir, limits, err) < 0)
            return err->number == EBUSY ? err_hint(err, "The sandbox uses more than that.") : -1;
    }
    return 0;
}
