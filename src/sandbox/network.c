#include "cowfold/network.h"

#include <errno.h>
#include <libmnl/libmnl.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <sched.h>
#include <unistd.h>

#include "cowfold/namespace.h"

int network_open(struct keeper *keeper, struct err *err)
{
    (void)keeper, (void)err;
    return 0;
}

void network_plan_files(const struct keeper *keeper, struct mount_list *scaffold)
{
    AUTO_FREE char *hosts =
        string_format("127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost\n127.0.1.1\t%.8s\n",
                      keeper->record->id);
    mounts_file(scaffold, "etc/hosts", hosts);
    mounts_file(scaffold, "etc/resolv.conf", "");
}

static int raise_loopback(void *unused, struct err *err)
{
    _Alignas(struct nlmsghdr) char buffer[1024];
    struct nlmsghdr *header = mnl_nlmsg_put_header(buffer);
    header->nlmsg_type = RTM_NEWLINK;
    header->nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK;
    struct ifinfomsg *link = mnl_nlmsg_put_extra_header(header, sizeof *link);
    *link = (struct ifinfomsg){.ifi_index = 1, .ifi_flags = IFF_UP, .ifi_change = IFF_UP};
    (void)unused;
    AUTO_CLOSE int route = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    ssize_t got = route < 0 || write(route, header, header->nlmsg_len) < 0
                      ? -1
                      : read(route, buffer, sizeof buffer);
    if (got < 0 || mnl_cb_run(buffer, (size_t)got, 0, 0, NULL, NULL) < 0)
        return err_errno(err, NULL, "cannot bring up the sandbox's loopback");
    return 0;
}

int network_start(struct keeper *keeper, struct err *err)
{
    return namespace_call(keeper->init.pidfd, CLONE_NEWUSER | CLONE_NEWNET, raise_loopback, NULL,
                          err);
}

int network_root_ready(struct keeper *keeper, struct err *err)
{
    (void)keeper, (void)err;
    return 0;
}

void network_put_environment(const struct keeper *keeper, struct strv *env)
{
    (void)keeper, (void)env;
}

uint64_t network_mark(const struct keeper *keeper)
{
    (void)keeper;
    return 0;
}

void network_report(struct task *task, struct keeper *keeper, uint64_t mark, cJSON *result)
{
    (void)task, (void)keeper, (void)mark, (void)result;
}

char *network_publish(struct task *task, struct keeper *keeper, int port, struct err *err)
{
    (void)task, (void)keeper;
    err_set(err, ERR_POLICY, "Leave out the port.", "cannot publish port %d", port);
    return NULL;
}

void network_describe(const struct keeper *keeper, cJSON *description)
{
    (void)keeper;
    json_add(description, "ports", json_array());
}

void network_close(struct keeper *keeper)
{
    (void)keeper;
}

const struct keeper_handler network_handlers[] = {
    {0},
};
