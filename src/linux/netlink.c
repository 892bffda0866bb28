#include "cowfold/netlink.h"

#include <errno.h>
#include <libmnl/libmnl.h>
#include <linux/rtnetlink.h>
#include <net/if.h>

#define LOOPBACK_INDEX 1
#define MESSAGE_SIZE 256
#define REPLY_SIZE 4096
#define CREATE (NLM_F_ACK | NLM_F_CREATE | NLM_F_EXCL)

int netlink_open(int protocol)
{
    return socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, protocol);
}

/* The kernel has answered by the time that send returns. */
static int receive(int socket, mnl_cb_t callback, void *argument)
{
    _Alignas(struct nlmsghdr) char reply[REPLY_SIZE];
    ssize_t got = recv(socket, reply, sizeof reply, MSG_DONTWAIT);
    return got < 0 || mnl_cb_run(reply, (size_t)got, 0, 0, callback, argument) < 0 ? -1 : 0;
}

int netlink_exchange(int socket, const void *messages, size_t length, unsigned acknowledged)
{
    if (send(socket, messages, length, 0) < 0)
        return -1;
    while (acknowledged--)
        if (receive(socket, NULL, NULL) < 0)
            return -1;
    return 0;
}

static struct nlmsghdr *start(char *buffer, uint16_t type, uint16_t flags)
{
    struct nlmsghdr *header = mnl_nlmsg_put_header(buffer);
    header->nlmsg_type = type;
    header->nlmsg_flags = NLM_F_REQUEST | flags;
    return header;
}

static void put_address(struct nlmsghdr *header, uint16_t type, const struct address *address)
{
    size_t length;
    const uint8_t *bytes = address_bytes(address, &length);
    mnl_attr_put(header, type, length, bytes);
}

int netlink_raise_loopback(int socket)
{
    _Alignas(struct nlmsghdr) char buffer[MESSAGE_SIZE] = {0};
    struct nlmsghdr *header = start(buffer, RTM_NEWLINK, NLM_F_ACK);
    struct ifinfomsg *link = mnl_nlmsg_put_extra_header(header, sizeof *link);
    *link =
        (struct ifinfomsg){.ifi_index = LOOPBACK_INDEX, .ifi_flags = IFF_UP, .ifi_change = IFF_UP};
    return netlink_exchange(socket, header, header->nlmsg_len, 1);
}

static int add_address(int socket, const struct address *own)
{
    _Alignas(struct nlmsghdr) char buffer[MESSAGE_SIZE] = {0};
    struct nlmsghdr *header = start(buffer, RTM_NEWADDR, CREATE);
    struct ifaddrmsg *added = mnl_nlmsg_put_extra_header(header, sizeof *added);
    *added =
        (struct ifaddrmsg){.ifa_family = AF_INET, .ifa_prefixlen = 32, .ifa_index = LOOPBACK_INDEX};
    put_address(header, IFA_LOCAL, own);
    return netlink_exchange(socket, header, header->nlmsg_len, 1);
}

int netlink_route_to_loopback(int socket, const struct address *own)
{
    bool v4 = address_is_v4(own);
    if (v4 && add_address(socket, own) < 0)
        return -1;
    _Alignas(struct nlmsghdr) char buffer[MESSAGE_SIZE] = {0};
    struct nlmsghdr *header = start(buffer, RTM_NEWROUTE, CREATE);
    struct rtmsg *route = mnl_nlmsg_put_extra_header(header, sizeof *route);
    /* IPv6 makes any other route through loopback an unreachable one. */
    *route = (struct rtmsg){.rtm_family = v4 ? AF_INET : AF_INET6,
                            .rtm_table = RT_TABLE_MAIN,
                            .rtm_protocol = RTPROT_BOOT,
                            .rtm_scope = RT_SCOPE_LINK,
                            .rtm_type = v4 ? RTN_UNICAST : RTN_LOCAL};
    mnl_attr_put_u32(header, RTA_OIF, LOOPBACK_INDEX);
    put_address(header, RTA_PREFSRC, own);
    return netlink_exchange(socket, header, header->nlmsg_len, 1);
}

static int read_route_type(const struct nlmsghdr *header, void *type)
{
    *(int *)type = ((const struct rtmsg *)mnl_nlmsg_get_payload(header))->rtm_type;
    return MNL_CB_STOP;
}

int netlink_is_own_address(int socket, const struct address *address)
{
    _Alignas(struct nlmsghdr) char buffer[MESSAGE_SIZE] = {0};
    struct nlmsghdr *header = start(buffer, RTM_GETROUTE, 0);
    struct rtmsg *route = mnl_nlmsg_put_extra_header(header, sizeof *route);
    bool v4 = address_is_v4(address);
    *route = (struct rtmsg){.rtm_family = v4 ? AF_INET : AF_INET6, .rtm_dst_len = v4 ? 32 : 128};
    put_address(header, RTA_DST, address);
    int type = RTN_UNSPEC;
    if (send(socket, header, header->nlmsg_len, 0) < 0 ||
        receive(socket, read_route_type, &type) < 0)
        return -1;
    return type != RTN_UNICAST;
}
