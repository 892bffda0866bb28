#include "flow.h"

#include <sys/ioctl.h>
#include <sys/socket.h>

#include "cowfold/base/fd.h"

#define KILL_PATIENCE 5000

struct feed {
    int fd; /* -1 once the job has had all, or wants no more */
    struct buf pending;
    bool ended;
};

static void feed_done(struct feed *feed)
{
    fd_close(&feed->fd);
    buf_done(&feed->pending);
}

void flow_done(struct flow *flow)
{
    job_result_done(&flow->result);
}

/* Writes all that can be written without waiting. */
static int feed_job(struct flow *flow, struct feed *feed, struct err *err)
{
    while (feed->fd >= 0) {
        AUTO_PIECE struct piece piece = {0};
        if (feed->pending.length) {
            ssize_t written = write(feed->fd, feed->pending.data, feed->pending.length);
            if (written < 0 && errno == EAGAIN)
                break;
            if (written < 0 && errno != EPIPE)
                return err_errno(err, NULL, "cannot pass on the input");
            if (written < 0)
                fd_close(&feed->fd);
            else
                buf_drop_front(&feed->pending, (size_t)written);
        } else if (feed->ended) {
            fd_close(&feed->fd);
        } else if (!flow->call->inbox->child) {
            break;
        } else if (api_call_input(flow->call, &piece, err) < 0 ||
                   flow->encode(flow, &piece, &feed->pending, err) < 0) {
            return -1;
        }
        feed->ended |= piece.end;
    }
    return 0;
}

/* Returns how many bytes it passed on. */
static ssize_t read_output(struct flow *flow, struct running_job *running, size_t stream,
                           struct err *err)
{
    UNZEROED char chunk[API_CHUNK];
    ssize_t got = read(running->output[stream], chunk, sizeof chunk);
    if (got < 0)
        return errno == EAGAIN ? 0 : err_errno(err, NULL, "cannot read the command's output");
    if (got == 0)
        fd_close(&running->output[stream]);
    return got > 0 && flow->decode(flow, stream, chunk, (size_t)got, err) < 0 ? -1 : got;
}

/* Returns when the keeper has something to say. */
static int attend(struct flow *flow, struct running_job *running, struct feed *feed,
                  struct err *err)
{
    struct api_call *call = flow->call;
    for (;;) {
        if (api_call_check(call, err) < 0 || feed_job(flow, feed, err) < 0)
            return -1;
        /* A client that has not taken its output may still be sending input. */
        bool room = call->unacknowledged < API_WINDOW;
        struct pollfd fds[] = {{room ? running->output[0] : -1, POLLIN, 0},
                               {room ? running->output[1] : -1, POLLIN, 0},
                               {feed->pending.length ? feed->fd : -1, POLLOUT, 0},
                               {running->call.socket, POLLIN, 0}};
        if (task_await(call->task, &call->changed, fds, COUNT(fds), running->call.next_check) < 0)
            return api_call_check(call, err);
        if (fds[3].revents)
            return 0;
        if (call_check(&running->call, err) < 0)
            return -1;
        for (size_t i = 0; i < COUNT(running->output); i++)
            if (fds[i].revents && call->unacknowledged < API_WINDOW &&
                read_output(flow, running, i, err) < 0)
                return -1;
    }
}

/* The job has exited, so all that it wrote is in the pipes. Its survivors may never close them. */
static int drain(struct flow *flow, struct running_job *running, struct err *err)
{
    int64_t linger = clock_deadline(JOB_LINGER);
    for (size_t i = 0; i < COUNT(running->output); i++) {
        int waiting = 0;
        if (running->output[i] >= 0 && ioctl(running->output[i], FIONREAD, &waiting) < 0)
            return err_errno(err, NULL, "cannot read the command's output");
        for (ssize_t got = 1, left = waiting; running->output[i] >= 0 && got && left >= 0;
             left -= got)
            if ((got = read_output(flow, running, i, err)) < 0)
                return -1;
    }
    while ((running->output[0] >= 0 || running->output[1] >= 0) && clock_now() < linger) {
        struct pollfd fds[] = {{running->output[0], POLLIN, 0}, {running->output[1], POLLIN, 0}};
        if (task_poll(flow->call->task, fds, COUNT(fds), linger) < 0)
            return api_call_check(flow->call, err);
        for (size_t i = 0; i < COUNT(fds); i++)
            if (fds[i].revents && read_output(flow, running, i, err) < 0)
                return -1;
    }
    return 0;
}

/* The keeper answers when the job is dead. Until then a command's input stays open, or it would
 * act on a part as if on the whole. A file helper can tell, and must stop reading to clean up. */
static void abandon(struct task *task, const struct job *job, struct running_job *running,
                    struct feed *feed)
{
    shutdown(running->call.socket, SHUT_WR);
    if (job->file_helper)
        fd_close(&feed->fd);
    task_wait(task, running->call.socket, POLLIN, clock_deadline(KILL_PATIENCE));
}

int flow_run(struct flow *flow, const struct job *job, struct err *err)
{
    struct api_call *call = flow->call;
    AUTO(feed_done) struct feed feed = {.fd = -1};
    AUTO_RUNNING_JOB(running);
    AUTO_CLOSE int input = -1;
    int64_t started = clock_now();
    if (flow->encode && (fd_pipe(&input, &feed.fd) < 0 || fd_set_nonblocking(feed.fd) < 0))
        return err_errno(err, NULL, "cannot make a pipe");
    if (job_start(call->task, &call->api->runtime, call->record.id, job, input, &running, err) < 0)
        return -1;
    fd_close(&input);
    call->shielded = true;
    if (attend(flow, &running, &feed, err) < 0) {
        abandon(call->task, job, &running, &feed);
        return -1;
    }
    if (job_receive(call->task, &running, &flow->result, NULL, err) < 0)
        return -1;
    flow->elapsed = clock_now() - started;
    if (drain(flow, &running, err) < 0)
        return -1;
    if (flow->result.ended)
        return err_set(err, ERR_NOT_FOUND, "Create another.", "the sandbox %s during the call",
                       flow->result.ended);
    return 0;
}
