/* Asking init for a process, and hearing back.
 *
 * A file helper that was born alone waits for the next file job, which saves a fork and an exit. It
 * is dismissed before anything else starts, and is not kept if something has during its job. So no
 * workload can see, signal or starve a helper that waits, or lose a pid to one. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/spawn.h"
#include "cowfold/base/text.h"
#include "native.h"

#define DISMISSAL_PATIENCE 2000

static int pack(const struct native *native, const struct job *job, uint32_t flags,
                struct buf *message, struct err *err)
{
    AUTO_STRV struct strv strings = {0};
    STRV_ADD(&strings, job->user, job->workdir);
    strv_add_all(&strings, &job->argv);
    strv_add_all(&strings, &job->env);
    bool stands_in = owners_include(&native->owners, native->setup.record, job->user);
    struct init_spawn spawn = {
        .flags = (job->file_helper ? INIT_FILE_HELPER : 0U) | (job->terminal ? INIT_TERMINAL : 0U) |
                 (job->workdir_in_workspace ? INIT_WORKDIR_IN_WORKSPACE : 0U) |
                 (job->make_workdir ? INIT_MAKE_WORKDIR : 0U) | (stands_in ? INIT_STAND_IN : 0U) |
                 (job->announce ? INIT_ANNOUNCE : 0U) | flags,
        .argument_count = (uint32_t)job->argv.count,
        .variable_count = (uint32_t)job->env.count,
        .rows = (uint16_t)job->rows,
        .columns = (uint16_t)job->columns,
    };
    buf_add(message, &spawn, sizeof spawn);
    STRV_FOREACH (string, &strings)
        buf_add(message, string, strlen(string) + 1);
    spawn.size = (uint32_t)(message->length - sizeof spawn);
    memcpy(message->data, &spawn, sizeof spawn);
    if (job->argv.count == 0 || spawn.size > INIT_STRINGS_SIZE ||
        strings.count + 3 > INIT_STRINGS_MAX)
        return err_set(err, ERR_ARGUMENT, "Put long input in a file, or on standard input.",
                       "the command is empty, or with its environment is over 2 MiB");
    return 0;
}

static int send_spawn(struct task *task, int control, const struct buf *message, const int fds[4])
{
    ssize_t sent;
    while ((sent = fd_send(control, message->data, message->length, fds, 4)) < 0)
        if (errno != EAGAIN || task_wait(task, control, POLLOUT, NO_DEADLINE) < 0)
            return -1;
    return task_write(task, control, message->data + sent, message->length - (size_t)sent,
                      NO_DEADLINE);
}

static bool hand_over(const struct native *native, const struct job *job, const struct buf *message,
                      const int stdio[3])
{
    const struct native_process *helper = native->waiting;
    /* A directory is made with init's privileges, which a helper has given up. */
    return job->file_helper && !job->make_workdir && !job->workdir_in_workspace && !job->terminal &&
           helper->era == native->era && text_equal(helper->user, job->user) &&
           message->length <= INIT_NEXT_JOB_SIZE &&
           fd_send(helper->state.events, message->data, message->length, stdio, 3) >= 0;
}

/* Init hangs up once it has reaped the helper. */
static void dismiss(struct task *task, struct native *native)
{
    struct backend_process *helper = &native->waiting->state;
    shutdown(helper->events, SHUT_WR);
    if (task_wait(task, helper->events, POLLRDHUP, clock_deadline(DISMISSAL_PATIENCE)) < 0) {
        native_update(helper);
        native->backend.operations->signal(task, &native->backend, helper, SIGKILL, false);
    }
    native->waiting = NULL;
    native_release(helper);
}

size_t native_count_waiting(const struct native *native)
{
    return native->waiting &&
           task_poll(NULL, &(struct pollfd){native->waiting->state.events, POLLRDHUP, 0}, 1, 0) ==
               0;
}

struct backend_process *native_spawn_on(struct task *task, struct native *native, int control,
                                        const struct job *job, uint32_t flags, const int stdio[3],
                                        struct err *err)
{
    AUTO_BUF struct buf message = {0};
    AUTO_CLOSE int ours = -1;
    AUTO_CLOSE int theirs = -1;
    if (pack(native, job, flags, &message, err) < 0)
        return NULL;
    if (native->waiting && hand_over(native, job, &message, stdio))
        return &TAKE(native->waiting)->state;
    native->era++;
    if (native->waiting)
        dismiss(task, native);
    if (fd_pair(SOCK_SEQPACKET | SOCK_NONBLOCK, &ours, &theirs) < 0 ||
        send_spawn(task, control, &message, (int[]){theirs, stdio[0], stdio[1], stdio[2]}) < 0) {
        if (errno == EPIPE || errno == ECONNRESET)
            err_set(err, ERR_NOT_FOUND, "Make a new one. Only a named sandbox starts again.",
                    "the sandbox has ended: it lost its init");
        else
            err_errno(err, NULL, "cannot pass the command to the sandbox's init");
        return NULL;
    }
    struct native_process *process = memory_new(sizeof *process);
    *process = (struct native_process){{.events = fd_take(&ours), .terminal = -1},
                                       .marker = -1,
                                       .lock = -1,
                                       .native = job->file_helper ? native : NULL,
                                       .user = job->file_helper ? string_copy(job->user) : NULL,
                                       .era = native->era};
    return &process->state;
}

struct backend_process *native_spawn(struct task *task, struct backend *backend,
                                     const struct job *job, const int stdio[3], struct err *err)
{
    struct native *native = native_of(backend);
    return native_spawn_on(task, native, native->init.control, job, 0, stdio, err);
}

/* The job is over for its holder, and the helper lives on as another process. */
static void keep_waiting(struct native_process *process)
{
    struct native *native = process->native;
    if (native->waiting || process->era != native->era) {
        shutdown(process->state.events, SHUT_WR);
        process->done = true;
        return;
    }
    native->waiting = memory_new(sizeof *process);
    *native->waiting = *process;
    native->waiting->state = (struct backend_process){.events = fd_take(&process->state.events),
                                                      .started = process->state.started,
                                                      .terminal = -1};
    native->waiting->lock = -1;
    process->marker = -1;
    process->mark = 0;
    process->user = NULL;
    process->state.exited = true;
}

static void take_report(struct native_process *process, const struct init_report *report, int *fd)
{
    struct backend_process *state = &process->state;
    if (report->event == INIT_STARTED && report->value > 1) {
        process->pid = report->value;
    } else if (report->event == INIT_MARKED && process->marker < 0) {
        process->marker = fd_take(fd);
        process->mark = report->value;
    } else if (report->event == INIT_OPENED && state->terminal < 0) {
        state->terminal = fd_take(fd);
    } else if (report->event == INIT_FOUND) {
        state->announced = true;
    } else if (report->event == INIT_FAILED) {
        state->step = (enum init_step)report->step;
        state->error = report->value ? report->value : EINVAL;
    } else if (report->event == INIT_DONE && process->native) {
        keep_waiting(process);
    } else if (report->event == INIT_EXITED) {
        state->exited = true;
        state->exit_code = process->done ? 0 : spawn_exit_code(report->value);
        state->resident = (int64_t)report->resident * 1024;
    }
    state->started = process->pid && (process->marker >= 0 || process->mark);
}

void native_update(struct backend_process *process)
{
    struct native_process *own = (struct native_process *)process;
    /* Bounded, so that an init which babbles cannot hold the keeper. */
    for (int count = 0; count < 8 && !process->exited; count++) {
        struct init_report report;
        AUTO_CLOSE int fd = -1;
        /* Only a guest's kernel that has been broken into could send a descriptor. */
        ssize_t got = fd_receive(process->events, &report, sizeof report, &fd, !own->in_guest);
        /* The report stays in the socket. */
        if (got < 0 && (errno == EAGAIN || errno == ENOMEM))
            return;
        /* Init is gone, and the kernel has killed the process with it. */
        process->lost = got != sizeof report;
        if (process->lost)
            report = (struct init_report){.event = INIT_EXITED, .value = SIGKILL};
        take_report(own, &report, &fd);
    }
    if (process->exited) {
        fd_close(&process->events);
        fd_close(&own->lock);
    }
}

void native_release(struct backend_process *process)
{
    fd_close(&process->events);
    fd_close(&process->terminal);
    fd_close(&((struct native_process *)process)->marker);
    fd_close(&((struct native_process *)process)->lock);
    free(((struct native_process *)process)->user);
    free(process);
}
