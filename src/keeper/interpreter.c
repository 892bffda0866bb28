#include "interpreter.h"

#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>

#include "command.h"
#include "cowfold/base/uuid.h"
#include "process_state.h"

#define MARK_SIZE UUID_SIZE /* a NUL, and a UUID without its own */
#define ANSWER_MOST ((size_t)8 << 20)
#define CHUNK 65536
#define INTERRUPTS 3 /* the first may come too early, or be caught */
#define INTERRUPT_PATIENCE 1000
#define STOP_GRACE 500

struct exchange {
    struct task *task;
    struct process *process;
    int front;  /* its socket, until it hangs up */
    int *sinks; /* its pipes, in the order of the outputs */
    int64_t deadline;
    char mark[MARK_SIZE + 1];
    struct buf request;
    size_t sent;
    struct buf unsorted[PROCESS_OUTPUTS]; /* output that may be the start of a frame */
    bool ended[PROCESS_OUTPUTS];
    struct buf answer;
    int exit_code;
};

static void exchange_done(struct exchange *exchange)
{
    buf_done(&exchange->request);
    for (size_t i = 0; i < PROCESS_OUTPUTS; i++)
        buf_done(&exchange->unsorted[i]);
    buf_done(&exchange->answer);
}

static void write_request(struct exchange *exchange, int source)
{
    AUTO_BUF struct buf code = {0};
    for (ssize_t got; (got = read(source, buf_reserve(&code, CHUNK), CHUNK)) > 0;)
        buf_commit(&code, (size_t)got);
    uuid_generate(exchange->mark + 1);
    buf_format(&exchange->request, "%s %zu\n", exchange->mark + 1, code.length);
    buf_add(&exchange->request, code.data, code.length);
}

static void pass_on(struct exchange *exchange, size_t index, const char *data, size_t length)
{
    int *sink = &exchange->sinks[index];
    if (exchange->ended[index])
        logfile_append(&exchange->process->log, data, length);
    else if (*sink >= 0 &&
             task_write(exchange->task, *sink, data, length, clock_deadline(PROMPTLY)) < 0)
        fd_close(sink);
}

/* Returns the length of the frame at `data`: 0 if it is none, and SIZE_MAX if it may yet be one. */
static size_t read_frame(struct exchange *exchange, size_t index, const char *data, size_t length)
{
    if (exchange->ended[index] ||
        memcmp(data, exchange->mark, length < MARK_SIZE ? length : MARK_SIZE))
        return 0;
    const char *end = memchr(data, '\n', length < PIPE_BUF ? length : PIPE_BUF);
    const char *text = data + MARK_SIZE + 1;
    if (!end)
        return length < PIPE_BUF ? SIZE_MAX : 0;
    exchange->ended[index] = data[MARK_SIZE] == '=';
    if (exchange->ended[index])
        exchange->exit_code = (int)(strtoul(text, NULL, 10) & 0xff);
    else if (end > text && exchange->answer.length < ANSWER_MOST)
        buf_add(&exchange->answer, text, (size_t)(end - text));
    return (size_t)(end + 1 - data);
}

static void sort_output(struct exchange *exchange, size_t index)
{
    const char *data = buf_text(&exchange->unsorted[index]);
    size_t length = exchange->unsorted[index].length;
    size_t done = 0;
    size_t at = 0;
    while ((at += strnlen(data + at, length - at)) < length) {
        /* What comes before the end of the call belongs to it. */
        if (at + MARK_SIZE <= length && memcmp(data + at, exchange->mark, MARK_SIZE) == 0) {
            pass_on(exchange, index, data + done, at - done);
            done = at;
        }
        size_t frame = read_frame(exchange, index, data + at, length - at);
        if (frame == SIZE_MAX)
            break;
        at += frame ? frame : 1;
        done = frame ? at : done;
    }
    pass_on(exchange, index, data + done, at - done);
    buf_drop_front(&exchange->unsorted[index], at);
}

static ssize_t relay(struct exchange *exchange, size_t index)
{
    UNZEROED char chunk[CHUNK];
    int *output = &exchange->process->outputs[index];
    ssize_t got = read(*output, chunk, sizeof chunk);
    if (got == 0)
        fd_close(output);
    if (got > 0) {
        buf_add(&exchange->unsorted[index], chunk, (size_t)got);
        sort_output(exchange, index);
    }
    return got;
}

static void drain(struct exchange *exchange)
{
    for (size_t i = 0; i < PROCESS_OUTPUTS; i++) {
        int waiting = 0;
        ioctl(exchange->process->outputs[i], FIONREAD, &waiting);
        for (ssize_t got = 1; waiting > 0 && got > 0; waiting -= (int)got)
            got = relay(exchange, i);
        pass_on(exchange, i, buf_text(&exchange->unsorted[i]), exchange->unsorted[i].length);
    }
}

static void send_some(struct exchange *exchange)
{
    const struct buf *request = &exchange->request;
    ssize_t written = write(exchange->process->input, request->data + exchange->sent,
                            request->length - exchange->sent);
    if (written > 0)
        exchange->sent += (size_t)written;
    else if (errno != EAGAIN)
        exchange->sent = request->length;
}

/* Returns whether the call or the interpreter has ended, before the deadline and the front. */
static bool await_end(struct exchange *exchange)
{
    struct process *process = exchange->process;
    while (!(exchange->ended[0] && exchange->ended[1]) && !process->state->exited) {
        bool sending = exchange->sent < exchange->request.length;
        struct pollfd fds[] = {{process->outputs[0], POLLIN, 0},
                               {process->outputs[1], POLLIN, 0},
                               {sending ? process->input : -1, POLLOUT, 0},
                               {exchange->front, POLLRDHUP, 0}};
        if (clock_now() >= exchange->deadline)
            return false;
        if (task_await(exchange->task, &process->changed, fds, COUNT(fds), exchange->deadline) <
                0 ||
            fds[3].revents) {
            exchange->front = -1;
            return false;
        }
        for (size_t i = 0; i < PROCESS_OUTPUTS; i++)
            if (fds[i].revents)
                relay(exchange, i);
        if (fds[2].revents)
            send_some(exchange);
    }
    return true;
}

static void interrupt(struct exchange *exchange)
{
    for (int i = 0; i < INTERRUPTS && !task_cancelled(exchange->task); i++) {
        process_signal(exchange->task, exchange->process, SIGINT, true);
        exchange->deadline = clock_deadline(INTERRUPT_PATIENCE);
        if (await_end(exchange))
            return;
    }
    exchange->process->killer = KILLER_REQUEST;
    process_kill(exchange->task, exchange->process);
}

struct process *interpreter_take_turn(struct connection *connection, const struct job *job,
                                      struct err *err)
{
    const struct process_caller caller = {connection->task, connection->socket,
                                          clock_deadline(job->timeout)};
    do {
        AUTO_PROCESS struct process *process = command_start(connection, job, err);
        if (!process || process_take_turn(&caller, process, err) < 0)
            return NULL;
        if (!process->state->exited || !process->used)
            return TAKE(process);
        /* What a dead interpreter left running would keep its name. */
        process_end_turn(process);
        process_stop(caller.task, process, STOP_GRACE);
    } while (task_poll(caller.task, NULL, 0, clock_deadline(1)) == 0 &&
             clock_now() < caller.deadline);
    err_set(err, ERR_TIMEOUT, "Try again.", "'%s' has exited, and has not yet gone", job->name);
    return NULL;
}

static void lend(struct process *process, bool lent)
{
    process->lent = lent;
    processes_note_use(process->owner);
    task_notify(&process->changed);
}

struct evaluation interpreter_evaluate(struct connection *connection, struct process *process,
                                       int64_t deadline, struct job_result *reply)
{
    int *fds = connection->fds;
    AUTO(exchange_done)
    struct exchange exchange = {connection->task, process, connection->socket, &fds[PROCESS_STDOUT],
                                .deadline = deadline};
    struct evaluation evaluation;
    write_request(&exchange, fds[PROCESS_STDIN]);
    for (size_t i = 0; i < PROCESS_OUTPUTS; i++) {
        fd_set_nonblocking(exchange.sinks[i]);
        fd_close(&fds[PROCESS_FRONT_STDOUT + i]);
    }
    reply->interpreter_new = !process->used;
    process->used = true;
    lend(process, true);
    bool finished = await_end(&exchange);
    evaluation.abandoned = exchange.front < 0;
    evaluation.timed_out = !finished && !evaluation.abandoned;
    if (!finished)
        interrupt(&exchange);
    drain(&exchange);
    for (size_t i = 0; i < PROCESS_OUTPUTS; i++)
        fd_close(&exchange.sinks[i]);
    evaluation.exit_code = exchange.ended[0] ? exchange.exit_code : process->state->exit_code;
    reply->interpreter_lost = !exchange.ended[0] || process->state->exited;
    reply->answer = exchange.ended[0] ? buf_take(&exchange.answer) : NULL;
    lend(process, false);
    process_end_turn(process);
    return evaluation;
}
