/* The threads. Each serves one lookup or one connection at a time, from top to bottom, and there
 * is always one more waiting, up to a limit. Those that wait cost no wake-up. */
#pragma once

#include "state.h"

struct workers *workers_new(struct gateway *gateway, struct err *err);

/* Takes over the sandbox's GATEWAY_SOCKETS sockets, of which absent ones are -1. */
int workers_start(struct workers *workers, const int *sockets, struct err *err);
