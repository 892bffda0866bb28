/* Writing to a background process. */
#include <string.h>
#include <sys/ioctl.h>
#include <sys/ttydefaults.h>

#include "cowfold/base/fd.h"
#include "process_state.h"

/* Waits for `also` or a change of the process: 1, or 0 at the deadline, or -1. */
static int await_change(const struct process_caller *caller, struct process *process,
                        struct pollfd also, struct err *err)
{
    struct pollfd fds[] = {{caller->socket, POLLRDHUP, 0}, also};
    if (task_await(caller->task, &process->changed, fds, COUNT(fds), caller->deadline) < 0)
        return err_errno(err, NULL, "the sandbox is ending");
    if (fds[0].revents)
        return err_set(err, ERR_CANCELLED, "Try again.", "the request was withdrawn");
    return clock_now() < caller->deadline;
}

/* A terminal is opened in the sandbox, a moment after the spawn. */
static bool is_opening(const struct process *process)
{
    return process->terminal && process->input < 0 && !process->state->exited;
}

int process_take_turn(const struct process_caller *caller, struct process *process, struct err *err)
{
    while (process->busy || is_opening(process)) {
        int outcome = await_change(caller, process, (struct pollfd){.fd = -1}, err);
        if (outcome < 0)
            return -1;
        if (outcome == 0)
            return err_set(err, ERR_TIMEOUT, "Try again once that has finished.",
                           "'%s' is still busy with earlier input", process->name);
    }
    process->busy = true;
    return 0;
}

void process_end_turn(struct process *process)
{
    process->busy = false;
    task_notify(&process->changed);
}

static int refuse_input(const struct process *process, struct err *err)
{
    return err_set(err, ERR_ARGUMENT, "Start it again, with stdin or tty.",
                   process->state->exited ? "'%s' has exited" : "the input of '%s' is closed",
                   process->name);
}

/* Returns how much was written before the deadline. */
static ssize_t write_some(const struct process_caller *caller, struct process *process,
                          const char *data, size_t length, struct err *err)
{
    size_t done = 0;
    for (int outcome = 1; done < length && outcome > 0;) {
        ssize_t written = write(process->input, data + done, length - done);
        /* A terminal that nobody has open fills up, and then polls as ready for ever. */
        if (written < 0 && (errno != EAGAIN || (process->terminal && process->outputs[1] < 0)))
            return refuse_input(process, err);
        done += written > 0 ? (size_t)written : 0;
        if (written > 0)
            process->mid_line = data[done - 1] != '\n' && data[done - 1] != '\r';
        if (done < length)
            outcome =
                await_change(caller, process, (struct pollfd){process->input, POLLOUT, 0}, err);
        if (outcome < 0)
            return -1;
    }
    return (ssize_t)done;
}

/* Returns 1 if all of `source` was written, and 0 at the deadline. */
static int copy_input(const struct process_caller *caller, struct process *process, int source,
                      bool typed, int64_t *total, struct err *err)
{
    UNZEROED char chunk[65536];
    for (;;) {
        ssize_t got = read(source, chunk, sizeof chunk);
        if (got <= 0)
            return got == 0 ? 1 : err_errno(err, NULL, "cannot read the input");
        for (char *at = chunk; typed && (at = memchr(at, '\n', (size_t)(chunk + got - at)));)
            *at = '\r';
        ssize_t written = write_some(caller, process, chunk, (size_t)got, err);
        if (written < 0)
            return -1;
        *total += written;
        if (written < got)
            return 0;
        /* A fast reader must not keep the other tasks waiting. */
        if (got == sizeof chunk)
            task_poll(caller->task, NULL, 0, 0);
    }
}

static int end_input(const struct process_caller *caller, struct process *process, struct err *err)
{
    if (!process->terminal) {
        fd_close(&process->input);
        return 1;
    }
    /* After part of a line, the first of these only hands that part over. */
    size_t count = process->mid_line ? 2 : 1;
    ssize_t written = write_some(caller, process, (const char[]){CEOF, CEOF}, count, err);
    process->mid_line = false;
    return written < 0 ? -1 : (size_t)written == count;
}

int process_write(const struct process_caller *caller, struct process *process, int source,
                  const struct input_request *request, struct input_reply *reply, struct err *err)
{
    if (process->interpreter)
        return err_set(err, ERR_ARGUMENT, "Call run_code with that session.",
                       "'%s' is the interpreter of a session", process->name);
    if (process_take_turn(caller, process, err) < 0)
        return -1;
    reply->terminal = process->terminal;
    reply->cursor = process->log.header.total;
    int outcome = source < 0
                      ? 1
                      : copy_input(caller, process, source, request->typed && process->terminal,
                                   &reply->written, err);
    if (outcome > 0 && request->eof)
        outcome = end_input(caller, process, err);
    reply->timed_out = outcome == 0;
    process_end_turn(process);
    return outcome < 0 ? -1 : 0;
}

int process_resize(const struct process_caller *caller, struct process *process, int64_t rows,
                   int64_t columns, struct err *err)
{
    const struct winsize size = {.ws_row = (uint16_t)rows, .ws_col = (uint16_t)columns};
    if (!process->terminal)
        return err_set(err, ERR_ARGUMENT, "Start it again, with tty.", "'%s' has no terminal",
                       process->name);
    if (rows < 1 || rows > UINT16_MAX || columns < 1 || columns > UINT16_MAX)
        return err_set(err, ERR_ARGUMENT, "Give rows and columns from 1 to 65535.",
                       "no terminal has that size");
    while (is_opening(process))
        if (await_change(caller, process, (struct pollfd){.fd = -1}, err) < 0)
            return -1;
    if (!process_resize_inside(caller->task, process, size.ws_row, size.ws_col) &&
        ioctl(process->input, TIOCSWINSZ, &size) < 0)
        return err_errno(err, NULL, "cannot resize the terminal of '%s'", process->name);
    return 0;
}

int process_await_output(const struct process_caller *caller, struct process *process,
                         int64_t cursor, struct err *err)
{
    int outcome = 1;
    while (outcome > 0 && process->log.header.total <= cursor && !process->state->exited)
        outcome = await_change(caller, process, (struct pollfd){.fd = -1}, err);
    return outcome < 0 ? -1 : 0;
}
