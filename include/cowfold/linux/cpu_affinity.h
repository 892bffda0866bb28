/* Making two processes that have work at the same moment run at the same moment. A scheduler that
 * packs light loads onto one processor, as some virtual machines' do, would run them in turn. */
#pragma once

#include <sched.h>
#include <sys/types.h>

struct cpu_affinity {
    pid_t child; /* 0 if nothing was changed */
    cpu_set_t allowed;
};

/* Keeps the caller on its processor, and a new child on the caller's others, if it has any. */
struct cpu_affinity cpu_affinity_separate(pid_t child);

/* Gives both their processors back. The child must have started nothing meanwhile. Sets errno. */
int cpu_affinity_end(struct cpu_affinity *affinity);
