/* Finding and signalling all that one command started. Each command has a cgroup namespace of its
 * own, which its descendants cannot leave, so this works alike on cgroup v2, on v1 and with no
 * cgroup at all. It is done from outside, through the sandbox's /proc, and needs no fork. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/spawn.h"
#include "native.h"

#define FREEZE_PATIENCE 10000
#define THAW_TRIES 8

static void close_stream(DIR **stream)
{
    if (*stream)
        closedir(*stream);
}

static DIR *open_proc(const struct init *init)
{
    AUTO_CLOSE int fd = openat(init->proc, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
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

ssize_t native_count(struct backend *backend, size_t most)
{
    size_t waiting = native_count_waiting(native_of(backend));
    const struct init *init = &native_of(backend)->init;
    AUTO(close_stream) DIR *proc = open_proc(init);
    size_t count = 0;
    while (count < most && next_process(proc))
        if (waiting > 0)
            waiting--;
        else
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
static size_t signal_marked(const struct init *init, const struct stat *marker, int signal)
{
    AUTO(close_stream) DIR *proc = open_proc(init);
    size_t count = 0;
    for (const char *pid; (pid = next_process(proc));) {
        struct stat status;
        /* The descriptor stands for this one process, whatever later takes its number. */
        AUTO_CLOSE int dir = openat(init->proc, pid, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (dir < 0)
            continue;
        /* One that hides from us, by running a program that it cannot read, is not spared. */
        bool member = stat_namespace(dir, &status) < 0 ? errno == EACCES
                                                       : !marker || status.st_ino == marker->st_ino;
        count += member && spawn_signal(dir, signal) == 0;
    }
    return count;
}

static bool signal_pid(const struct init *init, const char *pid, int signal)
{
    AUTO_CLOSE int dir = openat(init->proc, pid, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return dir >= 0 && spawn_signal(dir, signal) == 0;
}

size_t native_signal(struct task *task, struct backend *backend,
                     const struct backend_process *process, int signal, bool tree)
{
    const struct init *init = &native_of(backend)->init;
    const struct native_process *own = (const struct native_process *)process;
    struct stat marker;
    (void)task;
    native_of(backend)->era++;
    if (!process)
        return signal_marked(init, NULL, signal);
    if (tree && fstat(own->marker, &marker) == 0)
        return signal_marked(init, &marker, signal);
    if (process->exited || own->pid == 0)
        return 0;
    AUTO_FREE char *pid = string_format("%d", own->pid);
    return signal_pid(init, pid, signal);
}

static bool has_gone(void)
{
    return errno == ENOENT || errno == ESRCH;
}

/* Its letter in /proc/<pid>/stat, which follows a name that may hold anything. */
static int state_of(const struct init *init, const char *pid)
{
    char text[256];
    AUTO_FREE char *path = string_format("%s/stat", pid);
    if (fd_read_attribute(init->proc, path, text, sizeof text) < 0 && !has_gone())
        return '?';
    const char *name_end = strrchr(text, ')');
    return name_end && name_end[1] ? name_end[2] : 'X';
}

/* Only a worker of init's supervisor stays in init's cgroup namespace. */
static bool is_worker(const struct init *init, const char *pid)
{
    struct stat own, inits;
    AUTO_FREE char *path = string_format("%s/ns/cgroup", pid);
    return fstatat(init->proc, path, &own, 0) == 0 &&
           fstatat(init->proc, "1/ns/cgroup", &inits, 0) == 0 && own.st_ino == inits.st_ino;
}

/* Returns how many are still running. A vfork's parent sleeps unstoppably, and changes nothing. */
static size_t stop_running(const struct init *init, struct strv *frozen)
{
    AUTO(close_stream) DIR *proc = open_proc(init);
    size_t running = 0;
    for (const char *pid; (pid = next_process(proc));) {
        /* It may have a directory in two parts, so it has to finish. */
        if (is_worker(init, pid)) {
            running += signal_pid(init, pid, SIGCONT);
            continue;
        }
        int state = state_of(init, pid);
        if (strchr("TtX", state))
            continue;
        if (state == '?' || !signal_pid(init, pid, SIGSTOP)) {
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

int native_freeze(struct task *task, struct backend *backend, struct err *err)
{
    struct native *native = native_of(backend);
    for (int64_t deadline = clock_deadline(FREEZE_PATIENCE);
         stop_running(&native->init, &native->frozen) > 0;)
        if (clock_now() > deadline || task_poll(task, NULL, 0, clock_deadline(2)) < 0)
            return err_set(err, ERR_TIMEOUT, "Stop them, and try again.",
                           "the sandbox's processes would not pause");
    return 0;
}

void native_thaw(struct backend *backend)
{
    const struct init *init = &native_of(backend)->init;
    AUTO_STRV struct strv frozen = native_of(backend)->frozen;
    native_of(backend)->frozen = (struct strv){0};
    /* Children first, so that a shell with job control does not find its job stopped. */
    for (size_t i = frozen.count; i-- > 0;)
        /* Nobody else would wake it. */
        for (int tries = 0; tries < THAW_TRIES; tries++)
            if (signal_pid(init, frozen.items[i], SIGCONT) || has_gone())
                break;
}
