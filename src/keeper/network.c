#include "network.h"

#include <errno.h>
#include <linux/netlink.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cowfold/backend/root.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "cowfold/store/net_secret.h"
#include "network_state.h"

#define TRUST_DIR "etc/cowfold"
#define BUNDLE "/" TRUST_DIR "/ca-bundle.pem"
#define VERDICT_MS 2000
#define DELIVERY_MS 1000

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
    STRV_FOREACH (toolchain, &mounts->toolchains.shown)
        if (path_within(path, toolchain))
            return true;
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

struct network *network_new(const struct store *store, const struct record *record,
                            struct backend *backend, int gateway)
{
    struct network *network = memory_new(sizeof *network);
    network->store = store;
    network->record = record;
    network->backend = backend;
    network->program = gateway;
    network->channel = network->seat = network->roster = -1;
    network->inside.member.bridge = BRIDGE_NONE;
    for (size_t i = 0; i < GATEWAY_SOCKETS; i++)
        network->inside.sockets[i] = -1;
    return network;
}

struct backend_network *network_inside(struct network *network)
{
    return &network->inside;
}

int network_open(struct network *network, struct err *err)
{
    const struct net_settings *settings = &network->record->settings.network;

    network->inside.open = net_settings_connects(settings);
    if (net_policy_compile(settings, &network->policy, err) < 0)
        return -1;
    network->inside.ipv6 = net_policy_names_ipv6(&network->policy);
    for (size_t i = 0; i < network->policy.header_count; i++) {
        const struct net_header *header = &network->policy.headers[i];
        if (check_secret_file(&network->record->settings.mounts, header, err) < 0)
            return -1;
        char *secret = net_secret_read(header, err);
        if (!secret)
            return -1;
        strv_add_owned(&network->secrets, secret);
    }
    if (network_join(network, err) < 0)
        return -1;
    /* The first command must find the authority's certificate, which only the gateway can make. */
    if (network->inside.open && net_policy_ends_tls(&network->policy) &&
        network_spawn_gateway(NULL, network, err) < 0)
        return -1;
    return network_bind_ports(network, err);
}

void network_plan_files(const struct network *network, struct mount_list *scaffold)
{
    char own[ADDRESS_TEXT_SIZE] = "127.0.1.1";
    if (network->seat >= 0)
        address_format(&network->inside.member.address, own);
    AUTO_FREE char *names = root_hosts(network->record, own);
    AUTO_FREE char *hosts = string_format(
        "%s%s", names, network->inside.open ? GATEWAY_HOST_ADDRESS "\t" NET_HOST_NAME "\n" : "");
    mounts_file(scaffold, "etc/hosts", hosts);
    mounts_file(scaffold, "etc/resolv.conf",
                network->inside.open ? "nameserver " GATEWAY_ADDRESS "\n" : "");
    if (!network->certificate)
        return;
    AUTO_FREE char *bundle = string_format("%s%s", network->certificate, network->roots);
    mounts_dir(scaffold, TRUST_DIR, 0755);
    mounts_file(scaffold, TRUST_DIR "/ca.pem", network->certificate);
    mounts_file(scaffold, TRUST_DIR "/ca-bundle.pem", bundle);
    root_add_apt_setting(scaffold, "authority", "Acquire::https::CAInfo \"" BUNDLE "\";\n");
    mounts_file(scaffold, TRUST_DIR "/wgetrc", "ca_certificate = " BUNDLE "\n");
}

void network_put_environment(const struct network *network, struct strv *env)
{
    for (size_t i = 0; network->certificate && i < COUNT(trust_variables); i++)
        strv_put(env, trust_variables[i]);
}

void network_start(struct network *network, struct loop *loop)
{
    if (network->inside.open)
        task_start(loop, network_run_gateway, network);
    network_serve_ports(network, loop);
}

struct network_mark network_mark(const struct network *network)
{
    const struct net_journal *journal = network->journal;
    return journal ? (struct network_mark){journal->sequence, journal->sending}
                   : (struct network_mark){0};
}

/* A connection's handshake needs no gateway, so a command can end before its last one is judged. */
static bool has_undecided(const struct network *network)
{
    struct pollfd queues[] = {
        {.fd = network->inside.sockets[GATEWAY_LISTENER], .events = POLLIN},
        {.fd = network->inside.sockets[GATEWAY_LISTENER_V6], .events = POLLIN},
        {.fd = network->inside.sockets[GATEWAY_LOOKUPS], .events = POLLIN}};
    return !network->failure && (poll(queues, COUNT(queues), 0) > 0 ||
                                 (network->journal && network->journal->undecided));
}

/* Nor need it wait for an answer, so its last bytes can still be in the gateway: unjudged, and lost
 * if the sandbox ends. Connections from before the mark have had their wait. */
static bool has_undelivered(const struct network *network, const struct processes *processes,
                            struct network_mark mark)
{
    return !network->failure && network_mark(network).sending > mark.sending &&
           processes_are_idle(processes);
}

static void await_gateway(struct task *task, const struct network *network,
                          const struct processes *processes, struct network_mark mark)
{
    int64_t verdicts = clock_deadline(VERDICT_MS);
    int64_t deliveries = clock_deadline(DELIVERY_MS);
    while (((has_undecided(network) && clock_now() < verdicts) ||
            (has_undelivered(network, processes, mark) && clock_now() < deliveries)) &&
           task_poll(task, NULL, 0, clock_deadline(1)) == 0)
        continue;
}

cJSON *network_denials(struct task *task, const struct network *network,
                       const struct processes *processes, struct network_mark mark)
{
    if (!network->inside.open)
        return NULL;
    await_gateway(task, network, processes, mark);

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
    if (has_undecided(network) && processes_are_idle(processes)) {
        cJSON *late = json_add(denials, NULL, json_object());
        json_add_string(late, "destination", "an unknown destination");
        json_add_string(late, "hint", "A connection had not been judged when the command ended.");
    }
    return denials->child ? TAKE(denials) : NULL;
}

void network_describe(const struct network *network, struct description *description)
{
    description->ports = json_array();
    for (size_t i = 0; i < network->port_count; i++) {
        cJSON *port = json_add(description->ports, NULL, json_object());
        json_add_integer(port, "port", network->ports[i].port);
        json_add_owned(port, "url", network_port_url(&network->ports[i]));
    }
    description->connections = json_array();
    if (network->journal)
        net_journal_list(network->journal, description->connections);
}

void network_close(struct network *network)
{
    network_stop_gateway(network);
    network_leave(network);
    for (size_t i = 0; i < network->port_count; i++)
        fd_close(&network->ports[i].listener);
}
