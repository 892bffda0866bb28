#include "cowfold/git/git_jail.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/openat2.h>
#include <linux/securebits.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/path.h"
#include "cowfold/base/spawn.h"
#include "cowfold/base/text.h"
#include "cowfold/linux/filter.h"
#include "cowfold/linux/mounts.h"
#include "cowfold/linux/namespace.h"
#include "cowfold/linux/privileges.h"

#define TIME_MAX 120000 /* milliseconds */
#define OUTPUT_MAX (2 * GIB)
#define MEMORY_MAX (4 * GIB)
#define NOT_CONFINED 125
#define INERT (MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC)

/* Git can start neither a hook nor a thread, and must not fail by trying. */
static const char *const settings[] = {"core.hooksPath=/dev/null",
                                       "core.fsmonitor=", "core.preloadIndex=false",
                                       "index.threads=1", "pack.threads=1"};

void git_jail_done(struct git_jail *jail)
{
    for (size_t i = 0; i < jail->count; i++) {
        free(jail->mounts[i].target);
        strv_done(&jail->mounts[i].layers);
    }
    free(jail->mounts);
    strv_done(&jail->env);
}

struct git_mount *git_jail_mount(struct git_jail *jail, const char *target, const char *layer)
{
    jail->mounts = memory_resize(jail->mounts, jail->count + 1, sizeof *jail->mounts);
    struct git_mount *added = &jail->mounts[jail->count++];
    *added = (struct git_mount){.target = string_copy(target)};
    if (layer)
        strv_add(&added->layers, layer);
    return added;
}

void git_jail_set(struct git_jail *jail, const char *variable, const char *value)
{
    AUTO_FREE char *pair = string_format("%s=%s", variable, value);
    strv_put(&jail->env, pair);
}

/* PATH is not searched, since it often leads into a project. A place that the host fails to examine
 * counts, so that running git fails, and nothing goes on as if there were none. */
static const char *find_git(void)
{
    static const char *const places[] = {"/usr/local/bin/git", "/usr/bin/git"};
    for (size_t i = 0; i < COUNT(places); i++)
        if (access(places[i], X_OK) == 0 || err_is_host_failure(errno))
            return places[i];
    return NULL;
}

bool git_is_installed(void)
{
    return find_git() != NULL;
}

/* From here to `enter`, in the child. Its parent has one thread, and so it may allocate. */
static void check(bool done, const char *action)
{
    if (done)
        return;
    dprintf(STDERR_FILENO, "cannot %s: %s", action, strerror(errno));
    _exit(NOT_CONFINED);
}

static int make_point(int root, const char *target, bool is_directory)
{
    int point = fd_open_beneath(root, target + 1, O_PATH, 0);
    if (point >= 0)
        return point;
    AUTO_FREE char *above = path_parent(target + 1);
    check(!*above || file_make_dirs(root, above, 0755, &(struct err){0}) == 0, "make a directory");
    if (is_directory)
        mkdirat(root, target + 1, 0755);
    else
        mknodat(root, target + 1, S_IFREG | 0644, 0);
    return fd_open_beneath(root, target + 1, O_PATH, 0);
}

static void bind_tree(int root, const char *target, int source, unsigned attributes)
{
    struct stat status;
    check(fstat(source, &status) == 0, "examine a mount");
    int tree = mounts_clone_tree(source, "", attributes);
    int point = make_point(root, target, S_ISDIR(status.st_mode));
    check(tree >= 0 && point >= 0 && mounts_attach(tree, point) == 0, "bind a directory");
}

static void add_mount(int root, const struct git_mount *plan)
{
    AUTO_BUF struct buf options = {0};
    AUTO_STRV struct strv lowers = {0};
    int last = -1;
    for (size_t i = plan->layers.count; i-- > 0;) {
        int layer = fd_open_resolved(AT_FDCWD, plan->layers.items[i], O_PATH | O_DIRECTORY, 0,
                                     RESOLVE_NO_SYMLINKS);
        check(layer >= 0 || path_is_absent(errno), "open a layer");
        if (layer >= 0)
            strv_format(&lowers, "%d", last = layer);
    }
    if (lowers.count == 1)
        bind_tree(root, plan->target, last, INERT | (plan->writable ? 0 : MOUNT_ATTR_RDONLY));
    if (lowers.count < 2)
        return;
    AUTO_FREE char *list = strv_join(&lowers, ":");
    AUTO_FREE char *point = string_format("%d", make_point(root, plan->target, true));
    buf_format(&options, "userxattr,index=off,xino=off,lowerdir=%s", list);
    int base = open(".", O_PATH | O_CLOEXEC);
    check(chdir("/proc/self/fd") == 0 &&
              mount("overlay", point, "overlay", MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC,
                    options.data) == 0 &&
              fchdir(base) == 0,
          "mount an overlay");
}

static void build_root(const struct git_jail *jail)
{
    static const char *const programs[] = {"/usr",      "/lib",        "/lib64", "/etc/ld.so.cache",
                                           "/dev/null", "/dev/urandom"};
    int root = mounts_new_filesystem("tmpfs", GIT_ARGS("size", "3g", "mode", "755"), INERT);
    check(root >= 0 && mounts_attach(root, open("/", O_PATH | O_CLOEXEC)) == 0, "make a root");
    for (size_t i = 0; i < COUNT(programs); i++) {
        int source = open(programs[i], O_PATH | O_CLOEXEC);
        check(source >= 0 || !err_is_host_failure(errno), "open the host's programs");
        if (source >= 0)
            bind_tree(root, programs[i], source, MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID);
    }
    for (size_t i = 0; i < jail->count; i++)
        add_mount(root, &jail->mounts[i]);
    check(fchdir(root) == 0 && chroot(".") == 0 && mkdir(GIT_JAIL_SCRATCH, 0777) == 0 &&
              mkdir(GIT_JAIL_EMPTY, 0755) == 0 && mkdir(GIT_JAIL_EMPTY "/objects", 0755) == 0 &&
              mkdir(GIT_JAIL_EMPTY "/refs", 0755) == 0 &&
              symlink("refs/heads/main", GIT_JAIL_EMPTY "/HEAD") == 0,
          "enter the root");
}

/* In an ordinary user's namespace, root is that user, and there may be no other id. */
static bool is_hosts_root(void)
{
    char map[64] = "";
    char *rest;
    fd_read_attribute(AT_FDCWD, "/proc/self/uid_map", map, sizeof map);
    return strtol(map, &rest, 10) != 0 || strtol(rest, NULL, 10) == 0;
}

static void map_own_ids(uid_t uid, gid_t gid)
{
    AUTO_FREE char *uids = string_format("0 %u 1", uid);
    AUTO_FREE char *gids = string_format("0 %u 1", gid);
    check(fd_write_attribute(AT_FDCWD, "/proc/self/setgroups", "deny") == 0 &&
              fd_write_attribute(AT_FDCWD, "/proc/self/uid_map", uids) == 0 &&
              fd_write_attribute(AT_FDCWD, "/proc/self/gid_map", gids) == 0,
          "map ids");
}

/* The layers have several owners, so git keeps the one capability that reads them all. The secure
 * bits let access(2) count it, and keep root from regaining others. */
static void drop_privileges(const struct git_jail *jail, bool takes_ids, bool forks)
{
    uint32_t kept = jail->as_owner ? 0 : (uint32_t)CAPABILITY(CAP_DAC_OVERRIDE);
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[2] = {{kept, kept, kept}};
    check(prctl(PR_SET_SECUREBITS, SECBIT_NOROOT | SECBIT_NO_SETUID_FIXUP) == 0, "set secure bits");
    /* An ordinary user's namespace may forbid a change of groups. */
    if (takes_ids)
        check((setgroups(0, NULL) == 0 || errno == EPERM) &&
                  setresgid(jail->gid, jail->gid, jail->gid) == 0 &&
                  setresuid(jail->uid, jail->uid, jail->uid) == 0,
              "change ids");
    check(syscall(SYS_capset, &header, sets) == 0 &&
              (!kept || prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_DAC_OVERRIDE, 0, 0) == 0),
          "drop capabilities");
    check((forks || setrlimit(RLIMIT_NPROC, &(struct rlimit){0, 0}) == 0) &&
              setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}) == 0 &&
              prctl(PR_SET_PDEATHSIG, SIGKILL) == 0,
          "set limits");
    /* These fail only where the limit is lower already. */
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){OUTPUT_MAX, OUTPUT_MAX});
    setrlimit(RLIMIT_DATA, &(struct rlimit){MEMORY_MAX, MEMORY_MAX});
    check(filter_load(&filter_for_init[0]) == 0 && filter_load(&filter_for_command[0]) == 0,
          "load the syscall filter");
}

struct call {
    const struct git_jail *jail;
    struct strv argv;
    struct strv env;
    int stdio[3];
    const struct buf *const *files; /* a utility's; NULL for git */
    uid_t uid;                      /* the caller's */
    gid_t gid;
};

static void call_done(struct call *call)
{
    strv_done(&call->argv);
    strv_done(&call->env);
    for (size_t i = 0; i < COUNT(call->stdio); i++)
        fd_close(&call->stdio[i]);
}

__attribute__((noreturn)) static void enter(const struct call *call)
{
    const struct git_jail *jail = call->jail;
    struct mount_attr private = {.propagation = MS_PRIVATE,
                                 .attr_set = jail->whole_host ? MOUNT_ATTR_RDONLY : 0};
    spawn_reset_signals();
    umask(0);
    bool in_base = jail->base <= 0 || fchdir(jail->base) == 0;
    check(fd_arrange(call->stdio, COUNT(call->stdio)) == 0 && in_base, "arrange descriptors");
    bool takes_ids = call->uid == 0 && (jail->uid != GIT_JAIL_NOBODY_ID || is_hosts_root());
    if (call->uid != 0)
        map_own_ids(call->uid, call->gid);
    check(unshare(CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC) == 0 &&
              mount_setattr(AT_FDCWD, "/", AT_RECURSIVE, &private, sizeof private) == 0,
          "make namespaces");
    if (!jail->whole_host)
        build_root(jail);
    check(chdir("/") == 0 && fd_close_others(NULL, 0) == 0, "close descriptors");
    umask(022);
    for (size_t i = 0; call->files && call->files[i]; i++) {
        AUTO_FREE char *path = string_format(GIT_JAIL_SCRATCH "/%zu", i);
        AUTO_CLOSE int file = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0444);
        check(fd_write_all(file, call->files[i]->data, call->files[i]->length) == 0,
              "write a file");
    }
    drop_privileges(jail, takes_ids, call->files != NULL);
    execve(call->argv.items[0], call->argv.items, call->env.items);
    check(false, "start git");
    _exit(NOT_CONFINED);
}

/* Returns git's status. */
static int run_to_end(const struct call *call, struct err *err)
{
    long flags = CLONE_NEWPID | (call->uid == 0 ? 0 : CLONE_NEWUSER) | SIGCHLD;
    pid_t pid;
    for (int tries = NAMESPACE_TRIES;
         (pid = (pid_t)syscall(SYS_clone, flags, 0, 0, 0, 0)) < 0 && errno == ENOSPC && --tries;)
        usleep(NAMESPACE_PAUSE);
    if (pid < 0)
        return err_errno(err, "See `cowfold doctor`.", "cannot confine git");
    if (pid == 0)
        enter(call);
    AUTO_CLOSE int child = spawn_open(pid);
    bool ended =
        child >= 0 && TEMP_FAILURE_RETRY(poll(&(struct pollfd){child, POLLIN, 0}, 1, TIME_MAX)) > 0;
    if (!ended)
        kill(pid, SIGKILL);
    int status = spawn_wait(pid);
    if (!ended || status < 0)
        return err_set(err, ERR_TIMEOUT, "Check the repository with `git fsck`.",
                       "git did not end within %d seconds", TIME_MAX / 1000);
    return status;
}

static int run_call(struct call *call, const struct buf *input, struct buf *output, int highest,
                    struct err *err)
{
    for (size_t i = 0; i < COUNT(call->stdio); i++)
        call->stdio[i] = memfd_create("git", MFD_CLOEXEC);
    if (call->stdio[0] < 0 || call->stdio[1] < 0 || call->stdio[2] < 0 ||
        (input && fd_write_all(call->stdio[0], input->data, input->length) < 0) ||
        lseek(call->stdio[0], 0, SEEK_SET) < 0)
        return err_errno(err, NULL, "cannot prepare git's input");
    int status = run_to_end(call, err);
    if (status > highest) {
        char said[400] = "";
        ssize_t length = pread(call->stdio[2], said, sizeof said - 1, 0);
        said[length > 0 ? strcspn(said, "\n") : 0] = '\0';
        AUTO_FREE char *safe = text_printable(said);
        if (status == NOT_CONFINED)
            return err_set(err, ERR_SYSTEM, "See `cowfold doctor`.", "cannot confine git: %s",
                           safe);
        return err_set(err, ERR_ARGUMENT, "Mend what git names, and try again.",
                       "%s ended with status %d: %s", path_name(call->argv.items[0]), status, safe);
    }
    if (status < 0 || !output)
        return status;
    if (lseek(call->stdio[1], 0, SEEK_SET) < 0)
        return err_errno(err, NULL, "cannot read git's output");
    return file_read_fd(call->stdio[1], "git's output", OUTPUT_MAX, output, err) < 0 ? -1 : status;
}

static int run(const struct git_jail *jail, const char *const *arguments, const struct buf *input,
               struct buf *output, int highest, struct err *err)
{
    AUTO(call_done)
    struct call call = {jail, .stdio = {-1, -1, -1}, .uid = geteuid(), .gid = getegid()};
    if (!git_is_installed())
        return err_set(err, ERR_NOT_FOUND, "Install git.", "the host has no git in /usr");
    strv_add(&call.argv, find_git());
    for (size_t i = 0; i < COUNT(settings); i++)
        STRV_ADD(&call.argv, "-c", settings[i]);
    strv_add_array(&call.argv, arguments);
    STRV_ADD(&call.env, "LC_ALL=C", "GIT_OPTIONAL_LOCKS=0", "GIT_NO_REPLACE_OBJECTS=1",
             "GIT_COMMITTER_NAME=cowfold", "GIT_COMMITTER_EMAIL=cowfold@localhost");
    strv_put_all(&call.env, &jail->env);
    return run_call(&call, input, output, highest, err);
}

int git_jail_run_utility(const char *const *argv, const struct buf *const *files,
                         struct buf *output, struct err *err)
{
    const struct git_jail jail = {
        .uid = GIT_JAIL_NOBODY_ID, .gid = GIT_JAIL_NOBODY_ID, .as_owner = true};
    AUTO(call_done) struct call call = {&jail, .stdio = {-1, -1, -1}, files, geteuid(), getegid()};
    if (access(argv[0], X_OK) < 0)
        return err_set(err, ERR_NOT_FOUND, "Install diffutils.", "the host has no %s", argv[0]);
    strv_add_array(&call.argv, argv);
    STRV_ADD(&call.env, "LC_ALL=C", "PATH=/usr/bin");
    return run_call(&call, NULL, output, 1, err);
}

int git_jail_run(const struct git_jail *jail, const char *const *arguments, const struct buf *input,
                 struct buf *output, struct err *err)
{
    return run(jail, arguments, input, output, 0, err);
}

int git_jail_ask(const struct git_jail *jail, const char *const *arguments, const struct buf *input,
                 struct buf *output, struct err *err)
{
    int status = run(jail, arguments, input, output, 1, err);
    return status < 0 ? -1 : status == 0;
}

void git_split(struct strv *list, const struct buf *text)
{
    for (size_t at = 0; at < text->length; at += strlen(text->data + at) + 1)
        strv_add(list, text->data + at);
}

void git_join(struct buf *text, const struct strv *list)
{
    STRV_FOREACH (item, list)
        buf_add(text, item, strlen(item) + 1);
}
