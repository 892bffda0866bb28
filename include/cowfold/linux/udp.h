/* Non-blocking UDP sockets. Each function sets errno. */
#pragma once

#include <sys/types.h>

#include "cowfold/spec/address.h"

/* Who sent a datagram, and to which of our addresses. */
struct udp_peer {
    struct sockaddr_storage remote;
    union {
        struct in_pktinfo v4;
        struct in6_pktinfo v6;
    } local;
};

bool udp_peer_equal(const struct udp_peer *left, const struct udp_peer *right);

int udp_socket(const struct address *address);
int udp_listen(const struct address *address, uint16_t port);

/* For a socket from udp_listen. A reply leaves from the address that the peer wrote to. */
ssize_t udp_receive(int listener, void *data, size_t size, struct udp_peer *peer);
ssize_t udp_reply(int listener, const void *data, size_t length, const struct udp_peer *peer);
