#include "net_namespace.h"

#include <errno.h>
#include <linux/netlink.h>
#include <linux/sockios.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "cowfold/base/fd.h"
#include "cowfold/linux/namespace.h"
#include "cowfold/linux/netlink.h"
#include "cowfold/linux/tcp.h"

#define NAMESPACE_HINT "Remove some sandboxes, or raise the sysctl user.max_net_namespaces."

struct making {
    struct backend_network *network;
    int namespace;
    int netfilter;
};

static int add_rule(struct making *making, const struct netlink_batch *rule)
{
    /* It stays open until the keeper exits: closing it would wait for the kernel to retire the
     * transaction. */
    if (making->netfilter < 0)
        making->netfilter = netlink_open(NETLINK_NETFILTER);
    if (making->netfilter >= 0 && netlink_apply(making->netfilter, rule) == 0)
        return 0;
    /* Answers that are still unread would be taken for those of the next rule. */
    fd_close(&making->netfilter);
    return -1;
}

static int capture(struct making *making, int routes, const struct address *own, int *listener,
                   struct err *err)
{
    const struct netlink_capture *messages =
        address_is_v4(own) ? &netlink_capture_v4 : &netlink_capture_v6;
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

static int unshare_network(struct err *err)
{
    for (int tries = 1; unshare(CLONE_NEWNET) < 0; tries++) {
        if (errno != ENOSPC || tries == NAMESPACE_TRIES)
            return err_errno(err, errno == EPERM ? idmap_restriction_hint() : NAMESPACE_HINT,
                             "cannot make the sandbox's network namespace");
        usleep(NAMESPACE_PAUSE);
    }
    return 0;
}

/* Runs in the sandbox's user namespace. */
static int set_up_inside(void *opaque, struct err *err)
{
    struct making *making = opaque;
    struct backend_network *network = making->network;
    if (unshare_network(err) < 0)
        return -1;
    AUTO_CLOSE int routes = netlink_open(NETLINK_ROUTE);
    if (routes < 0 || (making->namespace = ioctl(routes, SIOCGSKNS)) < 0 ||
        netlink_apply(routes, &netlink_loopback) < 0)
        return err_errno(err, NULL, "cannot bring up the sandbox's loopback");
    if (!network->open)
        return 0;
    struct address own;
    address_parse(GATEWAY_ADDRESS, &own);
    if (capture(making, routes, &own, &network->sockets[GATEWAY_LISTENER], err) < 0)
        return -1;
    network->sockets[GATEWAY_LOOKUPS] = open_name_server(&own);
    if (network->sockets[GATEWAY_LOOKUPS] < 0)
        return err_errno(err, NULL, "cannot make the sandbox's name server");
    if (!network->ipv6)
        return 0;
    address_parse(GATEWAY_ADDRESS_V6, &own);
    return capture(making, routes, &own, &network->sockets[GATEWAY_LISTENER_V6], err);
}

int net_namespace_create(int user_namespace, struct backend_network *network, struct err *err)
{
    struct making making = {network, .namespace = -1, .netfilter = -1};
    if (namespace_call(user_namespace, CLONE_NEWUSER, set_up_inside, &making, err) < 0)
        fd_close(&making.namespace);
    return making.namespace;
}
