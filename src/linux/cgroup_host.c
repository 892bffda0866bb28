/* Finding where this process may make cgroups. */
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/sysinfo.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "cowfold/base/clock.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/text.h"
#include "cowfold/linux/cgroup.h"
#include "scope.h"
#include "systemd.h"

#define SCOPE_PATIENCE 10000

#define DELEGATE_HINT                                                                              \
    "Start cowfold alone in a cgroup that it may write to, such as under `systemd-run --user "     \
    "--scope -p Delegate=yes`."

const char *cgroup_controller_name(enum controller controller)
{
    static const char *const names[] = {"memory", "cpu", "pids"};
    return names[controller];
}

int64_t cgroup_cpu_weight(int64_t shares)
{
    /* 1024 shares and a weight of 100 are each their version's default. */
    int64_t weight = shares ? shares * 100 / 1024 : 100;
    return weight < 1 ? 1 : weight > 10000 ? 10000 : weight;
}

static bool has_word(const char *text, const char *word)
{
    AUTO_STRV struct strv words = {0};
    strv_split(&words, text, ", \n");
    return strv_contains(&words, word);
}

static int read_memberships(struct strv *lines, struct err *err)
{
    AUTO_BUF struct buf text = {0};
    if (file_read(AT_FDCWD, "/proc/self/cgroup", MIB, &text, err) < 0)
        return err->number == ENOENT ? 0 : -1;
    strv_split(lines, buf_text(&text), "\n");
    return 0;
}

/* The directory of our cgroup in a v1 controller's hierarchy or, for NULL, in the v2 one. */
static char *find_cgroup(const struct strv *memberships, const char *controller)
{
    STRV_FOREACH (line, memberships) {
        AUTO_FREE char *copy = string_copy(line);
        char *path = copy;
        strsep(&path, ":");
        const char *controllers = strsep(&path, ":");
        if (path && !text_after(path, "/..") &&
            (controller ? has_word(controllers, controller) : !*controllers))
            return string_format(CGROUP_MOUNT "%s%s%s", controller ? "/" : "",
                                 controller ? controller : "", path[1] ? path : "");
    }
    return NULL;
}

static int own_cgroup(const char *controller, char **path, struct err *err)
{
    AUTO_STRV struct strv memberships = {0};
    if (read_memberships(&memberships, err) < 0)
        return -1;
    *path = find_cgroup(&memberships, controller);
    return 0;
}

int cgroup_host_own_legacy(const char *controller, char **path, struct err *err)
{
    if (own_cgroup(controller, path, err) < 0)
        return -1;
    return *path ? file_is_accessible(AT_FDCWD, *path, X_OK, err) : 0;
}

static bool is_writable_cgroup(const char *path)
{
    struct statfs filesystem;
    return path && access(path, W_OK) == 0 && statfs(path, &filesystem) == 0 &&
           (filesystem.f_type == CGROUP_SUPER_MAGIC || filesystem.f_type == CGROUP2_SUPER_MAGIC);
}

static bool has_file(const char *dir, const char *name)
{
    AUTO_FREE char *path = string_format("%s/%s", dir, name);
    return access(path, F_OK) == 0;
}

static void prepare_v1(struct cgroup_host *host)
{
    static const char *const needed[] = {"memory.limit_in_bytes", "cpu.cfs_quota_us", "tasks"};
    AUTO_STRV struct strv memberships = {0};
    if (read_memberships(&memberships, &host->obstacle) < 0)
        return;
    for (enum controller controller = 0; controller < CONTROLLERS; controller++) {
        AUTO_FREE char *own = find_cgroup(&memberships, cgroup_controller_name(controller));
        if (!host->parents[controller] && is_writable_cgroup(own) &&
            has_file(own, needed[controller]))
            host->parents[controller] = TAKE(own);
    }
    err_set(&host->obstacle, ERR_SYSTEM,
            "Run as root, have root give you cgroups of your own, or boot with cgroup v2 "
            "(systemd.unified_cgroup_hierarchy=1).",
            "this user has no cgroup v1 directory that it can write to");
}

/* systemd takes back the controllers of a cgroup that it has not delegated whenever it reloads,
 * and the limits beneath go with them. */
static bool is_delegated(const char *path)
{
    AUTO_FREE char *unit = string_copy(path);
    while (!text_ends_with(unit, ".scope") && !text_ends_with(unit, ".service")) {
        if (text_ends_with(unit, ".slice") || text_equal(unit, CGROUP_MOUNT))
            return false;
        *strrchr(unit, '/') = '\0';
    }
    /* A user's manager is delegated too, but what lies beneath is that manager's. */
    if (text_after(strrchr(unit, '/'), "/user@"))
        return false;
    /* Before version 251 there is no mark that a user can read. The system's manager shows it by
     * handing the directory over; beneath a user's manager, all directories are theirs. */
    struct stat status;
    return getxattr(unit, "user.delegate", NULL, 0) > 0 ||
           getxattr(unit, "trusted.delegate", NULL, 0) > 0 ||
           (!strstr(unit, "/user@") && stat(unit, &status) == 0 && status.st_uid != 0);
}

/* A cgroup that holds processes cannot enable controllers, so we step into a leaf. */
static int vacate(const char *path, int dir, struct err *err)
{
    char members[64];
    AUTO_FREE char *only_us = string_format("%d\n", getpid());
    /* Only the true root, which has no type, is exempt from that rule. */
    if (!has_file(path, "cgroup.type"))
        return 0;
    if (fd_read_attribute(dir, "cgroup.procs", members, sizeof members) == 0)
        return 0;
    if (!text_equal(members, only_us))
        return err_set(err, ERR_SYSTEM, DELEGATE_HINT, "other processes share the cgroup '%s'",
                       path);
    if ((mkdirat(dir, CGROUP_LEAF, 0755) < 0 && errno != EEXIST) ||
        fd_write_attribute(dir, CGROUP_LEAF "/cgroup.procs", "0") < 0)
        return err_errno(err, DELEGATE_HINT, "cannot move into a leaf of the cgroup '%s'", path);
    return 0;
}

static int adopt(struct cgroup_host *host, const char *path, struct err *err)
{
    char offered[256];
    if (!is_writable_cgroup(path))
        return err_set(err, ERR_SYSTEM, DELEGATE_HINT, "this user cannot write to the cgroup '%s'",
                       path);
    AUTO_CLOSE int dir = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd_read_attribute(dir, "cgroup.controllers", offered, sizeof offered) < 0)
        return err_errno(err, DELEGATE_HINT, "cannot read the cgroup '%s'", path);
    if (vacate(path, dir, err) < 0)
        return -1;
    for (enum controller controller = 0; controller < CONTROLLERS; controller++) {
        const char *name = cgroup_controller_name(controller);
        AUTO_FREE char *enable = string_format("+%s", name);
        if (has_word(offered, name) &&
            fd_write_attribute(dir, "cgroup.subtree_control", enable) == 0)
            host->parents[controller] = string_copy(path);
    }
    err_set(err, ERR_SYSTEM,
            "Have it delegated: with systemd, put `Delegate=cpu memory pids` in a drop-in for "
            "user@.service.",
            "the cgroup '%s' lacks that controller", path);
    return 0;
}

static void keep_seat(struct cgroup_host *host, int seat)
{
    host->seated = seat >= 0;
    host->seat = seat;
}

static bool adopt_shared_scope(struct cgroup_host *host, const char *home)
{
    AUTO_CLOSE int seat = -1;
    AUTO_FREE char *scope = scope_join(home, &seat);
    if (!scope || adopt(host, scope, &host->obstacle) < 0)
        return false;
    keep_seat(host, fd_take(&seat));
    return true;
}

static void adopt_new_scope(struct cgroup_host *host, int64_t cpu_shares, bool shared)
{
    AUTO_FREE char *unit = scope_name(shared);
    if (systemd_request_scope(unit, (uint64_t)cgroup_cpu_weight(cpu_shares), &host->obstacle) < 0)
        return;
    for (int64_t deadline = clock_deadline(SCOPE_PATIENCE); clock_now() < deadline; usleep(500)) {
        AUTO_FREE char *own = NULL;
        if (own_cgroup(NULL, &own, &host->obstacle) == 0 && own && text_ends_with(own, unit)) {
            if (adopt(host, own, &host->obstacle) == 0 && shared)
                keep_seat(host, scope_open_to_others(own));
            return;
        }
    }
    err_set(&host->obstacle, ERR_SYSTEM, "See `journalctl --user` for its reason.",
            "systemd did not move this process into %s", unit);
}

static bool is_unified(void)
{
    struct statfs filesystem;
    return statfs(CGROUP_MOUNT, &filesystem) == 0 && filesystem.f_type == CGROUP2_SUPER_MAGIC;
}

/* The v2 cgroup that we were started in, which we may have left for its leaf since. */
static char *find_home(struct err *err)
{
    char *own = NULL;
    if (own_cgroup(NULL, &own, err) < 0)
        return NULL;
    if (!own)
        err_set(err, ERR_SYSTEM, DELEGATE_HINT, "our cgroup is not under " CGROUP_MOUNT);
    else if (text_ends_with(own, "/" CGROUP_LEAF))
        *strrchr(own, '/') = '\0';
    return own;
}

static bool adopt_home(struct cgroup_host *host, const char *home)
{
    return (!systemd_is_running() || is_delegated(home)) && adopt(host, home, &host->obstacle) == 0;
}

void cgroup_host_step_aside(void)
{
    struct cgroup_host trial = {0};
    AUTO_FREE char *home = is_unified() ? find_home(&trial.obstacle) : NULL;
    if (home)
        adopt_home(&trial, home);
    cgroup_host_done(&trial);
}

static void prepare_v2(struct cgroup_host *host, int64_t cpu_shares)
{
    AUTO_FREE char *home = find_home(&host->obstacle);
    if (!home || adopt_home(host, home))
        return;
    /* A weight must count against other units too, so it takes a scope of its own. */
    bool shared = host->brief && !cpu_shares;
    if (systemd_is_running()) {
        if (!shared || !adopt_shared_scope(host, home))
            adopt_new_scope(host, cpu_shares, shared);
    } else if (geteuid() == 0) { /* with no systemd, nothing takes the top's controllers back */
        adopt(host, CGROUP_MOUNT, &host->obstacle);
    }
}

/* A memory limit that swap escapes is no limit. */
static void check_swap(struct cgroup_host *host)
{
    struct sysinfo system;
    const char *parent = host->parents[CONTROLLER_MEMORY];
    /* The root of v2 has no limit files to tell by; writing the limit finds out there. */
    if (!parent || (sysinfo(&system) == 0 && system.totalswap == 0) ||
        has_file(parent, host->unified ? "memory.swap.max" : "memory.memsw.limit_in_bytes") ||
        (host->unified && !has_file(parent, "cgroup.type")))
        return;
    string_set(&host->parents[CONTROLLER_MEMORY], NULL);
    err_set(&host->obstacle, ERR_SYSTEM, "Boot with swapaccount=1, or turn swap off.",
            "this kernel does not account for swap");
}

void cgroup_host_prepare(struct cgroup_host *host, int64_t cpu_shares)
{
    if (host->prepared)
        return;
    bool had_memory = host->parents[CONTROLLER_MEMORY];
    host->unified = is_unified();
    if (host->unified)
        prepare_v2(host, cpu_shares);
    else
        prepare_v1(host);
    if (!had_memory)
        check_swap(host);
    /* On v1 looking costs little, and one failed look must not take a server's limits for good. */
    host->prepared =
        host->unified || (host->parents[CONTROLLER_MEMORY] && host->parents[CONTROLLER_CPU] &&
                          host->parents[CONTROLLER_PIDS]);
}

void cgroup_host_done(struct cgroup_host *host)
{
    for (enum controller controller = 0; controller < CONTROLLERS; controller++)
        string_set(&host->parents[controller], NULL);
    if (host->seated)
        fd_close(&host->seat);
    host->seated = false;
}
