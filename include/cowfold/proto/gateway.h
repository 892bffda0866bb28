/* What a keeper and its cowfold-gateway agree on.
 *
 * No link leads out of the sandbox. One nftables rule brings every TCP connection that would
 * leave to a listener on port 53 of the sandbox's own address, where its resolver is too. The
 * keeper makes those sockets inside, and the gateway serves them from the host's network.
 *
 * Over channel.h the keeper sends its settings and secrets, the gateway confines itself and answers
 * with its certificate authority and the host's, if it ends TLS, and the keeper then sends the
 * sockets. Each later message has rules to add, in "allow", and is answered only by a count in the
 * journal. */
#pragma once

#include "cowfold/spec/gateway_address.h"

/* The descriptors that the gateway starts with. It exits when the first closes. */
enum {
    GATEWAY_FD_CHANNEL = 3,
    GATEWAY_FD_JOURNAL,
    GATEWAY_FD_ROSTER, /* of its private network, if it has one */
    GATEWAY_FD_COUNT,
};

enum gateway_socket {
    GATEWAY_LOOKUPS,     /* UDP */
    GATEWAY_LISTENER,    /* TCP */
    GATEWAY_LISTENER_V6, /* absent unless a rule names an IPv6 address */
    GATEWAY_SOCKETS,
};
