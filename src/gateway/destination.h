/* Where a connection leads. A name is resolved once, each address is judged, and only addresses
 * that passed are ever dialled. */
#pragma once

#include "proxy.h"
#include "resolver.h"
#include "state.h"

struct destination {
    struct net_target target; /* its name and address point into this struct */
    char name[NET_NAME_SIZE]; /* if the target has none, one for the log, or empty */
    struct addresses addresses;
    const struct proxy *proxy; /* NULL for a direct connection */
    enum net_reach reach;
};

/* Finds what the sandbox is told for an allowed name: its real addresses if connecting to them
 * comes to the same as connecting to the name, and otherwise a placeholder from names.h. */
int destination_look_up(struct gateway *gateway, const char *name, struct addresses *given,
                        struct err *err);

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
