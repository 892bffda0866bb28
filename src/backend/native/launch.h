/* From clone to a filtered init. */
#pragma once

#include <sys/resource.h>

#include "cowfold/base/task.h"
#include "cowfold/linux/cgroup.h"
#include "cowfold/linux/mounts.h"
#include "cowfold/proto/init_protocol.h"
#include "cowfold/store/record.h"

/* The hold on a sandbox's PID 1. Descriptors are -1 when there is none. */
struct init {
    pid_t pid;
    int pidfd;   /* for namespace_call too */
    int control; /* see init_protocol.h */
    int proc;    /* the sandbox's own /proc */
};

#define INIT_NONE ((struct init){.pid = -1, .pidfd = -1, .control = -1, .proc = -1})

struct launch {
    const struct store *store;
    const struct record *record;
    const struct cgroup *cgroup;
    struct root_plan *plan;
    const struct strv *owners;
    int program;
    struct rlimit open_files;
    int user_namespace; /* -1, or an earlier init's, to be used again */
};

/* owners.c: the uids, as text, that stand in for root; and whether USER[:GROUP] is one of them. */
void owners_find(const struct idmap *map, const struct record *record, struct strv *owners);
bool owners_include(const struct strv *owners, const struct record *record, const char *user);

/* What init is told of its sandbox. */
int launch_describe(const struct launch *launch, struct init_setup *setup, struct err *err);

/* Four steps, so that the caller can work while init does. After a failure, call launch_kill.
 * launch_clone starts it on every namespace but the network's; on v2 the cgroups must exist by
 * then. launch_release sets it building the root, whose id maps, directories and cgroups must
 * exist. launch_connect gives it the network namespace, the last thing that it needs. launch_finish
 * waits until it is ready for commands. */
int launch_clone(const struct launch *launch, struct init *init, struct err *err);
int launch_release(const struct init *init, struct err *err);
int launch_connect(const struct launch *launch, int network, const struct init *init,
                   struct err *err);
int launch_finish(struct task *task, struct init *init, struct err *err);

/* Before launch_finish, if the user namespace is new: gets the sandbox's own /proc/sys, which can
 * be written, or -1 if it is to have none. */
int launch_borrow_sysctls(const struct init *init, int *sysctls, struct err *err);

/* In the child: tells launch_finish which step has set errno, and exits. */
__attribute__((noreturn)) void launch_fail(int control, const char *action, const char *object);

/* Kills init, and so every process of the sandbox, and waits until they are gone. */
void launch_kill(struct task *task, struct init *init);
