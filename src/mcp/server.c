#include "cowfold/mcp/server.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/log.h"
#include "cowfold/base/text.h"
#include "cowfold/tools/pool.h"
#include "outbox.h"
#include "protocol.h"

#define MESSAGE_MOST ((size_t)64 << 20)
#define CALLS_MOST 128
#define CALL_BYTES_MOST ((size_t)256 << 20) /* of all the requests being served */
#define BACKLOG_MOST ((size_t)16 << 20)     /* past it, we stop reading until the client does */
#define SALVAGE_MOST ((size_t)1 << 20)
#define CHUNK ((size_t)1 << 16)
#define LAST_CALLS_GRACE 1000 /* clients send SIGTERM 2 s after the end of file */
#define RECHECK_INTERVAL 5

/* The responses to one line. A batch's are sent together, when the last is ready. */
struct line {
    cJSON *responses;
    bool batch;
    size_t size;
    size_t holders;
};

struct rpc_call {
    struct rpc_call *next;
    struct server *server;
    struct line *line;
    struct task *task;
    cJSON *request;
};

struct server {
    struct protocol protocol; /* first, so that its callback can find the rest */
    struct outbox outbox;
    int input;
    int signals;
    int error; /* of a read of either */
    struct rpc_call *calls;
    size_t call_count;
    size_t call_bytes;
};

static void notify(struct protocol *protocol, const cJSON *message)
{
    struct outbox *outbox = &((struct server *)protocol)->outbox;
    if (outbox_backlog(outbox) == 0)
        outbox_send(outbox, message);
}

static void release_line(struct server *server, struct line *line)
{
    if (--line->holders > 0)
        return;
    if (line->responses->child)
        outbox_send(&server->outbox, line->batch ? line->responses : line->responses->child);
    server->call_bytes -= line->size;
    json_release(&line->responses);
    free(line);
}

static void serve_call(struct task *task, void *opaque)
{
    AUTO_FREE struct rpc_call *call = opaque;
    struct server *server = call->server;
    AUTO_JSON cJSON *response =
        task_cancelled(task) ? NULL : protocol_answer(task, &server->protocol, call->request);
    if (!task_cancelled(task))
        json_add(call->line->responses, NULL, TAKE(response));
    struct rpc_call **link = &server->calls;
    while (*link != call)
        link = &(*link)->next;
    *link = call->next;
    server->call_count--;
    json_release(&call->request);
    release_line(server, call->line);
}

static void refuse(struct line *line, const cJSON *id, enum rpc_error code, const char *cause,
                   const char *hint)
{
    struct err err;
    err_set(&err, ERR_ARGUMENT, hint, "%s", cause);
    json_add(line->responses, NULL, protocol_error(id, code, &err));
}

static void cancel(const struct server *server, const cJSON *id)
{
    for (const struct rpc_call *call = server->calls; call; call = call->next)
        if (protocol_same_id(json_get(call->request, "id"), id))
            task_cancel(call->task);
}

static void take_message(struct server *server, struct line *line, cJSON *owned)
{
    AUTO_JSON cJSON *message = owned;
    const cJSON *id = json_get(message, "id");
    const char *method = json_string(message, "method");
    /* We ask the client nothing, so there is nothing that a response could be to. */
    if (!json_get(message, "method") && (json_get(message, "result") || json_get(message, "error")))
        return;
    if (!method || !text_equal(json_string(message, "jsonrpc"), "2.0") ||
        (id && !protocol_is_id(id))) {
        refuse(line, id, RPC_INVALID_REQUEST, "this is not a JSON-RPC 2.0 request",
               "Send an object with jsonrpc \"2.0\", a method, and a string or number as its id.");
    } else if (!id) {
        if (text_equal(method, "notifications/cancelled"))
            cancel(server, json_get(json_get(message, "params"), "requestId"));
    } else if (server->call_count >= CALLS_MOST || server->call_bytes > CALL_BYTES_MOST) {
        refuse(line, id, RPC_INTERNAL_ERROR,
               "too many calls are running: the limit is 128, or 256 MiB of them",
               "Wait for some to finish, or cancel them.");
    } else {
        struct rpc_call *call = memory_new(sizeof *call);
        *call = (struct rpc_call){server->calls, server, line,
                                  task_start(server->outbox.loop, serve_call, call), TAKE(message)};
        server->calls = call;
        server->call_count++;
        line->holders++;
    }
}

/* With its id, the client learns of the failure at once instead of at its timeout. */
static void refuse_malformed(struct line *line, const char *text, size_t length,
                             const struct err *err)
{
    AUTO_JSON cJSON *loose =
        length < SALVAGE_MOST ? json_parse_own(text, length, &(struct err){0}) : NULL;
    json_add(line->responses, NULL, protocol_error(json_get(loose, "id"), RPC_PARSE_ERROR, err));
}

/* A NULL text stands for a line that was too long to keep. */
static void take_line(struct server *server, const char *text, size_t length)
{
    struct err err;
    struct line *line = memory_new(sizeof *line);
    *line = (struct line){.responses = json_array(), .size = length, .holders = 1};
    server->call_bytes += length;
    AUTO_JSON cJSON *message = text ? json_parse(text, length, &err) : NULL;
    int members = cJSON_GetArraySize(message);
    line->batch =
        cJSON_IsArray(message) && server->protocol.batches && members > 0 && members <= CALLS_MOST;
    if (!text)
        refuse(line, NULL, RPC_INVALID_REQUEST, "a message is over the limit of 64 MiB",
               "Send a large file in parts, with append.");
    else if (!message)
        refuse_malformed(line, text, length, &err);
    else if (!line->batch)
        take_message(server, line, TAKE(message));
    while (message && line->batch && message->child)
        take_message(server, line, cJSON_DetachItemViaPointer(message, message->child));
    release_line(server, line);
}

struct reader {
    struct buf pending;
    bool discarding; /* the rest of a line that is too long */
};

static void take_text(struct server *server, const char *text, size_t length)
{
    size_t blank = text_after(text, "\xef\xbb\xbf") ? 3 : 0;
    while (blank < length && text[blank] && strchr(" \t\r", text[blank]))
        blank++;
    if (blank < length)
        take_line(server, length > MESSAGE_MOST ? NULL : text + blank, length - blank);
}

/* Takes each whole line, of which none ends before `fresh`. */
static void take_lines(struct task *task, struct server *server, struct reader *reader,
                       size_t fresh)
{
    struct buf *pending = &reader->pending;
    size_t start = 0;
    for (const char *newline;
         (newline = memchr(pending->data + fresh, '\n', pending->length - fresh)); start = fresh) {
        fresh = (size_t)(newline - pending->data) + 1;
        if (!reader->discarding)
            take_text(server, pending->data + start, fresh - 1 - start);
        reader->discarding = false;
        /* Those that need no waiting finish now, and so never count against the limit. */
        if (fresh < pending->length)
            task_poll(task, NULL, 0, 0);
    }
    buf_drop_front(pending, start);
    if (pending->length > MESSAGE_MOST && !reader->discarding) {
        take_line(server, NULL, 0);
        reader->discarding = true;
    }
    /* One large message must not leave the idle server large. */
    if (reader->discarding || (pending->length == 0 && pending->capacity > 4 * CHUNK))
        buf_done(pending);
}

static void read_input(struct task *task, void *opaque)
{
    struct server *server = opaque;
    struct reader reader = {0};
    while (!server->outbox.broken) {
        if (outbox_backlog(&server->outbox) > BACKLOG_MOST) {
            struct pollfd fds[] = {{server->outbox.fd, POLLOUT, 0}, {server->input, POLLRDHUP, 0}};
            if (task_poll(task, fds, COUNT(fds), NO_DEADLINE) < 0 ||
                (fds[1].revents && !fds[0].revents))
                break;
            continue;
        }
        size_t fresh = reader.pending.length;
        ssize_t got =
            task_read(task, server->input, buf_reserve(&reader.pending, CHUNK), CHUNK, NO_DEADLINE);
        if (got < 0 && !task_cancelled(task))
            server->error = errno;
        if (got <= 0)
            break;
        buf_commit(&reader.pending, (size_t)got);
        take_lines(task, server, &reader, fresh);
    }
    if (!reader.discarding && !task_cancelled(task))
        take_text(server, buf_text(&reader.pending), reader.pending.length);
    buf_done(&reader.pending);
    for (int64_t deadline = clock_deadline(LAST_CALLS_GRACE);
         (server->calls || server->outbox.flushing) && clock_now() < deadline;)
        if (task_poll(task, NULL, 0, clock_deadline(RECHECK_INTERVAL)) < 0)
            break;
    loop_cancel(task_loop(task));
}

static void watch_signals(struct task *task, void *opaque)
{
    struct server *server = opaque;
    struct signalfd_siginfo signal;
    ssize_t got;
    while ((got = task_read(task, server->signals, &signal, sizeof signal, NO_DEADLINE)) > 0 &&
           signal.ssi_signo == SIGCHLD)
        while (waitpid(-1, NULL, WNOHANG) > 0)
            continue;
    if (got < 0 && !task_cancelled(task))
        server->error = errno;
    loop_cancel(task_loop(task));
}

/* A stray print then cannot corrupt the protocol, and no child can hide our death from the client.
 */
static int take_stdio(struct server *server)
{
    AUTO_CLOSE int null = open("/dev/null", O_RDONLY | O_CLOEXEC);
    server->input = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3);
    server->outbox.fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3);
    if (null < 0 || server->input < 0 || server->outbox.fd < 0 || dup2(null, STDIN_FILENO) < 0 ||
        dup2(STDERR_FILENO, STDOUT_FILENO) < 0)
        return -1;
    return fd_set_nonblocking(server->outbox.fd);
}

static int catch_signals(void)
{
    static const int caught[] = {SIGTERM, SIGINT, SIGHUP, SIGCHLD};
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < COUNT(caught); i++)
        sigaddset(&set, caught[i]);
    return sigprocmask(SIG_BLOCK, &set, NULL) < 0 ? -1
                                                  : signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
}

int server_run(const struct settings *settings, const struct strv *warnings, struct err *err)
{
    struct server server = {.protocol.notify = notify, .outbox.fd = -1, .input = -1};
    int stdout_flags = fcntl(STDOUT_FILENO, F_GETFL);
    bool on_terminal = isatty(STDIN_FILENO) || isatty(STDOUT_FILENO);
    AUTO_CLOSE int signals = catch_signals();
    if (signals < 0 || take_stdio(&server) < 0)
        return err_errno(err, NULL, "cannot take over standard input and output");
    server.signals = signals;
    server.outbox.loop = loop_new();
    session_start(&server.protocol.session, settings, warnings);
    log_line(LOG_INFO, "serving MCP on standard input and output");
    task_start(server.outbox.loop, read_input, &server);
    task_start(server.outbox.loop, watch_signals, &server);
    pool_fill(&server.protocol.session, server.outbox.loop);
    loop_run(server.outbox.loop);
    session_end(&server.protocol.session);
    /* It may be a terminal that others share. */
    fcntl(server.outbox.fd, F_SETFL, stdout_flags);
    buf_done(&server.outbox.queue);
    errno = server.error ? server.error : server.outbox.error;
    /* These are how a client leaves, and how a terminal does. */
    if (errno == 0 || errno == EPIPE || errno == ECONNRESET || (errno == EIO && on_terminal))
        return 0;
    return err_errno(err, NULL, "cannot go on serving");
}
