#include "cowfold/linux/udp.h"

#include <string.h>

#include "cowfold/base/fd.h"

union control {
    char bytes[CMSG_SPACE(sizeof(struct in6_pktinfo))];
    size_t alignment;
};

bool udp_peer_equal(const struct udp_peer *left, const struct udp_peer *right)
{
    /* udp_receive clears all of a peer before it fills any. */
    return memcmp((const char *)left, (const char *)right, sizeof *left) == 0;
}

int udp_socket(const struct address *address)
{
    int family = address_is_v4(address) ? AF_INET : AF_INET6;
    return socket(family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

static bool turn_on(int fd, int level, int option)
{
    return setsockopt(fd, level, option, &(int){1}, sizeof(int)) == 0;
}

int udp_listen(const struct address *address, uint16_t port)
{
    struct sockaddr_storage local;
    socklen_t length = address_to_socket(address, port, &local);
    AUTO_CLOSE int fd = udp_socket(address);
    bool ready =
        fd >= 0 && (address_is_v4(address) ? turn_on(fd, IPPROTO_IP, IP_PKTINFO)
                                           : turn_on(fd, IPPROTO_IPV6, IPV6_V6ONLY) &&
                                                 turn_on(fd, IPPROTO_IPV6, IPV6_RECVPKTINFO));
    return ready && bind(fd, (struct sockaddr *)&local, length) == 0 ? fd_take(&fd) : -1;
}

ssize_t udp_receive(int listener, void *data, size_t size, struct udp_peer *peer)
{
    union control control;
    struct msghdr message = {.msg_name = &peer->remote,
                             .msg_namelen = sizeof peer->remote,
                             .msg_iov = &(struct iovec){data, size},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    memset(peer, 0, sizeof *peer);
    ssize_t length = recvmsg(listener, &message, 0);
    const struct cmsghdr *header = length < 0 ? NULL : CMSG_FIRSTHDR(&message);
    bool v4 = peer->remote.ss_family == AF_INET;
    if (header)
        memcpy(&peer->local, CMSG_DATA(header), v4 ? sizeof peer->local.v4 : sizeof peer->local.v6);
    /* The routing table chooses the way back. */
    if (v4)
        peer->local.v4.ipi_ifindex = 0;
    else
        peer->local.v6.ipi6_ifindex = 0;
    return length;
}

ssize_t udp_reply(int listener, const void *data, size_t length, const struct udp_peer *peer)
{
    bool v4 = peer->remote.ss_family == AF_INET;
    size_t size = v4 ? sizeof peer->local.v4 : sizeof peer->local.v6;
    union control control = {0};
    const struct msghdr message = {.msg_name = (void *)&peer->remote,
                                   .msg_namelen = sizeof peer->remote,
                                   .msg_iov = &(struct iovec){(void *)data, length},
                                   .msg_iovlen = 1,
                                   .msg_control = &control,
                                   .msg_controllen = (socklen_t)CMSG_SPACE(size)};
    const struct cmsghdr header = {.cmsg_len = (socklen_t)CMSG_LEN(size),
                                   .cmsg_level = v4 ? IPPROTO_IP : IPPROTO_IPV6,
                                   .cmsg_type = v4 ? IP_PKTINFO : IPV6_PKTINFO};
    memcpy(control.bytes, &header, sizeof header);
    memcpy(control.bytes + CMSG_LEN(0), &peer->local, size);
    return sendmsg(listener, &message, 0);
}
