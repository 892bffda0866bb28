/* The two sides of one connection of the sandbox, whatever its protocol. */
#pragma once

#include "cowfold/linux/tcp.h"
#include "destination.h"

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

/* Takes it off the journal's count of those that are sending. The client's socket stays open. */
void connection_done(struct connection *connection);

/* Sets connection->server, unless it is set. `tunnel` is as for destination_dial. */
int connection_dial(struct connection *connection, bool tunnel, struct err *err);

/* As tcp_relay, for streams on the connection's two sockets. */
void connection_relay(struct connection *connection, struct tcp_stream *client,
                      struct tcp_stream *server);
