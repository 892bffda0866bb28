#include "network.h"

#include <errno.h>
#include <linux/netlink.h>
#include <linux/sockios.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "cowfold/linux/namespace.h"
#include "cowfold/linux/netlink.h"
#include "cowfold/linux/tcp.h"
#include "cowfold/store/net_secret.h"
#include "network_state.h"

#define TRUST_DIR "etc/cowfold"
#define BUNDLE "/" TRUST_DIR "/ca-bundle.pem"
#define VERDICT_MS 2000
#define DELIVERY_MS 1000
#define NAMESPACE_HINT "Remove some sandboxes, or raise the sysctl user.max_net_namespaces."

/* How the usual tools are told to trust the sandbox's authority. */
static const char *const trust_variables[] = {
    "SSL_CERT_FILE=" BUNDLE,
    "CURL_CA_BUNDLE=" BUNDLE,
    "GIT_SSL_CAINFO=" BUNDLE,
    "REQUESTS_CA_BUNDLE=" BUNDLE,
    "PIP_CERT=" BUNDLE,
    "NPM_CONFIG_CAFILE=" BUNDLE,
    "CARGO_HTTP_CAINFO=" BUNDLE,
    "AWS_CA_BUNDLE=" BUNDLE,
    "NODE_EXTRA_CA_CERTS=/" TRUST_DIR "/ca.pem",
    "DENO_CERT=/" TRUST_DIR "/ca.pem",
    "APT_CONFIG=/" TRUST_DIR "/apt.conf",
    "SYSTEM_WGETRC=/" TRUST_DIR "/wgetrc",
};

static bool is_shared(const struct mount_settings *mounts, const char *path)
{
    STRV_FOREACH (volume, &mounts->volumes) {
        AUTO_MOUNT_SPEC struct mount_spec spec = {0};
        if (mount_spec_parse_volume(volume, &spec, &(struct err){0}) < 0 ||
            path_within(path, spec.source))
            return true;
    }
    return (mounts->project && path_within(path, mounts->project)) ||
           (mounts->project_git && path_within(path, mounts->project_git));
}

/* The sandbox could read a secret's file in a shared directory, or replace any step of the way to
 * it with a link to another file of the host. */
static int check_secret_file(const struct mount_settings *mounts, const struct net_header *header,
                             struct err *err)
{
    const char *path = text_after(header->value, "@");
    for (const char *end = path; end && *end;) {
        end = strchrnul(end + 1, '/');
        AUTO_FREE char *step = string_copy_n(path, (size_t)(end - path));
        if (text_after(end, "/../"))
            continue;
        AUTO_FREE char *real = realpath(step, NULL);
        if (!real && !path_is_absent(errno))
            return err_errno(err, NULL, "cannot examine '%s'", step);
        if (real && is_shared(mounts, real))
            return err_set(err, ERR_POLICY, "Keep the file elsewhere, or use ${VAR}.",
                           "the secret '%s' is in a directory that the sandbox is given", path);
    }
    return 0;
}

int network_open(struct keeper *keeper, struct err *err)
{
    const struct net_settings *settings = &keeper->record->settings.network;
    struct network *network = keeper->network = memory_new(sizeof *network);
    network->netfilter = network->channel = -1;
    for (size_t i = 0; i < GATEWAY_SOCKETS; i++)
        network->sockets[i] = -1;
    network->open = settings->mode && !text_equal(settings->mode, "none");
    if (net_policy_compile(settings, &network->policy, err) < 0)
        return -1;
    for (size_t i = 0; i < network->policy.header_count; i++) {
        const struct net_header *header = &network->policy.headers[i];
        if (check_secret_file(&keeper->record->settings.mounts, header, err) < 0)
            return -1;
        char *secret = net_secret_read(header, err);
        if (!secret)
            return -1;
        strv_add_owned(&network->secrets, secret);
    }
    /* The first command must find the authority's certificate, which only the gateway can make. */
    if (network->open && net_policy_ends_tls(&network->policy) &&
        network_spawn_gateway(NULL, keeper, err) < 0)
        return -1;
    return network_bind_ports(keeper, err);
}

void network_plan_files(const struct keeper *keeper, struct mount_list *scaffold)
{
    const struct network *network = keeper->network;
    AUTO_FREE char *hosts = string_format(
        "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost\n127.0.1.1\t%.8s\n%s",
        keeper->record->id, network->open ? GATEWAY_HOST_ADDRESS "\t" NET_HOST_NAME "\n" : "");
    mounts_file(scaffold, "etc/hosts", hosts);
    mounts_file(scaffold, "etc/resolv.conf",
                network->open ? "nameserver " GATEWAY_ADDRESS "\n" : "");
    if (!network->certificate)
        return;
    AUTO_FREE char *bundle = string_format("%s%s", network->certificate, network->roots.data);
    mounts_dir(scaffold, TRUST_DIR, 0755);
    mounts_file(scaffold, TRUST_DIR "/ca.pem", network->certificate);
    mounts_file(scaffold, TRUST_DIR "/ca-bundle.pem", bundle);
    mounts_file(scaffold, TRUST_DIR "/apt.conf", "Acquire::https::CAInfo \"" BUNDLE "\";\n");
    mounts_file(scaffold, TRUST_DIR "/wgetrc", "ca_certificate = " BUNDLE "\n");
}

void network_put_environment(const struct keeper *keeper, struct strv *env)
{
    for (size_t i = 0; keeper->network->certificate && i < COUNT(trust_variables); i++)
        strv_put(env, trust_variables[i]);
}

static int add_rule(struct network *network, const struct netlink_batch *rule)
{
    /* It stays open: closing it now would wait for the kernel to retire the transaction. */
    if (network->netfilter < 0)
        network->netfilter = netlink_open(NETLINK_NETFILTER);
    if (network->netfilter >= 0 && netlink_apply(network->netfilter, rule) == 0)
        return 0;
    /* Answers that are still unread would be taken for those of the next rule. */
    fd_close(&network->netfilter);
    return -1;
}

static int capture(struct network *network, int routes, const struct address *own, int *listener,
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
                   add_rule(network, &messages->divert) == 0;
    if (!diverts && add_rule(network, &messages->translate) < 0)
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
    struct keeper *keeper = opaque;
    struct network *network = keeper->network;
    if (unshare_network(err) < 0)
        return -1;
    AUTO_CLOSE int routes = netlink_open(NETLINK_ROUTE);
    if (routes < 0 || (keeper->net_namespace = ioctl(routes, SIOCGSKNS)) < 0 ||
        netlink_apply(routes, &netlink_loopback) < 0)
        return err_errno(err, NULL, "cannot bring up the sandbox's loopback");
    if (!network->open)
        return 0;
    struct address own;
    address_parse(GATEWAY_ADDRESS, &own);
    if (capture(network, routes, &own, &network->sockets[GATEWAY_LISTENER], err) < 0)
        return -1;
    network->sockets[GATEWAY_LOOKUPS] = open_name_server(&own);
    if (network->sockets[GATEWAY_LOOKUPS] < 0)
        return err_errno(err, NULL, "cannot make the sandbox's name server");
    if (!net_policy_names_ipv6(&network->policy))
        return 0;
    address_parse(GATEWAY_ADDRESS_V6, &own);
    return capture(network, routes, &own, &network->sockets[GATEWAY_LISTENER_V6], err);
}

int network_start(struct keeper *keeper, struct err *err)
{
    if (namespace_call(keeper->user_namespace, CLONE_NEWUSER, set_up_inside, keeper, err) < 0)
        return -1;
    if (keeper->network->open)
        task_start(keeper->loop, network_run_gateway, keeper);
    network_serve_ports(keeper);
    return 0;
}

struct network_mark network_mark(const struct keeper *keeper)
{
    const struct net_journal *journal = keeper->network->journal;
    return journal ? (struct network_mark){journal->sequence, journal->sending}
                   : (struct network_mark){0};
}

/* A connection's handshake needs no gateway, so a command can end before its last one is judged. */
static bool has_undecided(const struct network *network)
{
    struct pollfd queues[] = {{.fd = network->sockets[GATEWAY_LISTENER], .events = POLLIN},
                              {.fd = network->sockets[GATEWAY_LISTENER_V6], .events = POLLIN},
                              {.fd = network->sockets[GATEWAY_LOOKUPS], .events = POLLIN}};
    return !network->failure && (poll(queues, COUNT(queues), 0) > 0 ||
                                 (network->journal && network->journal->undecided));
}

/* Nor need it wait for an answer, so its last bytes can still be in the gateway: unjudged, and lost
 * if the sandbox ends. Connections from before the mark have had their wait. */
static bool has_undelivered(const struct keeper *keeper, struct network_mark mark)
{
    return !keeper->network->failure && network_mark(keeper).sending > mark.sending &&
           keeper_is_idle(keeper);
}

static void await_gateway(struct task *task, const struct keeper *keeper, struct network_mark mark)
{
    int64_t verdicts = clock_deadline(VERDICT_MS);
    int64_t deliveries = clock_deadline(DELIVERY_MS);
    while (((has_undecided(keeper->network) && clock_now() < verdicts) ||
            (has_undelivered(keeper, mark) && clock_now() < deliveries)) &&
           task_poll(task, NULL, 0, clock_deadline(1)) == 0)
        continue;
}

void network_report(struct task *task, struct keeper *keeper, struct network_mark mark,
                    cJSON *result)
{
    const struct network *network = keeper->network;
    if (!network->open)
        return;
    await_gateway(task, keeper, mark);

    AUTO_JSON cJSON *denials = json_array();
    if (network->journal)
        net_journal_denials(network->journal, mark.sequence, denials);
    if (network->failure) {
        AUTO_FREE char *hint = string_format("The network is closed: %s. %s",
                                             network->failure->cause, network->failure->hint);
        cJSON *closed = json_add(denials, NULL, json_object());
        json_add_string(closed, "destination", "every destination");
        json_add_owned(closed, "hint", text_printable(hint));
    }
    /* With no process left to keep the gateway busy, this can only be a verdict that is late. */
    if (has_undecided(network) && keeper_is_idle(keeper)) {
        cJSON *late = json_add(denials, NULL, json_object());
        json_add_string(late, "destination", "an unknown destination");
        json_add_string(late, "hint", "A connection had not been judged when the command ended.");
    }
    if (denials->child)
        json_add(result, "deniedConnections", TAKE(denials));
}

void network_describe(const struct keeper *keeper, cJSON *description)
{
    const struct network *network = keeper->network;
    cJSON *ports = json_add(description, "ports", json_array());
    for (size_t i = 0; i < network->port_count; i++) {
        cJSON *port = json_add(ports, NULL, json_object());
        json_add_integer(port, "port", network->ports[i].port);
        json_add_owned(port, "url", network_port_url(&network->ports[i]));
    }
    cJSON *connections = json_add(description, "connections", json_array());
    if (network->journal)
        net_journal_list(network->journal, connections);
}

void network_close(struct keeper *keeper)
{
    AUTO_FREE struct network *network = TAKE(keeper->network);
    if (!network)
        return;
    network_stop_gateway(network);
    for (size_t i = 0; i < network->port_count; i++)
        fd_close(&network->ports[i].listener);
    /* The netfilter socket goes with the keeper, since closing it can wait for the kernel. */
    net_journal_unmap(network->journal);
    net_policy_done(&network->policy);
    strv_done(&network->secrets);
    buf_done(&network->roots);
    free(network->certificate);
    free(network->failure);
}
