/* What a keeper and its cowfold-gateway agree on.
 *
 * The sandbox has no link but loopback. One nftables rule brings every TCP connection that would
 * leave to a listener on port 53 of the sandbox's own address, where its resolver is too. The
 * keeper makes those sockets inside, and the gateway serves them from the host's network.
 *
 * Over channel.h the keeper sends its settings and secrets, the gateway confines itself and answers
 * with its certificate authority, if it needs one, and the keeper then sends the sockets. */
#pragma once

#include <linux/filter.h>

#define GATEWAY_ADDRESS "198.18.0.1" /* the sandbox's own */
#define GATEWAY_ADDRESS_V6 "::1"
#define GATEWAY_HOST_ADDRESS "198.18.0.2" /* NET_HOST_NAME's; other names get those that follow */
#define GATEWAY_PORT 53

/* The descriptors that the gateway starts with. It exits when the first closes. */
enum {
    GATEWAY_FD_CHANNEL = 3,
    GATEWAY_FD_JOURNAL,
    GATEWAY_FD_COUNT,
};

enum gateway_socket {
    GATEWAY_LOOKUPS,     /* UDP */
    GATEWAY_LISTENER,    /* TCP */
    GATEWAY_LISTENER_V6, /* absent unless a rule names an IPv6 address */
    GATEWAY_SOCKETS,
};

extern const struct sock_fprog gateway_filter;
