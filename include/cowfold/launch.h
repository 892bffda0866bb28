/* From clone to a filtered init. */
#pragma once

#include <sys/resource.h>

#include "cowfold/cgroup.h"
#include "cowfold/mounts.h"
#include "cowfold/record.h"

/* The keeper's hold on a sandbox's PID 1. Descriptors are -1 when there is none. */
struct init {
    pid_t pid;
    int pidfd;   /* for namespace_call too */
    int control; /* see wire.h */
    int proc;    /* the sandbox's own /proc */
};

#define INIT_NONE ((struct init){.pid = -1, .pidfd = -1, .control = -1, .proc = -1})

struct launch {
    const struct store *store;
    const struct record *record;
    const struct cgroup *cgroup;
    struct root_plan *plan;
    int program; /* from launch_reserve_program */
    struct rlimit open_files;
    /* If not -1, the user and network namespaces of an earlier init, to be used again. */
    int user_namespace;
    int net_namespace;
};

/* Init runs from a sealed memfd, so that no sandbox holds a file of the host. It is made empty, and
 * must be loaded by the time of launch_release. Loading it again does nothing. */
int launch_reserve_program(struct err *err);
int launch_load_program(int program, struct err *err);

/* Three steps, so that the caller can work while init does. After a failure, call launch_kill.
 * launch_clone makes the namespaces and maps their ids; on v2 the cgroups must exist by then.
 * launch_release sets init building the root, whose directories and cgroups must exist.
 * launch_finish waits until it is ready for commands. */
int launch_clone(const struct launch *launch, struct init *init, struct err *err);
int launch_release(const struct launch *launch, const struct init *init, struct err *err);
int launch_finish(struct init *init, struct err *err);

/* Kills init, and so every process of the sandbox, and waits until they are gone. */
void launch_kill(struct init *init);
