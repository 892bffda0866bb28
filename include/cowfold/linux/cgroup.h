/* Memory, CPU and process limits, on cgroup v2 or v1 behind one interface. A sandbox's cgroups
 * nest beneath the caller's own, so that a CI job's limits still hold, and bind the workload but
 * not init or the keeper. */
#pragma once

#include <stdint.h>

#include "cowfold/base/strv.h"

enum controller {
    CONTROLLER_MEMORY,
    CONTROLLER_CPU,
    CONTROLLER_PIDS,
    CONTROLLERS,
};

#define CGROUP_PIDS_MOST 4194304 /* the kernel takes no higher limit */

/* 0 is no limit. */
struct cgroup_limits {
    int64_t memory;
    double cpus;
    int64_t cpu_shares;
    int64_t pids;
};

/* Where this process may make cgroups. */
struct cgroup_host {
    bool brief; /* set by a front that outlives its sandboxes, and so may share a scope */
    bool prepared;
    bool unified;
    char *parents[CONTROLLERS]; /* NULL where a controller cannot be used */
    struct err obstacle;        /* why not, and the fix */
    bool seated;
    int seat; /* which keeps a shared scope alive */
};

/* Finds the places not yet found. On v2 this may move the calling process, and no other, into a
 * leaf of its own cgroup or into a scope that it asks systemd for. That scope is what competes with
 * other fronts for a processor, so it gets `cpu_shares` (0 for the default). */
void cgroup_host_prepare(struct cgroup_host *host, int64_t cpu_shares);

/* On v2 a delegated cgroup can be used only once no process is in it. A process that will have
 * children before it prepares calls this first. It asks nothing of systemd. */
void cgroup_host_step_aside(void);
void cgroup_host_done(struct cgroup_host *host);

/* Finds the directory of this process's cgroup in a v1 hierarchy. Returns 1 if it can reach one. */
int cgroup_host_own_legacy(const char *controller, char **path, struct err *err);

const char *cgroup_controller_name(enum controller controller);

/* The v2 weight for v1's shares, or for 0 the default. */
int64_t cgroup_cpu_weight(int64_t shares);

/* One sandbox's cgroups. */
struct cgroup {
    bool unified;
    char *paths[CONTROLLERS]; /* where the workload goes; NULL for a controller that is not used */
    int init_dir;             /* v2: where init goes */
    /* What a command joins by: on v2 one directory, on v1 each `tasks` file. */
    int joins[CONTROLLERS];
    size_t join_count;
    int oom_events;
};

#define CGROUP_NONE ((struct cgroup){.init_dir = -1, .oom_events = -1})

/* Names a sandbox's cgroups without making them, and adds to `roots` what cgroup_remove takes. */
void cgroup_plan(const struct cgroup_host *host, const char *id, const bool used[CONTROLLERS],
                 struct cgroup *cgroup, struct strv *roots);

/* `owner` is the host's id for the sandbox's root. No command may join until cgroup_limit. */
int cgroup_create(struct cgroup *cgroup, uint32_t owner, struct err *err);
int cgroup_limit(struct cgroup *cgroup, const struct cgroup_limits *limits, struct err *err);
void cgroup_done(struct cgroup *cgroup);

/* Fails if one of these limits has no cgroup to hold it, or is below what the workload uses. */
int cgroup_check_change(const struct cgroup *cgroup, const struct cgroup_limits *limits,
                        struct err *err);
/* Sets those that are not 0. After a failure, some may have been set. */
int cgroup_change(const struct cgroup *cgroup, const struct cgroup_limits *limits, struct err *err);

/* Removes whatever of them exists, waiting briefly for dying processes. */
int cgroup_remove(const struct strv *roots, struct err *err);

/* -1 where the controller is not used. */
struct cgroup_usage {
    int64_t memory;
    int64_t memory_peak;
    int64_t throttled; /* periods in which the CPU limit held it back */
    int64_t forks_refused;
};

int64_t cgroup_oom_kills(const struct cgroup *cgroup);
void cgroup_read_usage(const struct cgroup *cgroup, struct cgroup_usage *usage);
