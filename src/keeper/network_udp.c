/* A published UDP port. Each client has a socket of its own inside, by which replies find it.
 * Whatever cannot be passed on at once is dropped, as a router would drop it. */
#include <string.h>

#include "cowfold/base/fd.h"
#include "cowfold/linux/udp.h"
#include "network_state.h"

#define CLIENTS_MOST 128
#define REMEMBERED_MS 60000
#define DATAGRAM_MOST 65536

struct client {
    struct udp_peer peer;
    /* Only the client renews it, so a sandbox cannot keep a way to a port of the host open. */
    int64_t expires;
};

struct relay {
    struct published_port *port;
    size_t count;
    struct client clients[CLIENTS_MOST];
    struct pollfd fds[1 + CLIENTS_MOST]; /* the listener, then each client's socket */
    char datagram[DATAGRAM_MOST];
};

static void forget(struct relay *relay, size_t index)
{
    fd_close(&relay->fds[1 + index].fd);
    relay->count--;
    relay->clients[index] = relay->clients[relay->count];
    relay->fds[1 + index] = relay->fds[1 + relay->count];
    relay->port->network->visitors--;
}

/* Returns the client's index, or -1. */
static ssize_t find_or_admit(struct relay *relay, const struct udp_peer *peer)
{
    struct network *network = relay->port->network;
    struct address loopback;
    size_t oldest = 0;
    for (size_t i = 0; i < relay->count; i++) {
        if (udp_peer_equal(&relay->clients[i].peer, peer))
            return (ssize_t)i;
        oldest = relay->clients[i].expires < relay->clients[oldest].expires ? i : oldest;
    }
    if (relay->count == CLIENTS_MOST)
        forget(relay, oldest);
    address_parse("127.0.0.1", &loopback);
    int inside = network->visitors >= network->visitors_most
                     ? -1
                     : network->backend->operations->dial_udp(network->backend, &loopback,
                                                              relay->port->port);
    if (inside < 0)
        return -1;
    network->visitors++;
    memcpy(&relay->clients[relay->count].peer, peer, sizeof *peer);
    relay->fds[1 + relay->count] = (struct pollfd){inside, POLLIN, 0};
    return (ssize_t)relay->count++;
}

static void pass_inward(struct relay *relay)
{
    struct udp_peer peer;
    ssize_t length = udp_receive(relay->port->listener, relay->datagram, DATAGRAM_MOST, &peer);
    ssize_t index = length < 0 ? -1 : find_or_admit(relay, &peer);
    if (index < 0)
        return;
    relay->clients[index].expires = clock_deadline(REMEMBERED_MS);
    send(relay->fds[1 + index].fd, relay->datagram, (size_t)length, 0);
}

static void pass_outward(struct relay *relay, size_t index)
{
    ssize_t length = recv(relay->fds[1 + index].fd, relay->datagram, DATAGRAM_MOST, 0);
    if (length >= 0)
        udp_reply(relay->port->listener, relay->datagram, (size_t)length,
                  &relay->clients[index].peer);
}

void network_serve_udp(struct task *task, void *published)
{
    AUTO_FREE struct relay *relay = memory_new(sizeof *relay);
    relay->port = published;
    relay->fds[0] = (struct pollfd){relay->port->listener, POLLIN, 0};
    while (task_poll(task, relay->fds, 1 + relay->count,
                     relay->count ? clock_deadline(REMEMBERED_MS) : NO_DEADLINE) >= 0) {
        int64_t now = clock_now();
        for (size_t i = relay->count; i-- > 0;)
            if (relay->clients[i].expires <= now)
                forget(relay, i);
            else if (relay->fds[1 + i].revents)
                pass_outward(relay, i);
        if (relay->fds[0].revents)
            pass_inward(relay);
    }
    while (relay->count > 0)
        forget(relay, 0);
    fd_close(&relay->port->listener);
}
