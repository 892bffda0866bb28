/* What the files of the keeper's network share. */
#pragma once

#include "cowfold/proto/gateway.h"
#include "cowfold/proto/net_journal.h"
#include "cowfold/spec/net_policy.h"
#include "network.h"

struct published_port {
    struct network *network;
    int listener;
    uint16_t host_port;
    uint16_t port;
    struct address address;
    bool udp;
};

struct network {
    const struct store *store;
    const struct record *record;
    struct backend *backend;
    struct backend_network inside;
    struct net_policy policy;
    struct strv secrets;

    /* The gateway, from its first need. */
    int program;
    pid_t pid;
    int channel;
    struct net_journal *journal;
    char *roots;         /* the host's certificates, if the gateway ends TLS, */
    char *certificate;   /* and its own authority's */
    struct err *failure; /* why the network has closed */
    size_t rules_sent;   /* how many of the record's granted rules it has been sent, */
    uint32_t updates;    /* and in how many messages since its setup */
    struct task_condition rules_added;

    /* Two descriptors of its private network's roster: one holds its seat, and the gateway reads
     * the other. */
    int seat;
    int roster;

    struct published_port ports[NET_PORTS_MAX];
    size_t port_count;
    size_t visitors; /* connections to those */
    size_t visitors_most;
};

/* network_gateway.c */

/* Starts the gateway and waits until it is confined. */
int network_spawn_gateway(struct task *task, struct network *network, struct err *err);

/* A task: starts the gateway at the first lookup or connection, and closes the network if it dies.
 */
void network_run_gateway(struct task *task, void *network);

void network_stop_gateway(struct network *network);

/* network_member.c */

/* Takes an address in the record's private network, if it has one. */
int network_join(struct network *network, struct err *err);
void network_leave(struct network *network);

/* network_ports.c */

/* Takes the host's ports for the record's list, and later serves them. */
int network_bind_ports(struct network *network, struct err *err);
void network_serve_ports(struct network *network, struct loop *loop);
char *network_port_url(const struct published_port *port);

/* network_udp.c */

/* A task, for a published UDP port. */
void network_serve_udp(struct task *task, void *published);
