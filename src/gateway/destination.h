/* Where a connection leads. A name is resolved once, each address is judged, and only addresses
 * that passed are ever dialled. */
#pragma once

#include "proxy.h"
#include "resolver.h"
#include "state.h"

struct destination {
    struct net_target target; /* its name and address point into this struct */
    char name[NET_NAME_SIZE];
    struct addresses addresses;
    const struct proxy *proxy; /* NULL for a direct connection */
    enum net_reach reach;
};

/* Finds the addresses of an allowed name, or none if that is left to the host's proxy. */
int destination_resolve(struct gateway *gateway, const struct net_target *target,
                        struct addresses *found, struct err *err);

/* Starts a destination from the address that the sandbox connected to, and judges it as far as is
 * possible without waiting. A denial is logged, and is false. */
bool destination_admit(struct gateway *gateway, const struct address *address, uint16_t port,
                       struct destination *destination);

/* Resolves an admitted destination and completes the judgement. A denial or failure is logged. */
bool destination_settle(struct gateway *gateway, struct destination *destination);

/* Returns a connected socket. Through a proxy it is a tunnel to the destination or, without
 * `tunnel`, the proxy itself. */
int destination_dial(struct gateway *gateway, const struct destination *destination, bool tunnel,
                     struct err *err);
