/* Links, addresses, routes and nftables, in the network namespace where a socket was made.
 * Failures are -1 with errno set. */
#pragma once

#include <stddef.h>

#include "cowfold/spec/address.h"

/* `protocol` is NETLINK_ROUTE or NETLINK_NETFILTER. */
int netlink_open(int protocol);

/* Messages that netlink_generate.c makes at build time. */
struct netlink_batch {
    size_t length;
    const char *bytes;
};

/* Of eth0. It is past the links that tunnel modules put in every new namespace. */
#define NETLINK_INTERFACE_INDEX 64

/* Brings loopback up. */
extern const struct netlink_batch netlink_loopback;

/* Makes eth0, since many programs look for a link besides loopback. It is one end of a veth pair:
 * every kernel that runs containers has those, whereas loading dummy or ifb can add links to the
 * host, and a bridge is slow to destroy. */
extern const struct netlink_batch netlink_interface;

/* Either gives the sandbox the gateway's IPv4 address. */
extern const struct netlink_batch netlink_interface_address;
extern const struct netlink_batch netlink_loopback_address;

/* Makes a bridge, which has eth0's index. */
extern const struct netlink_batch netlink_bridge;
/* For an eth0 that leads to one. Before it is up: keeps it from getting an IPv6 address. Once it
 * has its address: brings it up, and routes the members' range to it. */
extern const struct netlink_batch netlink_member_no_ipv6;
extern const struct netlink_batch netlink_member_routes;

struct netlink_capture {
    /* Routes every address of the family to loopback. The sandbox must have its address. */
    struct netlink_batch route;
    /* Either brings each TCP connection that is not to the gateway's address or to localhost to the
     * gateway's port. Closing its socket soon after can wait many milliseconds for the kernel. */
    struct netlink_batch divert;    /* by TPROXY, which needs a transparent listener */
    struct netlink_batch translate; /* by NAT, which tracks connections and so is slower */
};

extern const struct netlink_capture netlink_capture_v4;
extern const struct netlink_capture netlink_capture_v6;
/* In place of the first. It leaves the members' range alone, and drops whatever arrives on eth0 for
 * another address, so that no member can use another's gateway. */
extern const struct netlink_capture netlink_capture_member;

/* Sends the messages, and fails with the error of the first that the kernel refused. */
int netlink_apply(int socket, const struct netlink_batch *batch);

/* 1 if packets to `address` stay on this machine and 0 if they leave it. Fails if it has no route.
 */
int netlink_is_own_address(int socket, const struct address *address);
