/* What the files of the keeper's network share. */
#pragma once

#include "cowfold/proto/gateway.h"
#include "cowfold/proto/net_journal.h"
#include "cowfold/spec/net_policy.h"
#include "network.h"

struct published_port {
    struct keeper *keeper;
    int listener;
    uint16_t host_port;
    uint16_t port;
};

struct network {
    struct net_policy policy;
    bool open; /* the mode is not none */
    struct strv secrets;
    int sockets[GATEWAY_SOCKETS]; /* inside the sandbox */
    int netfilter;

    /* The gateway, from its first need. */
    pid_t pid;
    int channel;
    struct net_journal *journal;
    struct buf roots;    /* the host's certificates, if the gateway ends TLS, */
    char *certificate;   /* and its own authority's */
    struct err *failure; /* why the network has closed */

    struct published_port ports[NET_PORTS_MAX];
    size_t port_count;
    size_t visitors; /* connections to those */
};

/* network_gateway.c */

/* Starts the gateway and waits until it is confined. */
int network_spawn_gateway(struct task *task, struct keeper *keeper, struct err *err);

/* A task: starts the gateway at the first lookup or connection, and closes the network if it dies.
 */
void network_run_gateway(struct task *task, void *keeper);

void network_stop_gateway(struct network *network);

/* network_ports.c */

/* Takes the host's ports for the record's list, and later serves them. */
int network_bind_ports(struct keeper *keeper, struct err *err);
void network_serve_ports(struct keeper *keeper);
char *network_port_url(const struct published_port *port);
