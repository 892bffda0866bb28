/* Published ports. The keeper carries their bytes itself and reads none of them, so they need no
 * gateway and work in every mode. */
#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

#include "cowfold/base/fd.h"
#include "cowfold/linux/tcp.h"
#include "cowfold/linux/udp.h"
#include "network_state.h"

#define VISITORS_MAX 4096
#define OWN_DESCRIPTORS 512
#define CONNECT_MS 10000

struct visit {
    const struct published_port *port;
    int visitor;

    int inside;
};

char *network_port_url(const struct published_port *port)
{
    const char *address = address_format(&port->address, (char[ADDRESS_TEXT_SIZE]){0});
    const char *scheme = port->udp ? "udp" : "http";
    return address_is_v4(&port->address)
               ? string_format("%s://%s:%u", scheme, address, port->host_port)
               : string_format("%s://[%s]:%u", scheme, address, port->host_port);
}

static bool connect_inside(struct task *task, struct visit *visit, const char *text)
{
    struct backend *backend = visit->port->network->backend;
    struct address address;
    fd_close(&visit->inside);
    return address_parse(text, &address) &&
           (visit->inside =
                backend->operations->dial(task, backend, &address, visit->port->port)) >= 0 &&
           task_wait(task, visit->inside, POLLOUT, clock_deadline(CONNECT_MS)) == 0 &&
           tcp_connect_result(visit->inside) == 0;
}

static void serve_visit(struct task *task, void *opaque)
{
    AUTO_FREE struct visit *visit = opaque;
    /* A server that binds "localhost" may have either. */
    if (connect_inside(task, visit, "127.0.0.1") || connect_inside(task, visit, "::1")) {
        struct tcp_stream visitor = tcp_stream(visit->visitor);
        struct tcp_stream inside = tcp_stream(visit->inside);
        task_allow_parking(task);
        tcp_relay(task, &visitor, &inside);
    } else {
        tcp_abort(visit->visitor);
    }
    fd_close(&visit->visitor);
    fd_close(&visit->inside);
    visit->port->network->visitors--;
}

/* Each takes two descriptors, and the keeper must be left enough to go on serving commands. */
static size_t most_visitors(void)
{
    struct rlimit files = {0};
    getrlimit(RLIMIT_NOFILE, &files);
    return MIN(VISITORS_MAX, (files.rlim_cur - MIN(OWN_DESCRIPTORS, files.rlim_cur / 2)) / 2);
}

static void serve_port(struct task *task, void *opaque)
{
    struct published_port *port = opaque;
    struct network *network = port->network;
    for (int visitor; (visitor = task_accept(task, port->listener)) >= 0;) {
        if (network->visitors >= network->visitors_most) {
            tcp_abort(visitor);
            fd_close(&visitor);
        } else {
            struct visit *visit = memory_new(sizeof *visit);
            *visit = (struct visit){.port = port, .visitor = visitor, .inside = -1};
            network->visitors++;
            task_start(task_loop(task), serve_visit, visit);
        }
    }
    /* At once, so that the next sandbox can have the port. */
    fd_close(&port->listener);
}

static struct published_port *find_port(struct network *network, const struct net_publish *one)
{
    for (struct published_port *each = network->ports; each < network->ports + network->port_count;
         each++)
        if (each->port == one->port && each->udp == one->udp &&
            address_equal(&each->address, &one->address) &&
            (!one->host_port ||
             (each->host_port >= one->host_port && each->host_port <= one->last_host_port)))
            return each;
    return NULL;
}

static int bind_port(struct network *network, const struct net_publish *one, struct err *err)
{
    if (network->port_count == NET_PORTS_MAX)
        return err_set(err, ERR_POLICY, "Use a port that is already published.",
                       "a sandbox publishes at most %d ports", NET_PORTS_MAX);
    struct published_port made = {network, -1, one->host_port, one->port, one->address, one->udp};
    int (*take)(const struct address *, uint16_t) = one->udp ? udp_listen : tcp_listen;
    struct sockaddr_storage bound;
    AUTO_CLOSE int listener = take(&one->address, made.host_port);
    while (listener < 0 && errno == EADDRINUSE && made.host_port < one->last_host_port)
        listener = take(&one->address, ++made.host_port);
    if (listener < 0 ||
        getsockname(listener, (struct sockaddr *)&bound, &(socklen_t){sizeof bound}) < 0)
        return err_errno(err,
                         errno == EADDRNOTAVAIL
                             ? "Give an address that the host has, or none."
                             : "Choose another host port, or give -p PORT alone for a free one.",
                         "cannot publish port %u on %s:%u", one->port,
                         address_format(&one->address, (char[ADDRESS_TEXT_SIZE]){0}),
                         made.host_port);
    address_from_socket((struct sockaddr *)&bound, &made.address, &made.host_port);
    made.listener = fd_take(&listener);
    network->ports[network->port_count++] = made;
    return 0;
}

int network_bind_ports(struct network *network, struct err *err)
{
    STRV_FOREACH (text, &network->record->settings.network.ports) {
        struct net_publish all;
        if (net_publish_parse(text, &all, err) < 0)
            return -1;
        for (size_t i = 0; i < all.count; i++) {
            struct net_publish one = all;
            one.port = (uint16_t)(all.port + i);
            if (all.host_port && all.count > 1)
                one.host_port = one.last_host_port = (uint16_t)(all.host_port + i);
            if (!find_port(network, &one) && bind_port(network, &one, err) < 0)
                return -1;
        }
    }
    return 0;
}

void network_serve_ports(struct network *network, struct loop *loop)
{
    network->visitors_most = most_visitors();
    for (size_t i = 0; i < network->port_count; i++)
        task_start(loop, network->ports[i].udp ? network_serve_udp : serve_port,
                   &network->ports[i]);
}

char *network_publish(struct task *task, struct network *network, int port, struct err *err)
{
    if (task_cancelled(task)) {
        err_set(err, ERR_CANCELLED, "Try again.", "the call was cancelled");
        return NULL;
    }
    if (port < 1 || port > UINT16_MAX) {
        err_set(err, ERR_ARGUMENT, "Give a port from 1 to 65535.", "cannot publish port %d", port);
        return NULL;
    }
    struct net_publish one = {.port = (uint16_t)port};
    address_parse(NET_PUBLISH_ADDRESS, &one.address);
    struct published_port *published = find_port(network, &one);
    if (!published) {
        if (bind_port(network, &one, err) < 0)
            return NULL;
        published = &network->ports[network->port_count - 1];
        task_start(task_loop(task), serve_port, published);
    }
    return network_port_url(published);
}
