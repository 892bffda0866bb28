#include "cowfold/base/spawn.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cowfold/base/fd.h"

char *spawn_helper_path(const char *name, struct err *err)
{
    static const char *const places[] = {"", "../libexec/cowfold/"};
    char self[PATH_MAX];
    ssize_t length = readlink("/proc/self/exe", self, sizeof self);
    const char *slash = length > 0 ? memrchr(self, '/', (size_t)length) : NULL;
    if (!slash) {
        err_errno(err, "Mount /proc.", "cannot find this executable");
        return NULL;
    }
    for (size_t i = 0; i < COUNT(places); i++) {
        AUTO_FREE char *path =
            string_format("%.*s/%s%s", (int)(slash - self), self, places[i], name);
        if (access(path, X_OK) == 0)
            return TAKE(path);
    }
    err_set(err, ERR_SYSTEM, "Run `make`, and keep the helpers beside the cowfold executable.",
            "cannot find the helper %s in '%.*s'", name, (int)(slash - self), self);
    return NULL;
}

static int plan_descriptors(posix_spawn_file_actions_t *actions, const int *fds, int count)
{
    /* Through spare numbers above every source, so that none is overwritten before its turn. */
    int spare = count;
    int failure = 0;
    for (int i = 0; i < count; i++)
        if (fds[i] >= spare)
            spare = fds[i] + 1;
    for (int i = 0; i < count && !failure; i++)
        failure = fds[i] < 0
                      ? posix_spawn_file_actions_addopen(actions, spare + i, "/dev/null", O_RDWR, 0)
                      : posix_spawn_file_actions_adddup2(actions, fds[i], spare + i);
    for (int i = 0; i < count && !failure; i++)
        failure = posix_spawn_file_actions_adddup2(actions, spare + i, i);
    for (int i = 0; i < count && !failure; i++)
        failure = posix_spawn_file_actions_addclose(actions, spare + i);
    return failure ? failure : posix_spawn_file_actions_addclosefrom_np(actions, count);
}

pid_t spawn_as(const char *program, const char *const *argv, const char *const *environment,
               const int *fds, size_t count, struct err *err)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t signals;
    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(&attributes, &signals);
    sigfillset(&signals);
    posix_spawnattr_setsigdefault(&attributes, &signals);

    pid_t pid = -1;
    int failure = plan_descriptors(&actions, fds, (int)count);
    if (!failure)
        failure = posix_spawnp(&pid, program, &actions, &attributes, (char *const *)argv,
                               environment ? (char *const *)environment : environ);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    errno = failure;
    return failure ? err_errno(err, NULL, "cannot start '%s'", argv[0]) : pid;
}

pid_t spawn_program(const char *const *argv, const char *const *environment, const int *fds,
                    size_t count, struct err *err)
{
    return spawn_as(argv[0], argv, environment, fds, count, err);
}

int spawn_exit_code(int wait_status)
{
    return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

int spawn_wait(pid_t pid)
{
    int status;
    return TEMP_FAILURE_RETRY(waitpid(pid, &status, __WALL)) < 0 ? -1 : spawn_exit_code(status);
}

void spawn_reset_signals(void)
{
    sigset_t none;
    /* The C library refuses to touch its own two signals, which its posix_spawn leaves ignored. The
     * kernel's structure for the default action is all zeros. */
    for (int number = 1; number < NSIG; number++)
        syscall(SYS_rt_sigaction, number, (uint64_t[4]){0}, NULL, NSIG / 8);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

int spawn_open(pid_t pid)
{
    return (int)syscall(SYS_pidfd_open, pid, 0);
}

int spawn_signal(int pidfd, int signal)
{
    return (int)syscall(SYS_pidfd_send_signal, pidfd, signal, NULL, 0);
}
