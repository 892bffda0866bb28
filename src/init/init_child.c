/* From init's fork to the command's exec. Commands and file helpers all come this way. */
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cowfold/base/terminal.h"
#include "guest.h"

/* A cgroup namespace of its own shows the command its limits at the root. Since no workload can
 * leave or make one, it also marks all that the command starts, however they detach. */
static int mark(const struct child *child)
{
    if (init_is_guest(child->setup))
        return guest_mark(child);
    if (unshare(CLONE_NEWCGROUP) < 0)
        return -1;
    AUTO_CLOSE int marker = open("/proc/self/ns/cgroup", O_RDONLY | O_CLOEXEC);
    return marker < 0
               ? -1
               : init_child_report(child, (struct init_report){.event = INIT_MARKED}, &marker);
}

static int confine(const struct child *child)
{
    sigset_t none;
    sigemptyset(&none);
    /* Descriptors go before any of the workload's paths is resolved: /proc/self/fd leads to them.
     */
    if (init_join(child->cgroups) < 0 || mark(child) < 0 || setsid() < 0 ||
        fd_arrange(child->stdio, COUNT(child->stdio)) < 0 ||
        fd_close_others((int[]){child->report, child->master}, 2) < 0)
        return -1;
    return sigprocmask(SIG_SETMASK, &none, NULL);
}

static int open_terminal(const struct child *child, uid_t owner)
{
    struct winsize size = {.ws_row = child->spawn->rows, .ws_col = child->spawn->columns};
    bool guest = init_is_guest(child->setup);
    AUTO_CLOSE int master = guest ? child->master : terminal_open_master();
    AUTO_CLOSE int terminal = master < 0 ? -1 : terminal_open_peer(master, O_RDWR);
    if (terminal < 0 || ioctl(terminal, TIOCSCTTY, 0) < 0 ||
        ioctl(terminal, TIOCSWINSZ, &size) < 0 || fchown(terminal, owner, (gid_t)-1) < 0 ||
        fd_arrange((int[]){terminal, terminal, terminal}, 3) < 0)
        return -1;
    return guest ? guest_name_terminal(master)
                 : init_child_report(child, (struct init_report){.event = INIT_OPENED}, &master);
}

/* A failure shows when the directory is entered. */
static void make_workdir(const char *workdir)
{
    char path[PATH_MAX] = "";
    if (access(workdir, F_OK) == 0)
        return;
    for (size_t i = 0; workdir[i] && i + 1 < sizeof path; i++) {
        path[i] = workdir[i];
        if (workdir[i + 1] == '/' || !workdir[i + 1])
            mkdir(path, 0755);
    }
}

static int limit_processes(uint64_t most)
{
    struct rlimit limit;
    if (most == 0)
        return 0;
    if (getrlimit(RLIMIT_NPROC, &limit) < 0)
        return -1;
    limit.rlim_cur = limit.rlim_max = most < limit.rlim_max ? most : limit.rlim_max;
    return setrlimit(RLIMIT_NPROC, &limit);
}

/* Only the host's root could raise a hard limit. */
static int limit_resources(const struct process_extras *extras)
{
    for (int resource = 0; resource < PROCESS_RESOURCES; resource++) {
        const uint64_t *asked = extras->limits[resource];
        struct rlimit limit;
        if (!(extras->limited >> resource & 1))
            continue;
        if (getrlimit(resource, &limit) < 0)
            return -1;
        limit.rlim_max = asked[1] < limit.rlim_max ? asked[1] : limit.rlim_max;
        limit.rlim_cur = asked[0] < limit.rlim_max ? asked[0] : limit.rlim_max;
        if (setrlimit(resource, &limit) < 0)
            return -1;
    }
    return 0;
}

/* Returns the empty slot at the end if there is no such variable. */
static char **find_variable(char **env, const char *prefix)
{
    while (*env && strncmp(*env, prefix, strlen(prefix)) != 0)
        env++;
    return env;
}

static void announce(const struct child *child, const char *path)
{
    struct stat status;
    if ((child->spawn->flags & INIT_ANNOUNCE) && stat(path, &status) == 0 &&
        S_ISREG(status.st_mode) && access(path, X_OK) == 0)
        init_child_report(child, (struct init_report){.event = INIT_FOUND}, NULL);
}

/* As the shell does, which not every C library does: a file of no known format is its script. */
static void execute(const struct child *child, char *path, char **argv, char **env)
{
    announce(child, path);
    execve(path, argv, env);
    if (errno != ENOEXEC)
        return;
    argv[-1] = (char[]){"/bin/sh"};
    argv[0] = path;
    execve(argv[-1], argv - 1, env);
    errno = ENOEXEC;
}

static void search_and_execute(const struct child *child, char **argv, char **env)
{
    UNZEROED char path[PATH_MAX];
    size_t size = strlen(argv[0]) + 1;
    const char *dirs = *find_variable(env, "PATH=");
    int error = ENOENT;
    if (size == 1 || strchr(argv[0], '/') || !dirs) {
        execute(child, argv[0], argv, env);
        return;
    }
    for (dirs += strlen("PATH"); *dirs++ && (error == ENOENT || error == EACCES);) {
        size_t length = strcspn(dirs, ":");
        if (length + 1 + size <= sizeof path) {
            memcpy(path, dirs, length);
            path[length] = '/';
            memcpy(path + length + (length > 0), argv[0], size);
            execute(child, path, argv, env);
            error = errno == ENOENT || errno == ENOTDIR ? error : errno;
        }
        dirs += length;
    }
    errno = error;
}

/* A stand-in is not, to the kernel, the image's user of that number, and needs these for the files
 * that the image has given that user. It owns root's already. */
static uint64_t stand_in_capabilities(const struct user *user)
{
    struct stat home;
    bool has_files = stat(user->home, &home) == 0 && home.st_uid == user->identity.uid;
    return has_files ? CAPABILITY(CAP_DAC_OVERRIDE) | CAPABILITY(CAP_FOWNER) : 0;
}

/* gVisor has every id, but could give a file only to those that the host has mapped. */
static bool is_mapped(const struct init_setup *setup, const struct identity *identity)
{
    uint32_t most = setup->filter_traits & FILTER_ONE_ID ? 0 : UINT16_MAX;
    errno = EINVAL;
    return !init_is_guest(setup) || (identity->uid <= most && identity->gid <= most);
}

static void become(const struct child *child, const struct user *user)
{
    static const struct identity root;
    const struct init_setup *setup = child->setup;
    const struct identity *identity = &user->identity;
    bool is_command = !(child->spawn->flags & INIT_FILE_HELPER);
    uint64_t kept = identity->uid == 0 ? setup->capabilities : 0;
    if (child->spawn->flags & INIT_STAND_IN) {
        kept = setup->capabilities & stand_in_capabilities(user);
        /* A file helper shows no ids. A command's namespace inherits the limit as its own. */
        if (!is_command)
            identity = &root;
        else if (limit_processes(setup->process_limit) < 0 || init_stand_in(identity) < 0)
            init_child_fail(child, STEP_CONFINE);
        /* gVisor has no ambient capabilities, so only root could keep any. */
        if (init_is_guest(setup) && identity->uid != 0)
            kept = 0;
    } else if (!is_mapped(setup, identity)) {
        init_child_fail(child, STEP_BECOME_USER);
    }
    /* Before the capabilities go: without no_new_privs, loading a filter takes one. */
    if (is_command && filter_add(&filter_for_command[setup->filter_traits % FILTER_VARIANTS]) < 0)
        init_child_fail(child, STEP_CONFINE);
    if (privileges_drop(identity, setup->capabilities, kept) < 0)
        init_child_fail(child, STEP_BECOME_USER);
}

void init_child_run(struct child *child)
{
    const struct init_command *command = &child->command;
    uint32_t flags = child->spawn->flags;
    UNZEROED struct user user;
    struct accounts_stamp accounts = {0};
    char home[5 + PATH_MAX] = "HOME=";

    if (confine(child) < 0)
        init_child_fail(child, STEP_CONFINE);
    if (child->alone)
        init_stamp_accounts(&accounts);
    if (init_find_user(command->user, &user) < 0)
        init_child_fail(child, STEP_FIND_USER);
    if (init_add_groups(child->setup->extras.groups, &user.identity) < 0)
        init_child_fail(child, STEP_FIND_GROUP);
    if (!(flags & INIT_FILE_HELPER) && !child->setup->no_accounts)
        init_add_account(&user, flags & INIT_STAND_IN, false);
    if ((flags & INIT_TERMINAL) &&
        open_terminal(child, flags & INIT_STAND_IN ? 0 : user.identity.uid) < 0)
        init_child_fail(child, STEP_TERMINAL);
    if (flags & INIT_MAKE_WORKDIR)
        make_workdir(command->workdir);
    become(child, &user);
    if ((flags & INIT_WORKDIR_IN_WORKSPACE) &&
        init_resolve_path("/workspace", command->workdir, (char[PATH_MAX]){0}) < 0)
        init_child_fail(child, errno == EXDEV ? STEP_PATH_LEAVES : STEP_WORKDIR);
    if (chdir(command->workdir) < 0)
        init_child_fail(child, STEP_WORKDIR);
    if (flags & INIT_FILE_HELPER)
        init_helper_run(child, &accounts);
    /* After the change of user, which would otherwise fail the exec when the limit is used up. */
    if (limit_processes(child->setup->process_limit) < 0 ||
        limit_resources(&child->setup->extras) < 0)
        init_child_fail(child, STEP_CONFINE);
    memcpy(home + strlen(home), user.home, strlen(user.home) + 1);
    char **slot = find_variable(command->env, "HOME=");
    *slot = *slot ? *slot : home;
    search_and_execute(child, command->argv, command->env);
    init_child_fail(child, STEP_EXEC);
}
