/* A connection that has arrived: judging where it leads, telling its protocol, and handing it to
 * the code for that. */
#pragma once

#include "state.h"

#define CONNECTIONS_MAX 512

/* Takes one off the journal's count of undecided connections once the destination is judged. */
void serve_connection(struct gateway *gateway, int client, bool ipv6, bool has_room);
