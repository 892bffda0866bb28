#include "cowfold/base/pump.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#define CHUNK 65536
#define WIDE_PIPE (1 << 20)
#define TERMINAL_BACKLOG (1 << 17) /* more than a terminal can hold */

static bool is_pipe(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 && S_ISFIFO(status.st_mode);
}

void pump_connect(struct pump *pump, int from, int to)
{
    pump_done(pump);
    *pump =
        (struct pump){.from = from, .to = to, .splices = from >= 0 && is_pipe(from) && is_pipe(to)};
}

void pump_done(struct pump *pump)
{
    buf_done(&pump->pending);
}

struct pollfd pump_interest(const struct pump *pump)
{
    if (pump->from >= 0 && pump->blocked)
        return (struct pollfd){pump->to, POLLOUT, 0};
    return (struct pollfd){pump->from, POLLIN, 0};
}

static enum pump_state stop(struct pump *pump, enum pump_state state)
{
    pump->error = state == PUMP_BROKEN ? errno : 0;
    pump->from = -1;
    return state;
}

/* Large pipes count against a limit for each user, so only a busy stream gets them. */
static void widen(struct pump *pump, ssize_t moved)
{
    if (pump->widened || moved < CHUNK)
        return;
    pump->widened = true;
    fcntl(pump->from, F_SETPIPE_SZ, WIDE_PIPE);
    fcntl(pump->to, F_SETPIPE_SZ, WIDE_PIPE);
}

static enum pump_state step_splice(struct pump *pump)
{
    ssize_t moved = splice(pump->from, NULL, pump->to, NULL, WIDE_PIPE, SPLICE_F_NONBLOCK);
    /* One side was ready, so it is the other that holds us up. */
    pump->blocked = moved < 0 && !pump->blocked;
    if (moved < 0)
        return errno == EAGAIN || errno == EINTR ? PUMP_OPEN : stop(pump, PUMP_BROKEN);
    pump->owed -= moved;
    widen(pump, moved);
    return moved == 0 ? stop(pump, PUMP_ENDED) : PUMP_OPEN;
}

static enum pump_state step_copy(struct pump *pump)
{
    struct buf *pending = &pump->pending;
    if (pending->length == 0) {
        ssize_t got = read(pump->from, buf_reserve(pending, CHUNK), CHUNK);
        if (got < 0 && (errno == EAGAIN || errno == EINTR))
            return PUMP_OPEN;
        /* A terminal whose other side has closed says EIO. */
        if (got <= 0)
            return stop(pump, got == 0 || errno == EIO ? PUMP_ENDED : PUMP_BROKEN);
        buf_commit(pending, (size_t)got);
        pump->mid_line = pending->data[got - 1] != '\n';
        pump->owed -= got;
        widen(pump, got);
    }
    ssize_t written = write(pump->to, pending->data, pending->length);
    if (written < 0 && errno != EAGAIN && errno != EINTR)
        return stop(pump, PUMP_BROKEN);
    buf_drop_front(pending, written < 0 ? 0 : (size_t)written);
    pump->blocked = pending->length > 0;
    return PUMP_OPEN;
}

enum pump_state pump_step(struct pump *pump)
{
    return pump->splices ? step_splice(pump) : step_copy(pump);
}

void pump_mark_owed(struct pump *pump)
{
    int waiting = 0;
    ioctl(pump->from, FIONREAD, &waiting);
    /* A terminal counts only the part of its backlog that it has processed. */
    pump->owed = isatty(pump->from) ? TERMINAL_BACKLOG : waiting;
}

bool pump_owes(const struct pump *pump)
{
    struct pollfd source = {pump->from, POLLIN, 0};
    return pump->from >= 0 &&
           (pump->pending.length > 0 || (pump->owed > 0 && poll(&source, 1, 0) > 0));
}
