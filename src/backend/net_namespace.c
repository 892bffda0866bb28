#include "net_namespace.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/netlink.h>
#include <linux/sockios.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <unistd.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/log.h"
#include "cowfold/linux/namespace.h"
#include "cowfold/linux/netlink.h"
#include "cowfold/linux/tcp.h"

#define GID_MAP_MAX 65536
#define PING_GROUP_MAX 0x7fffffffUL /* older kernels refuse more */

struct making {
    struct backend_network *network;
    const struct net_namespace_order *order;
    int sysctls; /* a /proc/sys, or -1 for the host's */
    int netfilter;
    int ping_groups; /* the sysctl */
    struct buf gid_map;
};

static bool is_member(const struct backend_network *network)
{
    return network->member.bridge.namespace >= 0;
}

static int add_rule(struct making *making, const struct netlink_batch *rule)
{
    /* It stays open until the keeper exits: closing it would wait for the kernel to retire the
     * transaction. */
    if (making->netfilter < 0)
        making->netfilter = netlink_open(NETLINK_NETFILTER);
    return making->netfilter < 0 ? -1 : netlink_apply(making->netfilter, rule);
}

static int capture(struct making *making, int routes, const struct address *own, int *listener,
                   struct err *err)
{
    const struct netlink_capture *messages = !address_is_v4(own)          ? &netlink_capture_v6
                                             : is_member(making->network) ? &netlink_capture_member
                                                                          : &netlink_capture_v4;
    if (netlink_apply(routes, &messages->route) < 0)
        return err_errno(err, "Use --network none.", "cannot give the sandbox an IPv%d route",
                         address_is_v4(own) ? 4 : 6);
    *listener = tcp_listen(own, GATEWAY_PORT);
    if (*listener < 0)
        return err_errno(err, NULL, "cannot listen inside the sandbox");
    /* IPv4's option sets the same flag on an IPv6 socket. */
    bool diverts = setsockopt(*listener, SOL_IP, IP_TRANSPARENT, &(int){1}, sizeof(int)) == 0 &&
                   add_rule(making, &messages->divert) == 0;
    if (!diverts && add_rule(making, &messages->translate) < 0)
        return err_errno(err,
                         "As root, run `modprobe -a nf_tables nft_tproxy`; or use --network none, "
                         "which needs no nftables.",
                         "the sandbox's network needs nftables with TPROXY or NAT, which this "
                         "host lacks");
    return 0;
}

static int open_name_server(const struct address *own)
{
    struct sockaddr_storage local;
    socklen_t length = address_to_socket(own, GATEWAY_PORT, &local);
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    return fd < 0 || bind(fd, (struct sockaddr *)&local, length) < 0 ? -1 : fd_take(&fd);
}

/* As in Docker, every user may listen on a low port and ping. A host that keeps /proc/sys from us,
 * as some containers do, goes without. */
static int open_privileges(struct making *making, struct err *err)
{
    AUTO_CLOSE int dir =
        openat(making->sysctls, making->sysctls < 0 ? "/proc/sys/net/ipv4" : "net/ipv4",
               O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (dir >= 0 && fd_write_attribute(dir, "ip_unprivileged_port_start", "0") == 0 &&
        (making->ping_groups = openat(dir, "ping_group_range", O_WRONLY | O_CLOEXEC)) >= 0)
        return file_read(AT_FDCWD, "/proc/self/gid_map", GID_MAP_MAX, &making->gid_map, err);
    bool kept_from_us = errno == EROFS || errno == EACCES;
    err_errno(err, NULL, "cannot let the sandbox's users ping and listen on low ports");
    if (kept_from_us)
        log_err(err);
    return kept_from_us ? 0 : -1;
}

/* Runs outside. The kernel keeps one range of the host's ids, and the sandbox's need not be in the
 * same order as those, so no range that is written inside is sure to hold them all. */
static int allow_ping(const struct making *making, struct err *err)
{
    unsigned long low = PING_GROUP_MAX;
    unsigned long high = 0;
    if (making->ping_groups < 0)
        return 0;
    /* Each line holds the first id inside, the first outside, and a count. */
    for (char *at = making->gid_map.data; *at == ' ' || isdigit((unsigned char)*at); at++) {
        strtoul(at, &at, 10);
        unsigned long first = strtoul(at, &at, 10);
        unsigned long last = first + strtoul(at, &at, 10) - 1;
        low = MIN(low, first);
        high = MAX(high, last);
    }
    if (dprintf(making->ping_groups, "%lu %lu", low, MIN(high, PING_GROUP_MAX)) < 0)
        return err_errno(err, NULL, "cannot let the sandbox's users ping");
    return 0;
}

/* Unless it leads to a bridge, eth0 is only for show, so a kernel without veth does without. */
static int add_address(const struct backend_network *network, int routes, struct err *err)
{
    const struct netlink_batch *address = &netlink_interface_address;
    if (is_member(network)) {
        if (bridge_address(routes, &network->member.address, err) < 0)
            return -1;
        address = &netlink_loopback_address;
    } else if (netlink_apply(routes, &netlink_interface) < 0) {
        if (errno != EOPNOTSUPP)
            return err_errno(err, "Use --network none.", "cannot make the sandbox's eth0");
        log_line(LOG_INFO, "the sandbox has no eth0, since the kernel has no veth");
        address = &netlink_loopback_address;
    }
    if (netlink_apply(routes, address) < 0)
        return err_errno(err, "Use --network none.", "cannot give the sandbox an address");
    return 0;
}

/* Runs in the sandbox's user namespace. */
static int unshare_network(void *opaque, struct err *err)
{
    struct making *making = opaque;
    const struct net_namespace_order *order = making->order;
    if (namespace_unshare_network() < 0)
        return err_errno(err, errno == EPERM ? idmap_restriction_hint() : NAMESPACE_NETWORK_HINT,
                         "cannot make the sandbox's network namespace");
    AUTO_CLOSE int inside = netlink_open(NETLINK_ROUTE);
    if (inside < 0 || (*order->namespace = ioctl(inside, SIOCGSKNS)) < 0)
        return err_errno(err, NULL, "cannot open the sandbox's network namespace");
    return order->exists(order->context, &making->sysctls, err);
}

/* Runs there too. */
static int set_up_inside(void *opaque, struct err *err)
{
    struct making *making = opaque;
    struct backend_network *network = making->network;
    if (!is_member(network) && unshare_network(making, err) < 0)
        return -1;
    if (is_member(network) && setns(*making->order->namespace, CLONE_NEWNET) < 0)
        return err_errno(err, NULL, "cannot join the sandbox's network namespace");
    AUTO_CLOSE int routes = netlink_open(NETLINK_ROUTE);
    if (routes < 0 || netlink_apply(routes, &netlink_loopback) < 0)
        return err_errno(err, NULL, "cannot bring up the sandbox's loopback");
    if (open_privileges(making, err) < 0)
        return -1;
    if (!network->open)
        return 0;
    struct address own;
    address_parse(GATEWAY_ADDRESS, &own);
    if (add_address(network, routes, err) < 0 ||
        capture(making, routes, &own, &network->sockets[GATEWAY_LISTENER], err) < 0)
        return -1;
    network->sockets[GATEWAY_LOOKUPS] = open_name_server(&own);
    if (network->sockets[GATEWAY_LOOKUPS] < 0)
        return err_errno(err, NULL, "cannot make the sandbox's name server");
    if (!network->ipv6)
        return 0;
    address_parse(GATEWAY_ADDRESS_V6, &own);
    return capture(making, routes, &own, &network->sockets[GATEWAY_LISTENER_V6], err);
}

static void making_done(struct making *making)
{
    fd_close(&making->sysctls);
    fd_close(&making->ping_groups);
    buf_done(&making->gid_map);
}

int net_namespace_create(const struct net_namespace_order *order, struct backend_network *network,
                         struct err *err)
{
    AUTO(making_done)
    struct making making = {network, order, .sysctls = -1, .netfilter = -1, .ping_groups = -1};
    const struct backend_member *member = &network->member;
    /* Only from outside can a member be plugged in. Any other takes one visit. */
    if (is_member(network) &&
        (namespace_call(order->user_namespace, CLONE_NEWUSER, unshare_network, &making, err) < 0 ||
         bridge_plug(&member->bridge, member->port, &member->address, *order->namespace, err) < 0))
        return -1;
    if (namespace_call(order->user_namespace, CLONE_NEWUSER, set_up_inside, &making, err) < 0)
        return -1;
    if (is_member(network))
        bridge_await_port(&member->bridge, member->port);
    return allow_ping(&making, err);
}
