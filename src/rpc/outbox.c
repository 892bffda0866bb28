#include "cowfold/rpc/outbox.h"

#include <errno.h>
#include <unistd.h>

#define IDLE_CAPACITY ((size_t)1 << 16)

size_t outbox_backlog(const struct outbox *outbox)
{
    return outbox->queue.length - outbox->sent;
}

static void write_some(struct outbox *outbox)
{
    ssize_t written = write(outbox->fd, outbox->queue.data + outbox->sent, outbox_backlog(outbox));
    if (written < 0 && errno != EAGAIN && errno != EINTR) {
        outbox->broken = true;
        outbox->error = errno;
        /* Whoever waits for this reply must see the end of file instead. */
        if (errno != EPIPE && errno != ECONNRESET)
            loop_cancel(outbox->loop);
    }
    outbox->sent += outbox->broken ? outbox_backlog(outbox) : written < 0 ? 0 : (size_t)written;
    /* Moving the rest down costs no more than what has been sent did. */
    if (outbox->sent >= outbox_backlog(outbox)) {
        buf_drop_front(&outbox->queue, outbox->sent);
        outbox->sent = 0;
    }
    if (outbox->queue.length == 0 && outbox->queue.capacity > IDLE_CAPACITY)
        buf_done(&outbox->queue);
}

static void flush(struct task *task, void *opaque)
{
    struct outbox *outbox = opaque;
    while (outbox_backlog(outbox) > 0 && task_wait(task, outbox->fd, POLLOUT, NO_DEADLINE) == 0)
        write_some(outbox);
    outbox->broken |= task_cancelled(task);
    outbox->flushing = false;
}

void outbox_send(struct outbox *outbox, const cJSON *message)
{
    if (outbox->broken)
        return;
    AUTO_FREE char *line = json_print_utf8(message, false);
    buf_add_string(&outbox->queue, line);
    buf_add_char(&outbox->queue, '\n');
    if (!outbox->flushing)
        write_some(outbox);
    if (!outbox->flushing && outbox_backlog(outbox) > 0) {
        outbox->flushing = true;
        task_start(outbox->loop, flush, outbox);
    }
}
