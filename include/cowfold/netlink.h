/* Links, addresses, routes and nftables, in the network namespace where a socket was made.
 * Failures are -1 with errno set. */
#pragma once

#include <stddef.h>

#include "cowfold/address.h"

/* `protocol` is NETLINK_ROUTE or NETLINK_NETFILTER. */
int netlink_open(int protocol);

/* Sends messages of which `acknowledged` ask for an answer, and fails at the first error. */
int netlink_exchange(int socket, const void *messages, size_t length, unsigned acknowledged);

int netlink_raise_loopback(int socket);

/* Routes every address of the family of `own` to loopback. An IPv4 `own` becomes its address. */
int netlink_route_to_loopback(int socket, const struct address *own);

/* Turns each TCP connection of the family of `own` into one to `own` and `port`, unless it is to
 * `own` or to localhost. Closing `socket` soon after can wait many milliseconds for the kernel. */
int netlink_redirect(int socket, const struct address *own, uint16_t port);

/* 1 if packets to `address` stay on this machine and 0 if they leave it. Fails if it has no route.
 */
int netlink_is_own_address(int socket, const struct address *address);
