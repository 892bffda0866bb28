/* One connection of the sandbox, from its arrival to its end. */
#pragma once

#include "cowfold/linux/tcp.h"
#include "destination.h"

#define CONNECTIONS_MAX 512
#define GREETING_MS 60000 /* for a TLS handshake, or the head of the first request */

struct connection {
    struct gateway *gateway;
    struct destination destination;
    int client;
    int server;       /* -1 until it is dialled */
    struct buf early; /* what the client said while its protocol was being told */
    bool web;         /* nothing passes but TLS, HTTP and, on port 443 of a whole host, SSH */
    bool delivered;   /* it is off the journal's count of those that are sending */
};

/* Takes one off the journal's count of undecided connections once the destination is judged. */
void connection_serve(struct gateway *gateway, int client, bool ipv6, bool has_room);

/* Sets connection->server, unless it is set. `tunnel` is as for destination_dial. */
int connection_dial(struct connection *connection, bool tunnel, struct err *err);

/* As tcp_relay, for streams on the connection's two sockets. */
void connection_relay(struct connection *connection, struct tcp_stream *client,
                      struct tcp_stream *server);
