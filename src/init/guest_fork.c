/* Starting a guest's commands quickly. Each address space is a process of the host to gVisor, and
 * each of its page faults a talk with that process, so a fork costs as much as a short command. */
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "guest.h"

#define STACK_SIZE (256 * 1024)

/* Every process has init for an ancestor. */
static bool is_alone(void)
{
    siginfo_t ignored;
    return waitid(P_ALL, 0, &ignored, WEXITED | WNOHANG | WNOWAIT | __WALL) < 0 && errno == ECHILD;
}

static int run_child(void *child)
{
    init_child_run(child);
}

/* A command borrows init's memory, and init waits, until its exec. So there must be no workload to
 * stop or trace it meanwhile. A file helper never gets there, and a stand-in forks on the way. */
pid_t guest_fork(struct child *child, struct cgroups *cgroups)
{
    static _Alignas(16) char stack[STACK_SIZE];
    if ((child->spawn->flags & (INIT_FILE_HELPER | INIT_STAND_IN)) || !is_alone())
        return init_fork(cgroups, NULL);
    return clone(run_child, stack + sizeof stack, CLONE_VM | CLONE_VFORK | SIGCHLD, child);
}

/* gVisor keeps the host's process of an address space that has ended, for the next one. */
void guest_warm_up(void)
{
    pid_t pid = _Fork();
    if (pid == 0)
        _exit(0);
    if (pid > 0)
        waitpid(pid, NULL, 0);
}
