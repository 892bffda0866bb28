#include "cowfold/linux/cpu_affinity.h"

#include <errno.h>

struct cpu_affinity cpu_affinity_separate(pid_t child)
{
    struct cpu_affinity affinity = {0};
    int current = sched_getcpu();
    if (current < 0 || sched_getaffinity(0, sizeof affinity.allowed, &affinity.allowed) < 0)
        return affinity;
    cpu_set_t own;
    cpu_set_t others = affinity.allowed;
    CPU_ZERO(&own);
    CPU_SET((size_t)current, &own);
    CPU_CLR((size_t)current, &others);
    if (sched_setaffinity(child, sizeof others, &others) < 0)
        return affinity;
    affinity.child = child;
    sched_setaffinity(0, sizeof own, &own);
    return affinity;
}

int cpu_affinity_end(struct cpu_affinity *affinity)
{
    pid_t child = affinity->child;
    if (!child)
        return 0;
    affinity->child = 0;
    int result = sched_setaffinity(0, sizeof affinity->allowed, &affinity->allowed);
    /* It may have ended, or be a setuid program that is about to. */
    if (sched_setaffinity(child, sizeof affinity->allowed, &affinity->allowed) < 0 &&
        errno != ESRCH && errno != EPERM)
        return -1;
    return result;
}
