/* Apart from netlink.c, so that only the gateway loads libmnl. */
#include <libmnl/libmnl.h>
#include <linux/rtnetlink.h>

#include "cowfold/linux/netlink.h"

#define MESSAGE_SIZE 4096

static int read_route_type(const struct nlmsghdr *header, void *type)
{
    *(int *)type = ((const struct rtmsg *)mnl_nlmsg_get_payload(header))->rtm_type;
    return MNL_CB_STOP;
}

int netlink_is_own_address(int socket, const struct address *address)
{
    _Alignas(struct nlmsghdr) char buffer[MESSAGE_SIZE] = {0};
    struct nlmsghdr *header = mnl_nlmsg_put_header(buffer);
    header->nlmsg_type = RTM_GETROUTE;
    header->nlmsg_flags = NLM_F_REQUEST;
    struct rtmsg *route = mnl_nlmsg_put_extra_header(header, sizeof *route);
    bool v4 = address_is_v4(address);
    *route = (struct rtmsg){.rtm_family = v4 ? AF_INET : AF_INET6, .rtm_dst_len = v4 ? 32 : 128};
    size_t length;
    const uint8_t *bytes = address_bytes(address, &length);
    mnl_attr_put(header, RTA_DST, length, bytes);
    if (send(socket, header, header->nlmsg_len, 0) < 0)
        return -1;
    int type = RTN_UNSPEC;
    ssize_t got = recv(socket, buffer, sizeof buffer, MSG_DONTWAIT);
    if (got < 0 || mnl_cb_run(buffer, (size_t)got, 0, 0, read_route_type, &type) < 0)
        return -1;
    return type != RTN_UNICAST;
}
