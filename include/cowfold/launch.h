/* From clone to a filtered init. */
#pragma once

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

struct launch {
    const struct store *store;
    const struct record *record;
    const struct cgroup *cgroup;
    struct root_plan *plan;
    int program; /* from launch_load_program */
    /* If not -1, the user and network namespaces of an earlier init, to be used again. */
    int user_namespace;
    int net_namespace;
};

/* Copies cowfold-init into a sealed memfd, so that no sandbox holds a file of the host. */
int launch_load_program(struct err *err);

/* Clones init, maps its ids and sets it building the root. Its namespaces exist on return, so the
 * caller can do other work before launch_finish waits for it. After a failure, call launch_kill. */
int launch_begin(const struct launch *launch, struct init *init, struct err *err);
int launch_finish(struct init *init, struct err *err);

/* Kills init, and so every process of the sandbox, and waits until they are gone. */
void launch_kill(struct init *init);
