#include "cowfold/base/fanout.h"

#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/spawn.h"

#define CHILDREN_MAX 3

struct child {
    pid_t pid;
    int results;
};

static int take_jobs(const struct fanout *work, atomic_size_t *next, struct err *err)
{
    for (size_t job; (job = atomic_fetch_add(next, 1)) < work->jobs;)
        if (work->run(work->context, job, err) < 0) {
            atomic_store(next, work->jobs);
            return -1;
        }
    return 0;
}

/* A child exits with 0 after writing its results, and with 1 after writing its error. */
static bool start_child(const struct fanout *work, atomic_size_t *next, struct child *child)
{
    AUTO_CLOSE int results = memfd_create("results", MFD_CLOEXEC);
    child->pid = results < 0 ? -1 : fork();
    if (child->pid != 0) {
        child->results = child->pid < 0 ? -1 : fd_take(&results);
        return child->pid > 0;
    }
    struct err err;
    struct buf packed = {0};
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    work->reset(work->context);
    if (take_jobs(work, next, &err) < 0)
        _exit(fd_write_all(results, &err, sizeof err) < 0 ? 2 : 1);
    work->pack(work->context, &packed);
    _exit(fd_write_all(results, packed.data, packed.length) < 0 ? 2 : 0);
}

static int finish_child(const struct fanout *work, const struct child *child, struct err *err)
{
    AUTO_CLOSE int results = child->results;
    AUTO_BUF struct buf packed = {0};
    int status = spawn_wait(child->pid);
    if (status == 1 && pread(results, err, sizeof *err, 0) == sizeof *err)
        return -1;
    if (status != 0 || lseek(results, 0, SEEK_SET) < 0)
        return err_set(err, ERR_SYSTEM, "Try again.", "a helper process ended with status %d",
                       status);
    if (file_read_fd(results, "a helper's results", SIZE_MAX, &packed, err) < 0)
        return -1;
    return work->merge(work->context, &packed, err);
}

int fanout_run(const struct fanout *work, struct err *err)
{
    atomic_size_t *next =
        mmap(NULL, sizeof *next, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (next == MAP_FAILED)
        return err_errno(err, NULL, "cannot share memory");
    cpu_set_t cpus;
    int wanted = sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus) - 1 : 0;
    struct child children[CHILDREN_MAX];
    int count = 0;
    /* With fewer children it only takes longer. */
    while (count < wanted && count < CHILDREN_MAX && start_child(work, next, &children[count]))
        count++;
    int result = take_jobs(work, next, err);
    for (int i = 0; i < count; i++)
        if (finish_child(work, &children[i], result < 0 ? &(struct err){0} : err) < 0)
            result = -1;
    munmap(next, sizeof *next);
    return result;
}
