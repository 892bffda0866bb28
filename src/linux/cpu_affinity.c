#include "cowfold/linux/cpu_affinity.h"

#include <errno.h>

struct placement placement_separate(pid_t child)
{
    struct placement placement = {0};
    int current = sched_getcpu();
    if (current < 0 || sched_getaffinity(0, sizeof placement.allowed, &placement.allowed) < 0)
        return placement;
    cpu_set_t own;
    cpu_set_t others = placement.allowed;
    CPU_ZERO(&own);
    CPU_SET((size_t)current, &own);
    CPU_CLR((size_t)current, &others);
    if (sched_setaffinity(child, sizeof others, &others) < 0)
        return placement;
    placement.child = child;
    sched_setaffinity(0, sizeof own, &own);
    return placement;
}

int placement_end(struct placement *placement)
{
    pid_t child = placement->child;
    if (!child)
        return 0;
    placement->child = 0;
    int result = sched_setaffinity(0, sizeof placement->allowed, &placement->allowed);
    /* It may have ended, or be a setuid program that is about to. */
    if (sched_setaffinity(child, sizeof placement->allowed, &placement->allowed) < 0 &&
        errno != ESRCH && errno != EPERM)
        return -1;
    return result;
}
