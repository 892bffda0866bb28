/* Finding and killing all that one command started. Each command has a cgroup namespace of its
 * own, which its descendants cannot leave, so this works alike on cgroup v2, on v1 and with no
 * cgroup at all. It is done from outside, through the sandbox's /proc, and needs no fork. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>

#include "cowfold/base/file.h"
#include "cowfold/base/spawn.h"
#include "cowfold/keeper/process.h"

#define KILL_PATIENCE 10000
#define THAW_TRIES 8

static void close_stream(DIR **stream)
{
    if (*stream)
        closedir(*stream);
}

static DIR *open_proc(const struct keeper *keeper)
{
    AUTO_CLOSE int fd = openat(keeper->init.proc, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *stream = fd < 0 ? NULL : fdopendir(fd);
    if (stream)
        fd_take(&fd);
    return stream;
}

/* In order of pid and read as it goes, so a process that forks and exits cannot stay ahead. At the
 * end, errno is 0 unless some could not be seen. */
static const char *next_process(DIR *proc)
{
    errno = proc ? 0 : errno;
    for (const struct dirent *entry; proc && (entry = readdir(proc));)
        if (entry->d_name[0] >= '1' && entry->d_name[0] <= '9' && strcmp(entry->d_name, "1") != 0)
            return entry->d_name;
    return NULL;
}

ssize_t process_count(const struct keeper *keeper, size_t most)
{
    AUTO(close_stream) DIR *proc = open_proc(keeper);
    size_t count = 0;
    while (count < most && next_process(proc))
        count++;
    return count < most && errno ? -1 : (ssize_t)count;
}

/* A process whose first thread has exited shows its namespaces only under the others. */
static int stat_namespace(int dir, struct stat *status)
{
    AUTO_STRV struct strv threads = {0};
    int result = fstatat(dir, "ns/cgroup", status, 0);
    if (result == 0 || errno != ENOENT)
        return result;
    file_list(dir, "task", &threads, &(struct err){0});
    STRV_FOREACH (thread, &threads) {
        AUTO_FREE char *path = string_format("task/%s/ns/cgroup", thread);
        if (fstatat(dir, path, status, 0) == 0)
            return 0;
    }
    errno = ENOENT;
    return -1;
}

/* With no marker, every process. */
static size_t signal_marked(const struct keeper *keeper, const struct stat *marker, int signal)
{
    AUTO(close_stream) DIR *proc = open_proc(keeper);
    size_t count = 0;
    for (const char *pid; (pid = next_process(proc));) {
        struct stat status;
        /* The descriptor stands for this one process, whatever later takes its number. */
        AUTO_CLOSE int dir = openat(keeper->init.proc, pid, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (dir < 0)
            continue;
        /* One that hides from us, by running a program that it cannot read, is not spared. */
        bool member = stat_namespace(dir, &status) < 0 ? errno == EACCES
                                                       : !marker || status.st_ino == marker->st_ino;
        count += member && spawn_signal(dir, signal) == 0;
    }
    return count;
}

static bool signal_pid(const struct keeper *keeper, const char *pid, int signal)
{
    AUTO_CLOSE int dir = openat(keeper->init.proc, pid, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return dir >= 0 && spawn_signal(dir, signal) == 0;
}

size_t process_signal(const struct keeper *keeper, const struct process *process, int signal,
                      bool all)
{
    struct stat marker;
    if (!process)
        return signal_marked(keeper, NULL, signal);
    if (all && fstat(process->marker, &marker) == 0)
        return signal_marked(keeper, &marker, signal);
    if (process->exited || process->pid == 0)
        return 0;
    AUTO_FREE char *pid = string_format("%d", process->pid);
    return signal_pid(keeper, pid, signal);
}

void process_kill(struct task *task, const struct keeper *keeper, struct process *process)
{
    int64_t deadline = clock_deadline(KILL_PATIENCE);
    /* Two empty rounds, because pids wrap round and one round may then pass a process by. */
    for (int empty_rounds = 0; empty_rounds < 2;) {
        if (process)
            process_update(process);
        /* All are stopped before any is killed: a fork bomb would refill each slot that we free. */
        size_t found = process_signal(keeper, process, SIGSTOP, true);
        found += process_signal(keeper, process, SIGKILL, true);
        empty_rounds = found == 0 && (!process || process->exited) ? empty_rounds + 1 : 0;
        if (empty_rounds == 0 &&
            (clock_now() > deadline || task_poll(task, NULL, 0, clock_deadline(2)) < 0))
            return;
    }
}

static bool has_gone(void)
{
    return errno == ENOENT || errno == ESRCH;
}

/* Its letter in /proc/<pid>/stat, which follows a name that may hold anything. */
static int state_of(const struct keeper *keeper, const char *pid)
{
    char text[256];
    AUTO_FREE char *path = string_format("%s/stat", pid);
    if (fd_read_attribute(keeper->init.proc, path, text, sizeof text) < 0 && !has_gone())
        return '?';
    const char *name_end = strrchr(text, ')');
    return name_end && name_end[1] ? name_end[2] : 'X';
}

/* Returns how many are still running. A vfork's parent sleeps unstoppably, and changes nothing. */
static size_t stop_running(const struct keeper *keeper, struct strv *frozen)
{
    AUTO(close_stream) DIR *proc = open_proc(keeper);
    size_t running = 0;
    for (const char *pid; (pid = next_process(proc));) {
        int state = state_of(keeper, pid);
        if (strchr("TtX", state))
            continue;
        if (state == '?' || !signal_pid(keeper, pid, SIGSTOP)) {
            running += state == '?' || !has_gone();
            continue;
        }
        bool known = strv_contains(frozen, pid);
        if (!known)
            strv_add(frozen, pid);
        running += !known || !strchr("DZ", state);
    }
    return running + (errno != 0);
}

int process_freeze(struct task *task, const struct keeper *keeper, struct strv *frozen,
                   struct err *err)
{
    for (int64_t deadline = clock_deadline(KILL_PATIENCE); stop_running(keeper, frozen) > 0;)
        if (clock_now() > deadline || task_poll(task, NULL, 0, clock_deadline(2)) < 0)
            return err_set(err, ERR_TIMEOUT, "Stop them, and try again.",
                           "the sandbox's processes would not pause");
    return 0;
}

void process_thaw(const struct keeper *keeper, const struct strv *frozen)
{
    /* Children first, so that a shell with job control does not find its job stopped. */
    for (size_t i = frozen->count; i-- > 0;)
        /* Nobody else would wake it. */
        for (int tries = 0; tries < THAW_TRIES; tries++)
            if (signal_pid(keeper, frozen->items[i], SIGCONT) || has_gone())
                break;
}
