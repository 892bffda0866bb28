/* The keeper: one process for each sandbox, outside its pid namespace and its limits. It owns the
 * lock, the cgroups, the mounts and the deadlines, serves any front on its socket, and cleans up.
 * Each connection is a task that carries one request (channel.h). */
#pragma once

#include "cowfold/backend/launch.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/task.h"

struct network;
struct shares;
struct process;

/* See disk.h. */
struct disk_watch {
    bool watching;
    bool judging; /* a measurement is under way */
    int64_t used; /* at the last measurement; -1 if there are files but no measurement yet */
    int64_t measured;
    int64_t rest_until; /* measuring takes at most a third of the time */
    int64_t free;       /* on the store's filesystem, at the last look */
    int64_t growth;     /* of that filesystem since the last measurement */
    unsigned overruns;  /* how often the sandbox's processes have been killed */
};

struct keeper {
    const struct store *store;
    struct record *record;
    int dir; /* the sandbox's directory, locked; the working directory is the store */
    struct loop *loop;
    struct cgroup cgroup;
    struct init init;
    int program;
    int user_namespace; /* these two outlast an init */
    int net_namespace;
    struct rlimit open_files; /* the creator's limit, which the workload gets */
    struct network *network;
    struct shares *workspace;
    /* Held to start a command, and by whoever needs an idle sandbox to stay idle across a wait. */
    struct task_lock gate;
    struct process *processes;
    struct task *init_watcher;
    struct disk_watch disk;
    size_t unsynced; /* snapshots that are not yet known to be on the disk */

    int64_t last_used;
    const char *end_reason; /* NULL until it is ending */
    bool discard;           /* whether the files go too */
    bool retired;
    struct buf mourners; /* the sockets, as ints, of those who wait for the end */
};

struct keeper_request {
    struct task *task;
    struct keeper *keeper;
    int socket;
    const cJSON *body;    /* its "op" chose the handler */
    int fds[FD_PASS_MAX]; /* passed with it, or -1; closed afterwards unless taken */
    cJSON *reply;         /* an object for the handler to fill */
};

/* A table of these ends with a row that has no op. */
struct keeper_handler {
    const char *op;
    int (*serve)(struct keeper_request *request, struct err *err);
};

/* Whether init is the sandbox's only process. */
bool keeper_is_idle(const struct keeper *keeper);

/* The same as 1 or 0, for a caller that must not take a failure to look for either. */
int keeper_check_idle(const struct keeper *keeper, struct err *err);

/* Ends every task, and then the sandbox. `reason` completes "the sandbox ...". */
void keeper_end(struct keeper *keeper, bool discard, const char *reason);

/* Ends an idle sandbox that is not persistent, and at once takes it out of every list and frees its
 * name, so that nobody need wait for the rest. Returns false, having done nothing, for any other.
 */
bool keeper_retire(struct keeper *keeper);

/* What a front gives the process that it has forked to be a keeper. */
struct keeper_start {
    const struct store *store;
    const struct cgroup_host *cgroups;
    struct record *record;
    bool resume; /* the sandbox's directory exists */
    int program;
    int lifeline; /* or -1 */
    int creator;  /* gets the description once we listen, and {} once init is ready; or an error */
};

__attribute__((noreturn)) void keeper_main(const struct keeper_start *start);

/* Serves requests on a listening socket until the sandbox ends. */
void keeper_listen(struct keeper *keeper, int listener);
cJSON *keeper_describe(const struct keeper *keeper);

int keeper_plan_root(const struct keeper *keeper, struct root_plan *plan, struct err *err);

/* Launches the first init on the sandbox's files. It is at work between the two calls. */
int keeper_begin_boot(struct keeper *keeper, struct err *err);
int keeper_finish_boot(struct keeper *keeper, struct err *err);

/* After keeper_halt: launches another, in the same user and network namespaces. */
int keeper_reboot(struct keeper *keeper, struct err *err);
int keeper_open_namespace(const struct keeper *keeper, const char *kind, struct err *err);

/* Deletes a tree in the store that the sandbox's ids may own. */
int keeper_remove_tree(const struct keeper *keeper, const char *path, struct err *err);

/* Kills every process, and releases every mount. */
void keeper_halt(struct keeper *keeper);
