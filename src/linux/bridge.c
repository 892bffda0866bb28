/* The two messages that differ between members are made here, since loading libmnl would slow
 * every launch. netlink_generate.c has the rest. */
#include "cowfold/linux/bridge.h"

#include <fcntl.h>
#include <net/if.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include <linux/nsfs.h>
#include <linux/rtnetlink.h>
#include <linux/sockios.h>
#include <linux/veth.h>

#include "cowfold/base/clock.h"
#include "cowfold/base/fd.h"
#include "cowfold/linux/idmap.h"
#include "cowfold/linux/namespace.h"
#include "cowfold/linux/netlink.h"
#include "cowfold/spec/gateway_address.h"

#define MTU 65520
/* The kernel is slow to notice the carrier of a veth whose ends have the same index. */
#define FIRST_PORT_INDEX (2 * NETLINK_INTERFACE_INDEX)
#define CARRIER_MS 2000
#define CARRIER_PAUSE 100 /* microseconds */
#define MODULES "As root, run `modprobe -a bridge veth`."

struct message {
    struct nlmsghdr header;
    char rest[512];
};

static void *add(struct message *message, const void *data, size_t length)
{
    char *end = (char *)message + message->header.nlmsg_len;
    message->header.nlmsg_len += (uint32_t)NLMSG_ALIGN(length);
    return memcpy(end, data, length);
}

static struct rtattr *open_attribute(struct message *message, uint16_t type)
{
    return add(message, &(struct rtattr){.rta_type = type}, sizeof(struct rtattr));
}

static void close_attribute(struct message *message, struct rtattr *attribute)
{
    attribute->rta_len =
        (uint16_t)((char *)message + message->header.nlmsg_len - (char *)attribute);
}

static void add_attribute(struct message *message, uint16_t type, const void *data, size_t length)
{
    open_attribute(message, type)->rta_len = (uint16_t)RTA_LENGTH(length);
    add(message, data, length);
}

static void add_number(struct message *message, uint16_t type, uint32_t number)
{
    add_attribute(message, type, &number, sizeof number);
}

static struct message start(uint16_t type)
{
    const uint16_t flags = NLM_F_REQUEST | NLM_F_CREATE | NLM_F_EXCL | NLM_F_ACK;
    return (struct message){
        .header = {.nlmsg_len = sizeof(struct nlmsghdr), .nlmsg_type = type, .nlmsg_flags = flags}};
}

static int apply(int socket, const struct message *message)
{
    return netlink_apply(socket,
                         &(struct netlink_batch){message->header.nlmsg_len, (const char *)message});
}

static int open_routes(struct bridge *bridge, struct err *err)
{
    bridge->routes = netlink_open(NETLINK_ROUTE);
    return bridge->routes < 0 ? err_errno(err, NULL, "cannot reach the network's bridge") : 0;
}

static int create_inside(void *opaque, struct err *err)
{
    struct bridge *bridge = opaque;
    struct stat status;
    if (namespace_unshare_network() < 0)
        return err_errno(err, errno == EPERM ? idmap_restriction_hint() : NAMESPACE_NETWORK_HINT,
                         "cannot make a namespace for the network's bridge");
    if (open_routes(bridge, err) < 0)
        return -1;
    if ((bridge->namespace = ioctl(bridge->routes, SIOCGSKNS)) < 0 ||
        fstat(bridge->namespace, &status) < 0)
        return err_errno(err, NULL, "cannot open the namespace of the network's bridge");
    bridge->inode = status.st_ino;
    if (netlink_apply(bridge->routes, &netlink_bridge) < 0)
        return err_errno(err, MODULES, "cannot make the network's bridge");
    return 0;
}

int bridge_create(struct bridge *bridge, struct err *err)
{
    return namespace_call(NAMESPACE_NEW, CLONE_NEWUSER, create_inside, bridge, err);
}

static int borrow_inside(void *opaque, struct err *err)
{
    struct bridge *bridge = opaque;
    if (setns(bridge->namespace, CLONE_NEWNET) < 0)
        return err_errno(err, NULL, "cannot enter the namespace of the network's bridge");
    return open_routes(bridge, err);
}

int bridge_borrow(struct bridge *bridge, pid_t holder, int fd, uint64_t inode, struct err *err)
{
    AUTO_FREE char *path = string_format("/proc/%d/fd/%d", holder, fd);
    struct stat status;
    /* The holder may have died, and its number be that of a process with any file there. */
    AUTO_CLOSE int found = open(path, O_PATH | O_CLOEXEC);
    if (found < 0 || fstat(found, &status) < 0)
        return err_errno(err, NULL, "cannot open '%s'", path);
    if (status.st_ino != inode || !S_ISREG(status.st_mode))
        return err_set(err, ERR_NOT_FOUND, NULL, "'%s' is not the network's bridge", path);
    AUTO_FREE char *same = string_format("/proc/self/fd/%d", found);
    bridge->namespace = open(same, O_RDONLY | O_CLOEXEC);
    bridge->inode = inode;
    AUTO_CLOSE int owner = bridge->namespace < 0 ? -1 : ioctl(bridge->namespace, NS_GET_USERNS);
    if (owner < 0)
        return err_errno(err, NULL, "cannot open the namespace of the network's bridge");
    return namespace_call(owner, CLONE_NEWUSER, borrow_inside, bridge, err);
}

void bridge_close(struct bridge *bridge)
{
    fd_close(&bridge->namespace);
    fd_close(&bridge->routes);
}

static struct ifreq request_for(uint32_t port)
{
    struct ifreq request = {0};
    snprintf(request.ifr_name, sizeof request.ifr_name, "port%u", port);
    return request;
}

int bridge_has_port(const struct bridge *bridge, uint32_t port, struct err *err)
{
    struct ifreq request = request_for(port);
    if (ioctl(bridge->routes, SIOCGIFFLAGS, &request) == 0)
        return 1;
    return errno == ENODEV ? 0 : err_errno(err, NULL, "cannot examine the network's bridge");
}

static void add_end(struct message *message, uint32_t index, unsigned flags, const char *name)
{
    const struct ifinfomsg link = {
        .ifi_index = (int)index, .ifi_flags = flags, .ifi_change = flags};
    add(message, &link, sizeof link);
    add_attribute(message, IFLA_IFNAME, name, strlen(name) + 1);
    add_number(message, IFLA_MTU, MTU);
    add_number(message, IFLA_NUM_TX_QUEUES, 1);
    add_number(message, IFLA_NUM_RX_QUEUES, 1);
}

int bridge_plug(const struct bridge *bridge, uint32_t port, const struct address *address,
                int namespace, struct err *err)
{
    /* What others remember of an address then stays true for its next holder. */
    uint8_t hardware[6] = {0x02};
    memcpy(hardware + 2, address_bytes(address, &(size_t){0}), 4);
    const struct ifreq named = request_for(port);

    struct message message = start(RTM_NEWLINK);
    add_end(&message, FIRST_PORT_INDEX + port, IFF_UP, named.ifr_name);
    add_number(&message, IFLA_MASTER, NETLINK_INTERFACE_INDEX);
    struct rtattr *info = open_attribute(&message, IFLA_LINKINFO);
    add_attribute(&message, IFLA_INFO_KIND, "veth", sizeof "veth");
    struct rtattr *data = open_attribute(&message, IFLA_INFO_DATA);
    struct rtattr *peer = open_attribute(&message, VETH_INFO_PEER);
    add_end(&message, NETLINK_INTERFACE_INDEX, 0, "eth0");
    add_attribute(&message, IFLA_ADDRESS, hardware, sizeof hardware);
    add_number(&message, IFLA_NET_NS_FD, (uint32_t) namespace);
    close_attribute(&message, peer);
    close_attribute(&message, data);
    close_attribute(&message, info);
    if (apply(bridge->routes, &message) < 0)
        return err_errno(err, MODULES, "cannot link the sandbox to the network's bridge");
    return 0;
}

int bridge_address(int routes, const struct address *address, struct err *err)
{
    const struct ifaddrmsg added = {.ifa_family = AF_INET,
                                    .ifa_prefixlen = MEMBER_RANGE_BITS,
                                    .ifa_index = NETLINK_INTERFACE_INDEX};
    struct message message = start(RTM_NEWADDR);
    add(&message, &added, sizeof added);
    add_attribute(&message, IFA_LOCAL, address_bytes(address, &(size_t){0}), 4);
    /* A kernel without IPv6 refuses the first, and does not need it. */
    if ((netlink_apply(routes, &netlink_member_no_ipv6) < 0 && errno != EAFNOSUPPORT) ||
        apply(routes, &message) < 0 || netlink_apply(routes, &netlink_member_routes) < 0)
        return err_errno(err, NULL, "cannot give the sandbox its address in the network");
    return 0;
}

void bridge_await_port(const struct bridge *bridge, uint32_t port)
{
    struct ifreq request = request_for(port);
    int64_t deadline = clock_deadline(CARRIER_MS);
    while (ioctl(bridge->routes, SIOCGIFFLAGS, &request) == 0 &&
           !(request.ifr_flags & IFF_RUNNING) && clock_now() < deadline)
        usleep(CARRIER_PAUSE);
}
