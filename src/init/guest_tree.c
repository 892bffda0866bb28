/* Finding and signalling a guest's processes. gVisor has no cgroup namespaces, so a UTS
 * namespace marks a command: no workload can leave or make one. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "guest.h"

#define PIDS_END (1 << 16) /* gVisor's */

/* The numbered entries of a directory of /proc. */
struct pids {
    int dir;
    ssize_t at, end; /* `end` is negative after a failure */
    _Alignas(struct dirent) char records[4096];
};

static void pids_done(struct pids *pids)
{
    fd_close(&pids->dir);
}

static void pids_open(struct pids *pids, const char *path)
{
    pids->dir = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    pids->at = pids->end = 0;
}

/* Leaves out init. Returns 0 after the last. */
static pid_t pids_next(struct pids *pids)
{
    for (;;) {
        if (pids->at == pids->end) {
            pids->at = 0;
            pids->end = fd_read_directory(pids->dir, pids->records, sizeof pids->records);
        }
        if (pids->end <= 0)
            return 0;
        const struct dirent *entry = (struct dirent *)(pids->records + pids->at);
        pids->at += entry->d_reclen;
        long pid = strtol(entry->d_name, NULL, 10);
        if (pid > 1 && pid <= PIDS_END)
            return (pid_t)pid;
    }
}

/* The number in "uts:[NUMBER]", or -1. */
static int32_t read_mark(pid_t thread)
{
    char path[32], link[32] = "";
    snprintf(path, sizeof path, "/proc/%d/ns/uts", thread);
    if (readlink(path, link, sizeof link - 1) < 0)
        return -1;
    long long number = strtoll(link + strlen("uts:["), NULL, 10);
    errno = EOVERFLOW;
    return number > 0 && number <= INT32_MAX ? (int32_t)number : -1;
}

static bool has_other_threads(pid_t pid)
{
    char path[32], text[2048];
    snprintf(path, sizeof path, "/proc/%d/status", pid);
    return fd_read_attribute(AT_FDCWD, path, text, sizeof text) > 0 &&
           !strstr(text, "\nThreads:\t1\n");
}

/* A process whose first thread has exited shows its namespaces only under the others, and gVisor
 * no longer lists those. */
static int32_t find_mark(pid_t pid)
{
    int32_t mark = read_mark(pid);
    for (pid_t step = 0; mark < 0 && step < PIDS_END; step++) {
        pid_t thread = (pid + step) % PIDS_END + 1;
        if (step % 1024 == 0 && !has_other_threads(pid))
            break;
        if (syscall(SYS_tgkill, pid, thread, 0) == 0)
            mark = read_mark(thread);
    }
    return mark;
}

int guest_mark(const struct child *child)
{
    int32_t mark = unshare(CLONE_NEWUTS) < 0 ? -1 : read_mark(getpid());
    if (mark < 0)
        return -1;
    return init_child_report(child, (struct init_report){.event = INIT_MARKED, .value = mark},
                             NULL);
}

int guest_tree_signal(int32_t mark, int signal)
{
    UNZEROED AUTO(pids_done) struct pids pids;
    int count = 0;
    pids_open(&pids, "/proc");
    /* To read the namespace of a process that has another user, or has made itself undumpable. */
    if (privileges_use(PRIVILEGES_INIT) < 0)
        return -1;
    for (pid_t pid; (pid = pids_next(&pids));) {
        int32_t found = find_mark(pid);
        count += found > 0 && (!mark || found == mark) && kill(pid, signal) == 0;
    }
    if (privileges_use(PRIVILEGES_INIT & ~CAPABILITY(CAP_SYS_PTRACE)) < 0)
        _exit(1);
    return pids.end < 0 ? -1 : count;
}

int guest_tree_count(int most)
{
    UNZEROED AUTO(pids_done) struct pids pids;
    int count = 0;
    for (pids_open(&pids, "/proc"); count < most && pids_next(&pids);)
        count++;
    return pids.end < 0 ? -1 : count;
}
