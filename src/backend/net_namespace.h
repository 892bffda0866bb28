#pragma once
/* A sandbox's network namespace, which leads only to the gateway's sockets and a private network.
 */

#include "cowfold/backend/backend.h"

/* Makes an empty one that `user_namespace` owns, and returns its descriptor. */
int net_namespace_create(int user_namespace, struct err *err);

/* Gives it links, routes and rules, and fills network->sockets. Init may join it meanwhile, but no
 * command may start. */
int net_namespace_set_up(int user_namespace, int namespace, struct backend_network *network,
                         struct err *err);
