/* Starting a process under the workload's limits. */
#include <linux/sched.h>
#include <signal.h>
#include <sys/syscall.h>

#include "init.h"

pid_t init_fork(struct cgroups *cgroups, int *pidfd)
{
    unsigned long flags = pidfd ? CLONE_PIDFD : 0;
    cgroups->joined = false;
    if (cgroups->unified) {
        struct clone_args arguments = {.flags = flags | CLONE_INTO_CGROUP,
                                       .pidfd = (uintptr_t)pidfd,
                                       .exit_signal = SIGCHLD,
                                       .cgroup = (unsigned)cgroups->joins[0]};
        pid_t pid = (pid_t)syscall(SYS_clone3, &arguments, sizeof arguments);
        cgroups->joined = pid >= 0;
        /* The workload may have used up its pids. A process can still move in, more slowly, so
         * files can be read and a shell can kill the others. */
        if (cgroups->joined)
            return pid;
    }
    return (pid_t)syscall(SYS_clone, flags | SIGCHLD, NULL, pidfd, NULL, NULL);
}

int init_join(const struct cgroups *cgroups)
{
    if (cgroups->unified)
        return cgroups->joined ? 0 : fd_write_attribute(cgroups->joins[0], "cgroup.procs", "0");
    for (size_t i = 0; i < cgroups->count; i++)
        if (fd_write_all(cgroups->joins[i], "0", 1) < 0)
            return -1;
    return 0;
}
