#include "connection.h"

#include "cowfold/base/fd.h"
#include "explain.h"

int connection_dial(struct connection *connection, bool tunnel, struct err *err)
{
    const struct destination *destination = &connection->destination;
    if (connection->server >= 0)
        return 0;
    struct net_target logged = destination->target;
    logged.name = *destination->name ? destination->name : NULL;
    if (destination->reach != NET_REACH_REQUESTS)
        explain_allowed(connection->gateway, &logged);
    connection->server = destination_dial(connection->gateway, destination, tunnel, err);
    /* A server that is down is the sandbox's own business. A proxy is hidden from it. */
    if (connection->server < 0 && destination->proxy)
        explain_refusal(connection->gateway, &destination->target, err, NULL);
    return connection->server < 0 ? -1 : 0;
}

static void note_delivery(void *opaque)
{
    struct connection *connection = opaque;
    if (!connection->delivered)
        connection->gateway->journal->sending--;
    connection->delivered = true;
}

void connection_relay(struct connection *connection, struct tcp_stream *client,
                      struct tcp_stream *server)
{
    client->delivered = note_delivery;
    client->context = connection;
    tcp_relay(NULL, client, server);
}

void connection_done(struct connection *connection)
{
    note_delivery(connection);
    fd_close(&connection->server);
    buf_done(&connection->early);
}
