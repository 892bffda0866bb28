#include "cowfold/rpc/peer.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/text.h"

#define MESSAGE_MOST ((size_t)64 << 20)
#define BACKLOG_MOST ((size_t)16 << 20) /* past it, we stop reading until the client does */
#define CHUNK ((size_t)1 << 16)
#define LAST_CALLS_GRACE 1000 /* MCP clients send SIGTERM 2 s after the end of file */
#define RECHECK_INTERVAL 5

struct reader {
    struct buf pending;
    bool discarding; /* the rest of a line that is too long */
};

static void take_text(struct peer *peer, const char *text, size_t length)
{
    size_t blank = text_after(text, "\xef\xbb\xbf") ? 3 : 0;
    while (blank < length && text[blank] && strchr(" \t\r", text[blank]))
        blank++;
    if (blank < length)
        peer->take_line(peer->owner, length > MESSAGE_MOST ? NULL : text + blank, length - blank);
}

/* Takes each whole line, of which none ends before `fresh`. */
static void take_lines(struct task *task, struct peer *peer, struct reader *reader, size_t fresh)
{
    struct buf *pending = &reader->pending;
    size_t start = 0;
    for (const char *newline;
         (newline = memchr(pending->data + fresh, '\n', pending->length - fresh)); start = fresh) {
        fresh = (size_t)(newline - pending->data) + 1;
        if (!reader->discarding)
            take_text(peer, pending->data + start, fresh - 1 - start);
        reader->discarding = false;
        /* Those that need no waiting finish now, and so never count against the limit. */
        if (fresh < pending->length)
            task_poll(task, NULL, 0, 0);
    }
    buf_drop_front(pending, start);
    if (pending->length > MESSAGE_MOST && !reader->discarding) {
        peer->take_line(peer->owner, NULL, 0);
        reader->discarding = true;
    }
    /* One large message must not leave the idle server large. */
    if (reader->discarding || (pending->length == 0 && pending->capacity > 4 * CHUNK))
        buf_done(pending);
}

static bool is_busy(const struct peer *peer)
{
    return peer->outbox.flushing || (peer->is_busy && peer->is_busy(peer->owner));
}

static void read_input(struct task *task, void *opaque)
{
    struct peer *peer = opaque;
    struct reader reader = {0};
    while (!peer->outbox.broken) {
        if (outbox_backlog(&peer->outbox) > BACKLOG_MOST) {
            struct pollfd fds[] = {{peer->outbox.fd, POLLOUT, 0}, {peer->input, POLLRDHUP, 0}};
            if (task_poll(task, fds, COUNT(fds), NO_DEADLINE) < 0 ||
                (fds[1].revents && !fds[0].revents))
                break;
            continue;
        }
        size_t fresh = reader.pending.length;
        ssize_t got =
            task_read(task, peer->input, buf_reserve(&reader.pending, CHUNK), CHUNK, NO_DEADLINE);
        if (got < 0 && !task_cancelled(task))
            peer->error = errno;
        if (got <= 0)
            break;
        buf_commit(&reader.pending, (size_t)got);
        take_lines(task, peer, &reader, fresh);
    }
    if (!reader.discarding && !task_cancelled(task))
        take_text(peer, buf_text(&reader.pending), reader.pending.length);
    buf_done(&reader.pending);
    for (int64_t deadline = clock_deadline(LAST_CALLS_GRACE);
         is_busy(peer) && clock_now() < deadline;)
        if (task_poll(task, NULL, 0, clock_deadline(RECHECK_INTERVAL)) < 0)
            break;
    loop_cancel(task_loop(task));
}

static void watch_signals(struct task *task, void *opaque)
{
    struct peer *peer = opaque;
    struct signalfd_siginfo signal;
    ssize_t got;
    while ((got = task_read(task, peer->signals, &signal, sizeof signal, NO_DEADLINE)) > 0 &&
           signal.ssi_signo == SIGCHLD)
        while (waitpid(-1, NULL, WNOHANG) > 0)
            continue;
    if (got < 0 && !task_cancelled(task))
        peer->error = errno;
    loop_cancel(task_loop(task));
}

/* A stray print then cannot corrupt the protocol, and no child can hide our death from the client.
 */
static int take_stdio(struct peer *peer)
{
    AUTO_CLOSE int null = open("/dev/null", O_RDONLY | O_CLOEXEC);
    peer->input = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3);
    peer->outbox.fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3);
    if (null < 0 || peer->input < 0 || peer->outbox.fd < 0 || dup2(null, STDIN_FILENO) < 0 ||
        dup2(STDERR_FILENO, STDOUT_FILENO) < 0)
        return -1;
    return fd_set_nonblocking(peer->outbox.fd);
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

int peer_open(struct peer *peer, struct err *err)
{
    peer->output_flags = fcntl(STDOUT_FILENO, F_GETFL);
    peer->on_terminal = isatty(STDIN_FILENO) || isatty(STDOUT_FILENO);
    AUTO_CLOSE int signals = catch_signals();
    if (signals < 0 || take_stdio(peer) < 0)
        return err_errno(err, NULL, "cannot take over standard input and output");
    peer->signals = fd_take(&signals);
    peer->outbox.loop = loop_new();
    task_start(peer->outbox.loop, read_input, peer);
    task_start(peer->outbox.loop, watch_signals, peer);
    return 0;
}

int peer_close(struct peer *peer, struct err *err)
{
    fd_close(&peer->signals);
    /* It may be a terminal that others share. */
    fcntl(peer->outbox.fd, F_SETFL, peer->output_flags);
    buf_done(&peer->outbox.queue);
    errno = peer->error ? peer->error : peer->outbox.error;
    /* These are how a client leaves, and how a terminal does. */
    if (errno == 0 || errno == EPIPE || errno == ECONNRESET || (errno == EIO && peer->on_terminal))
        return 0;
    return err_errno(err, NULL, "cannot go on serving");
}
