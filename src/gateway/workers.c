#include "workers.h"

#include <errno.h>
#include <string.h>
#include <sys/epoll.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/task.h"
#include "cowfold/proto/gateway.h"
#include "dns.h"
#include "serve.h"

#define THREADS_MAX (CONNECTIONS_MAX + 64) /* the rest are for lookups and refusals */
#define IDLE_MAX 16
#define STACK_SIZE ((size_t)512 << 10)

struct workers {
    struct gateway *gateway;
    int epoll;
    int sockets[GATEWAY_SOCKETS];
    atomic_int threads;
    atomic_int idle;
    atomic_int connections;
};

struct workers *workers_new(struct gateway *gateway, struct err *err)
{
    int epoll = epoll_create1(EPOLL_CLOEXEC);
    if (epoll < 0) {
        err_errno(err, NULL, "cannot make the gateway's event queue");
        return NULL;
    }
    struct workers *workers = memory_new(sizeof *workers);
    workers->gateway = gateway;
    workers->epoll = epoll;
    return workers;
}

/* One shot, so that an arrival wakes one thread, which watches again once it has taken it. */
static int watch(const struct workers *workers, int operation, uint32_t index)
{
    struct epoll_event event = {.events = EPOLLIN | EPOLLONESHOT, .data.u32 = index};
    return epoll_ctl(workers->epoll, operation, workers->sockets[index], &event);
}

static void take_lookup(struct workers *workers)
{
    int socket = workers->sockets[GATEWAY_LOOKUPS];
    struct dns_query query;
    AUTO_BUF struct buf answer = {0};
    struct sockaddr_storage peer;
    socklen_t peer_length = sizeof peer;
    ssize_t got =
        recvfrom(socket, query.bytes, DNS_QUERY_MAX, 0, (struct sockaddr *)&peer, &peer_length);
    watch(workers, EPOLL_CTL_MOD, GATEWAY_LOOKUPS);
    query.length = got < 0 ? 0 : (size_t)got;
    if (dns_answer(workers->gateway, &query, DNS_DATAGRAM_MAX, &answer))
        sendto(socket, answer.data, answer.length, 0, (struct sockaddr *)&peer, peer_length);
}

static void take_connection(struct workers *workers, uint32_t index)
{
    /* Counted first, so that the keeper always finds a connection either queued or counted. */
    workers->gateway->journal->undecided++;
    AUTO_CLOSE int client =
        accept4(workers->sockets[index], NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (client < 0 && (errno == EMFILE || errno == ENFILE))
        task_poll(NULL, NULL, 0, clock_deadline(100));
    watch(workers, EPOLL_CTL_MOD, index);
    if (client < 0) {
        workers->gateway->journal->undecided--;
        return;
    }
    bool has_room = ++workers->connections <= CONNECTIONS_MAX;
    serve_connection(workers->gateway, client, index == GATEWAY_LISTENER_V6, has_room);
    workers->connections--;
}

static void *work(void *opaque);

static int add_thread(struct workers *workers)
{
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    workers->idle++;
    int failure = ++workers->threads > THREADS_MAX
                      ? EAGAIN
                      : pthread_create(&thread, &attributes, work, workers);
    pthread_attr_destroy(&attributes);
    if (!failure)
        return 0;
    workers->idle--;
    workers->threads--;
    errno = failure;
    return -1;
}

static void *work(void *opaque)
{
    struct workers *workers = opaque;
    for (;;) {
        struct epoll_event event;
        if (epoll_wait(workers->epoll, &event, 1, -1) < 1)
            continue;
        /* If no thread can be had, arrivals queue until one is free. */
        if (--workers->idle == 0)
            add_thread(workers);
        if (event.data.u32 == GATEWAY_LOOKUPS)
            take_lookup(workers);
        else
            take_connection(workers, event.data.u32);
        if (workers->idle >= IDLE_MAX)
            break;
        workers->idle++;
    }
    workers->threads--;
    return NULL;
}

int workers_start(struct workers *workers, const int *sockets, struct err *err)
{
    memcpy(workers->sockets, sockets, sizeof workers->sockets);
    for (uint32_t index = 0; index < GATEWAY_SOCKETS; index++)
        if (sockets[index] >= 0 && watch(workers, EPOLL_CTL_ADD, index) < 0)
            return err_errno(err, NULL, "cannot watch the sandbox's sockets");
    if (add_thread(workers) < 0)
        return err_errno(err, "Raise the limit on processes.", "cannot start a thread");
    return 0;
}
