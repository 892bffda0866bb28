/* The keeper's side of commands and file helpers. job.h is the front's. */
#pragma once

#include "cowfold/keeper/keeper.h"
#include "cowfold/proto/init_protocol.h"

struct process {
    struct process *next;
    char *name; /* of a background process */
    int report;
    int marker;   /* its cgroup namespace */
    int terminal; /* the master, until the front takes it */
    pid_t pid;    /* inside the sandbox */
    bool exited;
    bool lost; /* with init */
    int exit_code;
    int64_t resident; /* see init_report; in bytes */
    bool failed;      /* it never ran, or a file operation failed */
    enum init_step step;
    int error;
};

#define PROCESS_NONE ((struct process){.report = -1, .marker = -1, .terminal = -1})

/* Has init start what the request's body describes (see job.h), and adds it to keeper->processes
 * until process_release. */
int process_spawn(const struct keeper_request *request, const int stdio[3], struct process *process,
                  struct err *err);
void process_release(struct keeper *keeper, struct process *process);

/* Takes in what has arrived on process->report. */
void process_update(struct process *process);

/* Signals the process itself or, with `all`, everything that it started too. Returns how many. */
size_t process_signal(const struct keeper *keeper, const struct process *process, int signal,
                      bool all);

/* Kills the process and everything that it started, and nothing else, and waits for them. With no
 * process, kills all but init. */
void process_kill(struct task *task, const struct keeper *keeper, struct process *process);

/* Stops every process but init, and adds the pids of those that were running to `frozen`. Thaw
 * them after a failure too. */
int process_freeze(struct task *task, const struct keeper *keeper, struct strv *frozen,
                   struct err *err);
void process_thaw(const struct keeper *keeper, const struct strv *frozen);

/* How many processes the sandbox has beside init, counting no further than `most`. Returns -1
 * with errno if that cannot be seen. */
ssize_t process_count(const struct keeper *keeper, size_t most);

/* "run" (process_run.c); "start-process", "await-port" and "stop-process" (process_background.c).
 */
extern const struct keeper_handler process_run_handlers[];
extern const struct keeper_handler process_background_handlers[];
