#pragma once
/* How a sandbox is isolated. A back end is a table of operations, and nothing outside src/backend
 * reads a sandbox's /proc or joins its namespaces.
 *
 * Every back end works within the store's id map, the keeper's cgroups and a network namespace that
 * leads only to the gateway and a private network. It may keep count of processes from outside or
 * ask its init, and so no operation hands out a pid. Between a halt and the next boot, those on
 * processes find none. */

#include <sys/resource.h>

#include "cowfold/base/worker.h"
#include "cowfold/linux/bridge.h"
#include "cowfold/linux/cgroup.h"
#include "cowfold/linux/mounts.h"
#include "cowfold/project/view.h"
#include "cowfold/proto/gateway.h"
#include "cowfold/proto/init_protocol.h"
#include "cowfold/proto/messages.h"
#include "cowfold/spec/address.h"

/* All of it must outlast the back end. */
struct backend_setup {
    const struct store *store;
    const struct record *record;
    struct cgroup *cgroup;    /* planned; the first boot makes it */
    int program;              /* cowfold-init */
    struct rlimit open_files; /* for the workload */
};

/* A place in a private network. */
struct backend_member {
    struct bridge bridge; /* BRIDGE_NONE for a sandbox that is in none */
    uint32_t port;
    struct address address;
};

/* The network namespace, which the first boot makes and later ones keep. */
struct backend_network {
    bool open; /* connections and lookups are brought to `sockets` */
    bool ipv6;
    struct backend_member member;
    int sockets[GATEWAY_SOCKETS]; /* filled in, and the caller's to close */
};

/* One process that was spawned, and what is known of it so far. */
struct backend_process {
    int events;     /* readable when `update` has news, and hung up when that includes the exit */
    bool started;   /* it, and all that it starts, can be signalled */
    int terminal;   /* the master or a socket that stands for it, until someone takes it; or -1 */
    bool announced; /* its program was found, if the job asked to hear of that */
    bool exited;
    bool lost; /* with init */
    int exit_code;
    int64_t resident;
    enum init_step step; /* which failed, if `error` is not 0 */
    int error;
};

struct backend {
    const struct backend_operations *operations;
    int ended; /* after a boot: readable once the sandbox has died */
};

struct backend_operations {
    struct backend *(*create)(const struct backend_setup *setup);
    /* What the cgroups must allow, for the workload to have what was asked. */
    struct cgroup_limits (*limits)(const struct limit_settings *asked);
    bool pids_are_fixed; /* from a boot to its halt */
    bool oom_kills_all;  /* one kill for memory ends every process */

    /* A boot has two halves, so that the caller can prepare the shares while the root is built.
     * After a failure of either, halt. */
    int (*begin_boot)(struct backend *backend, struct root_plan *plan,
                      struct backend_network *network, struct err *err);
    int (*finish_boot)(struct task *task, struct backend *backend, struct shares *shares,
                       struct err *err);
    /* For an idle sandbox, so that its shares can be prepared afresh in between. */
    int (*unmount)(struct backend *backend, struct shares *shares, struct err *err);
    int (*mount)(struct backend *backend, struct shares *shares, struct err *err);
    /* While processes run. The first hides `paths` until the next mount, and makes an overlay look
     * at the host afresh. */
    int (*cover)(struct backend *backend, const struct shares *shares, const struct share *share,
                 const struct strv *paths, struct err *err);
    const struct view_operations *view;
    /* Returns when every process is dead. If the files are `doomed`, unmounting them, which is
     * slow, may wait for remove_tree. */
    void (*halt)(struct task *task, struct backend *backend, bool doomed);

    /* The job's user, directory and environment are complete. A file helper that has the sandbox to
     * itself may wait for the next file job: it then counts as exited, and is gone before any
     * command starts. So a helper's end does not always hang `events` up. */
    struct backend_process *(*spawn)(struct task *task, struct backend *backend,
                                     const struct job *job, const int stdio[3], struct err *err);
    void (*update)(struct backend_process *process);
    void (*release)(struct backend_process *process);
    /* Signals a process, with `tree` all that it has started too, and returns how many there were.
     * With no process, signals all but init. */
    size_t (*signal)(struct task *task, struct backend *backend,
                     const struct backend_process *process, int signal, bool tree);
    /* For a terminal that is a socket. NULL where each is a master, which its holder resizes. */
    void (*resize)(struct task *task, struct backend *backend,
                   const struct backend_process *process, uint16_t rows, uint16_t columns);
    /* Counts the processes beside init, no further than `most`. -1 with errno if it cannot. */
    ssize_t (*count)(struct backend *backend, size_t most);
    int (*measure)(struct task *task, struct backend *backend, struct measurement *found,
                   struct err *err);
    /* Pauses every process but init. Thaw after a failure too. */
    int (*freeze)(struct task *task, struct backend *backend, struct err *err);
    void (*thaw)(struct backend *backend);
    /* For an idle sandbox: whether a halt might lose files in the plan's tmpfs, or IPC objects. */
    bool (*holds_memory)(struct backend *backend, const struct root_plan *plan);

    /* The lowest TCP port that listens and is not below `from`, or 0. */
    uint16_t (*next_listener)(struct backend *backend, uint16_t from);
    /* A non-blocking socket that has begun to connect inside the sandbox, or -1. */
    int (*dial)(struct task *task, struct backend *backend, const struct address *address,
                uint16_t port);
    /* The same for UDP. NULL in a back end that refuses to publish such a port. */
    int (*dial_udp)(struct backend *backend, const struct address *address, uint16_t port);

    /* Before a use of `view`: has the host close the files that the sandbox has closed, which would
     * look as if they were being written. NULL where that is always so at once. */
    void (*close_files)(struct task *task, struct backend *backend);
    /* As worker_call, with power over the sandbox's files and the store's descriptor kept. */
    int (*work)(struct task *task, struct backend *backend, struct worker worker, cJSON **reply,
                struct err *err);
    /* After a halt: deletes a tree of the store that the sandbox's ids may own, and blocks. */
    int (*remove_tree)(struct backend *backend, const char *path, struct err *err);
};

/* The host's own kernel: namespaces and a seccomp filter. */
extern const struct backend_operations backend_native;
/* gVisor's kernel, inside the namespaces of a native sandbox. */
extern const struct backend_operations backend_gvisor;

/* The one that the record's settings name. */
struct backend *backend_create(const struct backend_setup *setup);
