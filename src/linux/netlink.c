#include "cowfold/linux/netlink.h"

#include <errno.h>
#include <linux/netlink.h>

int netlink_open(int protocol)
{
    return socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, protocol);
}

int netlink_apply(int socket, const struct netlink_batch *batch)
{
    struct {
        struct nlmsghdr header;
        struct nlmsgerr verdict;
    } reply = {0};
    /* With an address, the kernel asks only for the sender's power, and not also for that of
     * whoever made the socket. It has answered by the time that this returns. */
    const struct sockaddr_nl kernel = {.nl_family = AF_NETLINK};
    if (sendto(socket, batch->bytes, batch->length, 0, (const struct sockaddr *)&kernel,
               sizeof kernel) < 0 ||
        recv(socket, &reply, sizeof reply, MSG_DONTWAIT) < 0)
        return -1;
    int failure = reply.header.nlmsg_type == NLMSG_ERROR ? -reply.verdict.error : EPROTO;
    /* The answers to later messages would be taken for those of the next batch. */
    while (failure && recv(socket, &reply, sizeof reply, MSG_DONTWAIT) > 0)
        continue;
    errno = failure;
    return failure ? -1 : 0;
}
