#pragma once
/* A sandbox's network namespace, which leads only to the gateway's sockets and a private network.
 */

#include "cowfold/backend/backend.h"

struct net_namespace_order {
    int user_namespace; /* which is to own it */
    int *namespace;     /* gets its descriptor, even if a later step fails */
    /* Called in that user namespace while the new one is still empty. Init may join it from then
     * on, but no command may start. It may set *sysctls to a /proc/sys to use for the host's. */
    int (*exists)(void *context, int *sysctls, struct err *err);
    void *context;
};

/* Makes one with its links, routes and rules, and fills network->sockets. */
int net_namespace_create(const struct net_namespace_order *order, struct backend_network *network,
                         struct err *err);
