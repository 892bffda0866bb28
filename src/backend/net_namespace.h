#pragma once
/* A sandbox's network namespace, from which the only way out is the gateway's sockets. */

#include "cowfold/backend/backend.h"

/* Makes one that `user_namespace` owns, fills network->sockets, and returns its descriptor. */
int net_namespace_create(int user_namespace, struct backend_network *network, struct err *err);
