#pragma once
/* The native back end's state, and its operations by file. */

#include "cowfold/backend/backend.h"
#include "launch.h"

struct native {
    struct backend backend; /* first, so that an operation can find the rest */
    struct backend_setup setup;
    struct init init;
    int user_namespace; /* these two outlast an init */
    int net_namespace;
    int doomed_mounts;  /* a dead init's mount namespace, or -1 */
    struct strv frozen; /* pids */
    struct strv owners; /* as the last boot found them */

    struct native_process *waiting; /* a file helper between two jobs, or NULL */
    uint64_t era;                   /* a new one begins with each fork and each signal */
};

struct native_process {
    struct backend_process state; /* first, likewise */
    pid_t pid;                    /* inside the sandbox */
    int marker;                   /* its cgroup namespace */
    bool in_guest;
    int32_t mark; /* which a guest has in place of a marker */
    int lock;     /* which is held until it exits, or -1 */
    /* For a file helper. */
    struct native *native;
    char *user;
    uint64_t era; /* of its birth. It is given no job in a later one */
    bool done;    /* it has succeeded, and been dismissed */
};

static inline struct native *native_of(struct backend *backend)
{
    return (struct native *)backend;
}

/* native.c. Another back end may begin with a `struct native`, and give it to these. */
struct native native_new(const struct backend_operations *operations,
                         const struct backend_setup *setup);
struct cgroup_limits native_limits(const struct limit_settings *asked);
int native_begin_boot(struct backend *backend, struct root_plan *plan,
                      struct backend_network *network, struct err *err);
int native_finish_boot(struct task *task, struct backend *backend, struct shares *shares,
                       struct err *err);
void native_halt(struct task *task, struct backend *backend, bool doomed);
int native_work(struct task *task, struct backend *backend, struct worker worker, cJSON **reply,
                struct err *err);
int native_remove_tree(struct backend *backend, const char *path, struct err *err);

/* init_client.c */
struct backend_process *native_spawn(struct task *task, struct backend *backend,
                                     const struct job *job, const int stdio[3], struct err *err);
/* The same, by the init at the other end of `control`, with more of init_spawn_flag. */
struct backend_process *native_spawn_on(struct task *task, struct native *native, int control,
                                        const struct job *job, uint32_t flags, const int stdio[3],
                                        struct err *err);
void native_update(struct backend_process *process);
void native_release(struct backend_process *process);
/* For `count`: 1 if one of the processes is a file helper that only waits, and otherwise 0. */
size_t native_count_waiting(const struct native *native);

/* process_tree.c */
size_t native_signal(struct task *task, struct backend *backend,
                     const struct backend_process *process, int signal, bool tree);
ssize_t native_count(struct backend *backend, size_t most);
int native_freeze(struct task *task, struct backend *backend, struct err *err);
void native_thaw(struct backend *backend);

/* measure.c */
int native_measure(struct task *task, struct backend *backend, struct measurement *found,
                   struct err *err);
/* The same for a child of ours and its descendants. */
int native_measure_tree(struct task *task, struct backend *backend, pid_t pid,
                        struct measurement *found, struct err *err);

/* memory_state.c */
bool native_holds_memory(struct backend *backend, const struct root_plan *plan);

/* ports.c */
uint16_t native_next_listener(struct backend *backend, uint16_t from);
int native_dial_udp(struct backend *backend, const struct address *address, uint16_t port);
int native_dial(struct task *task, struct backend *backend, const struct address *address,
                uint16_t port);

/* share_mount.c. After a failure, some shares may be mounted. */
int native_mount(struct backend *backend, struct shares *shares, struct err *err);
int native_unmount(struct backend *backend, struct shares *shares, struct err *err);

/* share_view.c */
extern const struct view_operations native_view;
int native_cover(struct backend *backend, const struct shares *shares, const struct share *share,
                 const struct strv *paths, struct err *err);
