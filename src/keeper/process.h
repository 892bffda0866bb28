#pragma once
/* A sandbox's processes. A command, a file helper and a background process are one object, with one
 * life cycle: it is spawned, a task tends it until it has exited and its output has ended, and it
 * is freed when nobody holds it any more.
 *
 * Its output goes straight to the front that is attached to it. Without one the keeper reads it,
 * into a log if the process has a name, and otherwise only so that what it left running can go on.
 * The keeper also holds a named one's input or terminal, if it has one.
 */

#include "cowfold/backend/backend.h"
#include "cowfold/store/logfile.h"

struct processes;
struct process;

struct processes *processes_new(const struct store *store, const struct record *record,
                                const struct cgroup *cgroup, struct backend *backend,
                                struct loop *loop);

/* The gate is held to spawn, and by whoever needs an idle sandbox to stay idle across a wait. */
int processes_lock_gate(struct task *task, struct processes *processes, struct err *err);
void processes_unlock_gate(struct processes *processes);
bool processes_gate_is_held(const struct processes *processes);
/* A request that reads the sandbox's files without the gate counts itself in, and then out. */
void processes_add_readers(struct processes *processes, int count);
/* Whether there is such a request, or the gate is held. */
bool processes_are_in_demand(const struct processes *processes);

/* Whether init is the only process: 1 or 0, or -1 if that cannot be seen, which the second takes
 * for no. */
int processes_check_idle(const struct processes *processes, struct err *err);
bool processes_are_idle(const struct processes *processes);
/* Whether the only others are interpreters that wait for code. */
bool processes_are_resting(const struct processes *processes);
/* Whether a job that was spawned is still at work. */
bool processes_have_jobs(const struct processes *processes);

/* When a process last ended, or the sandbox was said to be in use. */
int64_t processes_last_use(const struct processes *processes);
void processes_note_use(struct processes *processes);

/* So many of the sandbox's OOM kills have been reported with a command. */
void processes_note_oom_kills(struct processes *processes, int64_t count);

/* Kills all but init, and waits for them. Returns whether they are gone. */
bool processes_kill_all(struct task *task, struct processes *processes, enum logfile_killer killer);

/* The descriptors of an attached front. */
enum process_stream {
    PROCESS_STDIN,
    PROCESS_STDOUT,
    PROCESS_STDERR,
    PROCESS_FRONT_STDOUT, /* copies of the ends that it reads */
    PROCESS_FRONT_STDERR,
    PROCESS_STREAMS,
};

/* With the gate held. A job without a name is attached to `streams`, which the process takes. The
 * caller holds the result. An interpreter that is running already is returned as it is. */
struct process *process_spawn(struct task *task, struct processes *processes, const struct job *job,
                              int streams[PROCESS_STREAMS], struct err *err);
/* Holds the process of that name, if it or anything that it started still has its output. */
struct process *process_find(struct processes *processes, const char *name);
/* Lets go of it, and detaches any front. */
void process_release(struct process **process);
#define AUTO_PROCESS AUTO(process_release)

const struct backend_process *process_state(const struct process *process);
/* The master of its terminal, once; otherwise -1. */
int process_take_terminal(struct process *process);

/* Returns false, having done nothing, unless the terminal is a socket. */
bool process_resize_inside(struct task *task, struct process *process, uint16_t rows,
                           uint16_t columns);

/* The front wants no more of that stream, so the next write to it fails, as on any pipe. */
void process_close_output(struct process *process, enum process_stream stream);

/* As task_await, with any change of the process as the condition. `also` may be NULL. */
int process_wait(struct task *task, struct process *process, struct pollfd *also, int64_t deadline);
/* For a job with `announce`: waits until its program has been found, or it has exited. */
void process_await_program(struct task *task, struct process *process);
/* Signals it, and with `tree` all that it started. One that is still starting is waited for. */
void process_signal(struct task *task, struct process *process, int signal, bool tree);
/* Kills it and all that it started, and nothing else, and waits for them. */
void process_kill(struct task *task, struct process *process);
/* The same, after SIGTERM and up to `grace` milliseconds, and waits until its log is complete. */
void process_stop(struct task *task, struct process *process, int64_t grace);

/* Waits for its exit: 1, or 0 at the deadline, or -1 if cancelled. */
int process_await_exit(struct task *task, struct process *process, int64_t deadline);
/* The same, but at the deadline kills it, and its log says that it timed out. */
void process_limit_time(struct task *task, struct process *process, int64_t deadline);

/* A front that waits on a named process. Each function below fails if it hangs up. */
struct process_caller {
    struct task *task;
    int socket;
    int64_t deadline;
};

/* One front at a time uses the input, so that what two of them write is never mixed. */
int process_take_turn(const struct process_caller *caller, struct process *process,
                      struct err *err);
void process_end_turn(struct process *process);

/* Copies the regular file `source`, unless it is -1, to the input as fast as that is read. */
int process_write(const struct process_caller *caller, struct process *process, int source,
                  const struct input_request *request, struct input_reply *reply, struct err *err);
int process_resize(const struct process_caller *caller, struct process *process, int64_t rows,
                   int64_t columns, struct err *err);
/* Waits until its log is longer than `cursor`, it has exited, or the deadline has passed. */
int process_await_output(const struct process_caller *caller, struct process *process,
                         int64_t cursor, struct err *err);
