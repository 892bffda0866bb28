#include "cowfold/linux/tcp.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "cowfold/base/fd.h"

#define NARROW_SIZE ((size_t)4 << 10)
#define WIDE_SIZE ((size_t)256 << 10)
#define WIDE_IDLE_MS 100
#define HALF_CLOSED_IDLE_MS ((int64_t)5 * 60 * 1000)
#define LOOPBACK_WINDOW (200 << 10)

int tcp_socket(const struct address *address)
{
    int family = address_is_v4(address) ? AF_INET : AF_INET6;
    AUTO_CLOSE int fd = socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) < 0)
        return -1;
    return fd_take(&fd);
}

/* A loopback has no congestion to pace for, and a deep queue only pushes bytes out of the cache.
 * Both are matters of speed, so a refusal is no error. */
static void suit_loopback(int fd)
{
    setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, TCP_LOOPBACK_CONGESTION,
               sizeof TCP_LOOPBACK_CONGESTION);
    setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &(int){LOOPBACK_WINDOW}, sizeof(int));
}

int tcp_listen(const struct address *address, uint16_t port)
{
    struct sockaddr_storage local;
    socklen_t length = address_to_socket(address, port, &local);
    AUTO_CLOSE int fd = tcp_socket(address);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        (!address_is_v4(address) &&
         setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){1}, sizeof(int)) < 0) ||
        bind(fd, (struct sockaddr *)&local, length) < 0 || listen(fd, SOMAXCONN) < 0)
        return -1;
    suit_loopback(fd);
    return fd_take(&fd);
}

int tcp_connect_start(int socket, const struct address *address, uint16_t port)
{
    struct sockaddr_storage remote;
    socklen_t length = address_to_socket(address, port, &remote);
    return connect(socket, (struct sockaddr *)&remote, length) < 0 && errno != EINPROGRESS ? -1 : 0;
}

int tcp_connect_result(int socket)
{
    int failure = 0;
    if (getsockopt(socket, SOL_SOCKET, SO_ERROR, &failure, &(socklen_t){sizeof failure}) < 0)
        return -1;
    errno = failure;
    return failure ? -1 : 0;
}

void tcp_abort(int socket)
{
    const struct linger at_once = {.l_onoff = 1};
    setsockopt(socket, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
}

static ssize_t socket_read(struct tcp_stream *stream, void *data, size_t length)
{
    stream->wanted = POLLIN;
    return recv(stream->socket, data, length, 0);
}

static ssize_t socket_write(struct tcp_stream *stream, const void *data, size_t length)
{
    stream->wanted = POLLOUT;
    return send(stream->socket, data, length, MSG_NOSIGNAL);
}

static int socket_finish(struct tcp_stream *stream)
{
    return shutdown(stream->socket, SHUT_WR);
}

struct tcp_stream tcp_stream(int socket)
{
    return (struct tcp_stream){
        .socket = socket, .read = socket_read, .write = socket_write, .finish = socket_finish};
}

static int wait_for(const struct tcp_stream *stream, int64_t deadline)
{
    return errno == EAGAIN ? task_wait(NULL, stream->socket, stream->wanted, deadline) : -1;
}

ssize_t tcp_stream_read(struct tcp_stream *stream, void *data, size_t length, int64_t deadline)
{
    for (;;) {
        ssize_t got = stream->read(stream, data, length);
        if (got >= 0 || wait_for(stream, deadline) < 0)
            return got;
    }
}

int tcp_stream_write(struct tcp_stream *stream, const void *data, size_t length, int64_t deadline)
{
    for (size_t done = 0; done < length;) {
        ssize_t written = stream->write(stream, (const char *)data + done, length - done);
        if (written >= 0)
            done += (size_t)written;
        else if (wait_for(stream, deadline) < 0)
            return -1;
    }
    return 0;
}

/* One direction of a relay. It has a wide buffer only while it is busy. That is a mapping of its
 * own, because malloc would keep what a crowd of connections has once used. */
struct flow {
    struct tcp_stream *from;
    struct tcp_stream *to;
    struct pollfd *wait; /* what it waits for; no descriptor when it can go on, or is done */
    char *narrow;
    char *wide;
    int64_t wide_until;
    size_t start;
    size_t end;
    bool drained;
    bool done;
};

static void flow_wait(struct flow *flow, const struct tcp_stream *stream, short events)
{
    *flow->wait = (struct pollfd){.fd = stream->socket, .events = events};
}

static char *flow_buffer(const struct flow *flow)
{
    return flow->wide ? flow->wide : flow->narrow;
}

static void flow_narrow(struct flow *flow)
{
    if (flow->wide)
        munmap(TAKE(flow->wide), WIDE_SIZE);
}

/* When it may give its wide buffer back. */
static int64_t flow_narrows_at(const struct flow *flow)
{
    return flow->wide && (flow->done || flow->start == flow->end) ? flow->wide_until : NO_DEADLINE;
}

static ssize_t flow_read(struct flow *flow)
{
    if (!flow->wide && flow->end == NARROW_SIZE) {
        char *wide =
            mmap(NULL, WIDE_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        flow->wide = wide == MAP_FAILED ? NULL : wide;
    }
    ssize_t got =
        flow->from->read(flow->from, flow_buffer(flow), flow->wide ? WIDE_SIZE : NARROW_SIZE);
    flow->start = 0;
    flow->end = got > 0 ? (size_t)got : 0;
    if (flow->end >= NARROW_SIZE)
        flow->wide_until = clock_deadline(WIDE_IDLE_MS);
    return got;
}

/* Moves at most one buffer. Fails only if reading does. */
static int flow_step(struct flow *flow)
{
    flow->wait->fd = -1;
    if (flow->start == flow->end && !flow->drained) {
        ssize_t got = flow_read(flow);
        if (got < 0) {
            flow_wait(flow, flow->from, flow->from->wanted);
            return errno == EAGAIN ? 0 : -1;
        }
        flow->drained = got == 0;
    }
    ssize_t written = flow->drained ? flow->to->finish(flow->to)
                                    : flow->to->write(flow->to, flow_buffer(flow) + flow->start,
                                                      flow->end - flow->start);
    if (written < 0 && errno == EAGAIN)
        flow_wait(flow, flow->to, flow->to->wanted);
    else if (written < 0 || flow->drained)
        flow->done = true; /* A peer that has stopped reading may still have an answer to give. */
    else if ((flow->start += (size_t)written) == flow->end && !flow->from->buffers)
        flow_wait(flow, flow->from, POLLIN);
    if (flow->done && flow->from->delivered)
        flow->from->delivered(flow->from->context);
    return 0;
}

static bool flow_can_go_on(const struct flow *flow)
{
    return !flow->done && (flow->wait->fd < 0 || flow->wait->revents);
}

static int run_flows(struct task *task, struct flow *flows, struct pollfd *waits)
{
    for (;;) {
        for (struct flow *flow = flows; flow < flows + 2; flow++)
            if (flow_can_go_on(flow) && flow_step(flow) < 0)
                return -1;
        if (flows[0].done && flows[1].done)
            return 0;
        bool busy = flow_can_go_on(&flows[0]) || flow_can_go_on(&flows[1]);
        int64_t idle = flows[0].done || flows[1].done ? HALF_CLOSED_IDLE_MS : TCP_IDLE_MS;
        int64_t narrows = MIN(flow_narrows_at(&flows[0]), flow_narrows_at(&flows[1]));
        int ready = task_poll(task, waits, 2, busy ? 0 : MIN(narrows, clock_deadline(idle)));
        if (ready < 0 || (ready == 0 && !busy && narrows == NO_DEADLINE))
            return -1;
        for (struct flow *flow = flows; flow < flows + 2; flow++)
            if (flow->wide && flow_narrows_at(flow) <= clock_now())
                flow_narrow(flow);
    }
}

void tcp_relay(struct task *task, struct tcp_stream *one, struct tcp_stream *other)
{
    UNZEROED char narrow[2][NARROW_SIZE];
    struct pollfd waits[] = {{.fd = -1}, {.fd = -1}};
    struct flow flows[] = {
        {.from = one, .to = other, .wait = &waits[0], .narrow = narrow[0]},
        {.from = other, .to = one, .wait = &waits[1], .narrow = narrow[1]},
    };
    if (run_flows(task, flows, waits) < 0) {
        tcp_abort(one->socket);
        tcp_abort(other->socket);
    }
    flow_narrow(&flows[0]);
    flow_narrow(&flows[1]);
}
