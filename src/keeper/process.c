#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/text.h"
#include "process_state.h"

#define NAMED_MAX 32
#define START_PATIENCE 2000
#define KILL_PATIENCE 10000
#define LOOK_AGAIN 2               /* nothing tells us when a process that a job started has gone */
#define TERMINAL_HOLDS (128 << 10) /* at most, beyond what it admits to */

struct processes {
    const struct store *store;
    const struct record *record;
    const struct cgroup *cgroup;
    struct backend *backend;
    struct loop *loop;
    struct process *list; /* those that are being tended */
    struct task_lock gate;
    int readers;
    int64_t last_use;
    int64_t oom_kills_blamed;
};

struct processes *processes_new(const struct store *store, const struct record *record,
                                const struct cgroup *cgroup, struct backend *backend,
                                struct loop *loop)
{
    struct processes *processes = memory_new(sizeof *processes);
    *processes = (struct processes){store, record, cgroup, backend, loop, .last_use = clock_now()};
    return processes;
}

int processes_lock_gate(struct task *task, struct processes *processes, struct err *err)
{
    return task_lock(task, &processes->gate) < 0 ? err_errno(err, NULL, "the sandbox is ending")
                                                 : 0;
}

void processes_unlock_gate(struct processes *processes)
{
    task_unlock(&processes->gate);
}

bool processes_gate_is_held(const struct processes *processes)
{
    return processes->gate.held;
}

void processes_add_readers(struct processes *processes, int count)
{
    processes->readers += count;
}

bool processes_are_in_demand(const struct processes *processes)
{
    return processes->gate.held || processes->readers > 0;
}

int processes_check_idle(const struct processes *processes, struct err *err)
{
    /* The back end cannot count one that init has yet to fork. */
    for (const struct process *process = processes->list; process; process = process->next)
        if (!process->state->exited)
            return 0;
    ssize_t count = processes->backend->operations->count(processes->backend, 1);
    return count < 0 ? err_errno(err, NULL, "cannot list the sandbox's processes") : count == 0;
}

bool processes_are_idle(const struct processes *processes)
{
    UNZEROED struct err unused;
    return processes_check_idle(processes, &unused) > 0;
}

bool processes_are_resting(const struct processes *processes)
{
    ssize_t waiting = 0;
    for (const struct process *process = processes->list; process; process = process->next) {
        if (!process->state->exited && (!process->interpreter || process->lent))
            return false;
        waiting += !process->state->exited;
    }
    return processes->backend->operations->count(processes->backend, (size_t)waiting + 1) ==
           waiting;
}

bool processes_have_jobs(const struct processes *processes)
{
    for (const struct process *process = processes->list; process; process = process->next)
        if (process->name || !process->state->exited)
            return true;
    return false;
}

int64_t processes_last_use(const struct processes *processes)
{
    return processes->last_use;
}

void processes_note_use(struct processes *processes)
{
    processes->last_use = clock_now();
}

void processes_note_oom_kills(struct processes *processes, int64_t count)
{
    processes->oom_kills_blamed = count;
}

static void drop_hold(struct process *process)
{
    if (--process->holders > 0)
        return;
    if (process->state)
        process->owner->backend->operations->release(process->state);
    logfile_close(&process->log);
    for (size_t i = 0; i < PROCESS_OUTPUTS; i++)
        fd_close(&process->outputs[i]);
    fd_close(&process->input);
    free(process->name);
    free(process);
}

void process_release(struct process **held)
{
    struct process *process = TAKE(*held);
    if (!process)
        return;
    if (process->attached)
        task_notify(&process->changed);
    process->attached = false;
    drop_hold(process);
}

static bool is_read_elsewhere(const struct process *process)
{
    return process->attached || process->lent;
}

static size_t read_output(struct process *process, int *output)
{
    UNZEROED char chunk[65536];
    ssize_t got = read(*output, chunk, sizeof chunk);
    /* A terminal ends with EIO. */
    if (got == 0 || (got < 0 && errno == EIO))
        fd_close(output);
    if (got > 0 && process->name)
        logfile_append(&process->log, chunk, (size_t)got);
    if (got >= 0 || *output < 0)
        task_notify(&process->changed);
    return got > 0 ? (size_t)got : 0;
}

/* The kernel counts its kills for the whole sandbox, so each is blamed on one process only. */
static enum logfile_killer find_killer(const struct process *process)
{
    struct processes *owner = process->owner;
    if (process->killer)
        return process->killer;
    if (process->state->lost)
        return owner->backend->operations->oom_kills_all &&
                       cgroup_oom_kills(owner->cgroup) > process->oom_kills
                   ? KILLER_MEMORY
                   : KILLER_SANDBOX;
    int64_t known =
        process->oom_kills > owner->oom_kills_blamed ? process->oom_kills : owner->oom_kills_blamed;
    if (process->state->exit_code != 128 + SIGKILL || cgroup_oom_kills(owner->cgroup) <= known)
        return KILLER_NONE;
    owner->oom_kills_blamed = known + 1;
    return KILLER_MEMORY;
}

/* All that it printed is in the log before the log says that it has exited. */
static void log_exit(struct process *process)
{
    const struct backend_process *state = process->state;
    for (size_t i = 0; i < PROCESS_OUTPUTS && !is_read_elsewhere(process); i++) {
        int waiting = 0;
        ioctl(process->outputs[i], FIONREAD, &waiting);
        waiting += process->terminal ? TERMINAL_HOLDS : 0;
        for (size_t got = 1; waiting > 0 && got > 0; waiting -= (int)got)
            got = read_output(process, &process->outputs[i]);
    }
    if (state->error) {
        AUTO_FREE char *line = string_format(
            "cowfold: cannot %s: %s\n",
            state->step == STEP_WORKDIR ? "enter the working directory" : "start the command",
            strerror(state->error));
        logfile_append(&process->log, line, strlen(line));
    }
    process->killer = find_killer(process);
    int exit_code = process->killer == KILLER_TIMEOUT ? EXIT_TIMEOUT : state->exit_code;
    logfile_finish_killed(&process->log, exit_code, process->killer);
}

/* The input is a second descriptor, so that the end of the output does not hang the terminal up. */
static void keep_terminal(struct process *process)
{
    AUTO_CLOSE int master = process_take_terminal(process);
    if (master < 0 || process->input >= 0)
        return;
    if (fd_set_nonblocking(master) == 0 &&
        (process->input = fcntl(master, F_DUPFD_CLOEXEC, 0)) >= 0)
        process->outputs[1] = fd_take(&master);
}

static void hear_news(struct process *process)
{
    process->owner->backend->operations->update(process->state);
    if (process->terminal)
        keep_terminal(process);
    if (process->state->exited && process->name)
        log_exit(process);
    processes_note_use(process->owner);
    task_notify(&process->changed);
}

static bool is_over(const struct process *process)
{
    return process->state->exited && process->outputs[0] < 0 && process->outputs[1] < 0;
}

static void tend(struct task *task, void *opaque)
{
    struct process *process = opaque;
    while (!is_over(process)) {
        /* Being woken by each report of its start would hold a command up. */
        struct pollfd fds[PROCESS_OUTPUTS + 1] = {
            [PROCESS_OUTPUTS] = {process->state->events, process->eager ? POLLIN : POLLRDHUP, 0}};
        for (size_t i = 0; i < PROCESS_OUTPUTS; i++)
            fds[i] =
                (struct pollfd){is_read_elsewhere(process) ? -1 : process->outputs[i], POLLIN, 0};
        if (task_await(task, &process->changed, fds, COUNT(fds), NO_DEADLINE) < 0)
            break;
        for (size_t i = 0; i < PROCESS_OUTPUTS; i++)
            if (fds[i].revents && !is_read_elsewhere(process))
                read_output(process, &process->outputs[i]);
        if (fds[PROCESS_OUTPUTS].revents)
            hear_news(process);
    }
    struct process **link = &process->owner->list;
    while (*link != process)
        link = &(*link)->next;
    *link = process->next;
    processes_note_use(process->owner);
    task_notify(&process->changed);
    drop_hold(process);
}

struct process *process_find(struct processes *processes, const char *name)
{
    for (struct process *process = processes->list; name && process; process = process->next)
        if (text_equal(process->name, name)) {
            process->holders++;
            return process;
        }
    return NULL;
}

static int check_room(const struct processes *processes, const char *name, struct err *err)
{
    size_t count = 0;
    if (settings_check_name("process", name, err) < 0)
        return -1;
    for (const struct process *process = processes->list; process; process = process->next) {
        if (text_equal(process->name, name))
            return err_set(err, ERR_EXISTS, "Stop it first, or choose another name.",
                           "the process '%s' is already running", name);
        count += process->name != NULL;
    }
    if (count >= NAMED_MAX)
        return err_set(err, ERR_POLICY, "Stop one of them.",
                       "the sandbox already has %d named processes", NAMED_MAX);
    return 0;
}

static int open_input(const struct job *job, int *theirs, int *ours)
{
    if (!job->open_input || job->terminal)
        return *theirs = fd_no_input();
    /* Opening /dev/stdin checks the pipe's mode. */
    return fd_pipe(theirs, ours) < 0 || fchmod(*ours, 0666) < 0 ? -1 : fd_set_nonblocking(*ours);
}

/* Fills `streams` as a front would, with one pipe for both outputs unless it is an interpreter. */
static int open_log(struct task *task, struct process *process, const struct job *job,
                    int streams[PROCESS_STREAMS], struct err *err)
{
    const struct processes *owner = process->owner;
    if (check_room(owner, process->name, err) < 0)
        return -1;
    if (fd_output_pipe(&streams[PROCESS_FRONT_STDOUT], &streams[PROCESS_STDOUT]) < 0 ||
        (job->interpreter &&
         fd_output_pipe(&streams[PROCESS_FRONT_STDERR], &streams[PROCESS_STDERR]) < 0))
        return err_errno(err, NULL, "cannot make a pipe");
    if (open_input(job, &streams[PROCESS_STDIN], &process->input) < 0)
        return err_errno(err, NULL, "cannot open the process's input");
    process->terminal = job->terminal;
    process->interpreter = job->interpreter;
    process->oom_kills = cgroup_oom_kills(owner->cgroup);
    return logfile_create(task, owner->store, owner->record->id, process->name, &process->log, err);
}

static struct process *spawn(struct task *task, struct processes *processes, const struct job *job,
                             int streams[PROCESS_STREAMS], struct err *err)
{
    struct backend *backend = processes->backend;
    AUTO_PROCESS struct process *process = memory_new(sizeof *process);
    *process = (struct process){.owner = processes,
                                .holders = 1,
                                .name = string_copy(job->name),
                                .log.fd = -1,
                                .outputs = {-1, -1},
                                .attached = !job->name,
                                .eager = job->terminal || job->announce || job->file_helper,
                                .input = -1};
    if (job->name && open_log(task, process, job, streams, err) < 0)
        return NULL;
    const int stdio[] = {streams[PROCESS_STDIN], streams[PROCESS_STDOUT],
                         streams[job->name && !job->interpreter ? PROCESS_STDOUT : PROCESS_STDERR]};
    process->state = backend->operations->spawn(task, backend, job, stdio, err);
    if (!process->state)
        return NULL;
    for (size_t i = 0; i < COUNT(stdio); i++)
        fd_close(&streams[i]);
    for (size_t i = 0; i < PROCESS_OUTPUTS; i++)
        process->outputs[i] = fd_take(&streams[PROCESS_FRONT_STDOUT + i]);
    process->next = processes->list;
    processes->list = process;
    process->holders++;
    task_start(processes->loop, tend, process);
    return TAKE(process);
}

struct process *process_spawn(struct task *task, struct processes *processes, const struct job *job,
                              int streams[PROCESS_STREAMS], struct err *err)
{
    if (!job->interpreter)
        return spawn(task, processes, job, streams, err);
    AUTO_PROCESS struct process *running = process_find(processes, job->name);
    if (running && running->interpreter)
        return TAKE(running);
    /* The front's streams last for one call only. */
    int own[PROCESS_STREAMS] = {-1, -1, -1, -1, -1};
    struct process *process = spawn(task, processes, job, own, err);
    for (size_t i = 0; i < COUNT(own); i++)
        fd_close(&own[i]);
    return process;
}

const struct backend_process *process_state(const struct process *process)
{
    return process->state;
}

int process_take_terminal(struct process *process)
{
    return fd_take(&process->state->terminal);
}

void process_close_output(struct process *process, enum process_stream stream)
{
    fd_close(&process->outputs[stream - PROCESS_STDOUT]);
    task_notify(&process->changed);
}

int process_wait(struct task *task, struct process *process, struct pollfd *also, int64_t deadline)
{
    return task_await(task, &process->changed, also, also != NULL, deadline);
}

static size_t signal_now(struct task *task, struct backend *backend, const struct process *process,
                         int signal, bool tree)
{
    return backend->operations->signal(task, backend, process ? process->state : NULL, signal,
                                       tree);
}

static void await_start(struct task *task, struct process *process)
{
    int64_t deadline = clock_deadline(START_PATIENCE);
    process->eager = true;
    task_notify(&process->changed);
    while (!process->state->started && !process->state->exited &&
           process_wait(task, process, NULL, deadline) > 0)
        continue;
}

void process_await_program(struct task *task, struct process *process)
{
    int64_t deadline = clock_deadline(KILL_PATIENCE);
    while (!process->state->announced && !process->state->exited &&
           process_wait(task, process, NULL, deadline) > 0)
        continue;
}

void process_signal(struct task *task, struct process *process, int signal, bool tree)
{
    await_start(task, process);
    signal_now(task, process->owner->backend, process, signal, tree);
}

bool process_resize_inside(struct task *task, struct process *process, uint16_t rows,
                           uint16_t columns)
{
    struct backend *backend = process->owner->backend;
    if (!backend->operations->resize)
        return false;
    await_start(task, process);
    backend->operations->resize(task, backend, process->state, rows, columns);
    return true;
}

/* With no process, all but init. */
static bool kill_tree(struct task *task, struct backend *backend, const struct process *process)
{
    int64_t deadline = clock_deadline(KILL_PATIENCE);
    /* Two empty rounds, because pids wrap round and one round may then pass a process by. */
    for (int empty_rounds = 0; empty_rounds < 2;) {
        /* All are stopped before any is killed: a fork bomb would refill each slot that we free. */
        size_t found = signal_now(task, backend, process, SIGSTOP, true);
        found += signal_now(task, backend, process, SIGKILL, true);
        empty_rounds = found == 0 && (!process || process->state->exited) ? empty_rounds + 1 : 0;
        if (empty_rounds == 0 &&
            (clock_now() > deadline || task_poll(task, NULL, 0, clock_deadline(LOOK_AGAIN)) < 0))
            return false;
    }
    return true;
}

bool processes_kill_all(struct task *task, struct processes *processes, enum logfile_killer killer)
{
    for (struct process *process = processes->list; process; process = process->next)
        process->killer = killer;
    return kill_tree(task, processes->backend, NULL);
}

void process_kill(struct task *task, struct process *process)
{
    await_start(task, process);
    kill_tree(task, process->owner->backend, process);
}

int process_await_exit(struct task *task, struct process *process, int64_t deadline)
{
    while (!process->state->exited && clock_now() < deadline)
        if (process_wait(task, process, NULL, deadline) < 0)
            return -1;
    return process->state->exited;
}

void process_limit_time(struct task *task, struct process *process, int64_t deadline)
{
    if (process_await_exit(task, process, deadline) != 0)
        return;
    process->killer = KILLER_TIMEOUT;
    process_kill(task, process);
}

void process_stop(struct task *task, struct process *process, int64_t grace)
{
    int64_t deadline = clock_deadline(grace);
    process->killer = KILLER_REQUEST;
    process_signal(task, process, SIGTERM, true);
    while (signal_now(task, process->owner->backend, process, 0, true) > 0 &&
           clock_now() < deadline && task_poll(task, NULL, 0, clock_deadline(LOOK_AGAIN)) == 0)
        continue;
    process_kill(task, process);
    for (deadline = clock_deadline(grace);
         !is_over(process) && process_wait(task, process, NULL, deadline) > 0;)
        continue;
}
