#pragma once
/* Accepting fronts, and giving each request to its handler. */

#include "parts.h"

/* Takes a listening socket, and serves it until the sandbox ends. */
void serve_fronts(const struct keeper *keeper, int listener);
