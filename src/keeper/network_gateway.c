/* The life of a sandbox's gateway. */
#include <ctype.h>
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/log.h"
#include "cowfold/base/spawn.h"
#include "cowfold/base/text.h"
#include "cowfold/linux/tcp.h"
#include "cowfold/proto/channel.h"
#include "network_state.h"

#define UPDATE_PATIENCE 10000
#define NEXT_START "A named sandbox takes the rule while it is stopped: see `cowfold stop`."

static void add_proxy_variable(cJSON *variables, const char *name)
{
    AUTO_FREE char *upper = string_copy(name);
    for (char *at = upper; *at; at++)
        *at = (char)toupper((unsigned char)*at);
    const char *value = getenv(name) ? getenv(name) : getenv(upper);
    if (value && *value)
        json_add_string(variables, name, value);
}

static cJSON *make_setup(const struct network *network)
{
    cJSON *setup = json_object();
    args_to_json(net_settings_args, &network->record->settings.network,
                 json_add(setup, "settings", json_object()));
    json_add_strings(setup, "secrets", &network->secrets);
    const char *roots_file = getenv("SSL_CERT_FILE");
    json_add_string(setup, "rootsFile", roots_file && *roots_file ? roots_file : NULL);
    cJSON *proxy = json_add(setup, "proxy", json_object());
    add_proxy_variable(proxy, "http_proxy");
    add_proxy_variable(proxy, "https_proxy");
    add_proxy_variable(proxy, "no_proxy");
    return setup;
}

static int start_program(struct network *network, struct err *err)
{
    AUTO_CLOSE int journal = net_journal_create(err);
    network->journal = journal < 0 ? NULL : net_journal_map(journal, false, err);
    if (!network->journal)
        return -1;
    AUTO_CLOSE int its_end = -1;
    if (fd_pair(SOCK_STREAM | SOCK_NONBLOCK, &network->channel, &its_end) < 0)
        return err_errno(err, NULL, "cannot make a socket for the gateway");
    const int fds[] = {-1,
                       -1,
                       -1,
                       [GATEWAY_FD_CHANNEL] = its_end,
                       [GATEWAY_FD_JOURNAL] = journal,
                       [GATEWAY_FD_ROSTER] = network->roster,
                       [GATEWAY_FD_COUNT] = network->program};
    AUTO_FREE char *program = string_format("/proc/self/fd/%d", GATEWAY_FD_COUNT);
    network->pid = spawn_as(program, (const char *const[]){"cowfold-gateway", NULL},
                            (const char *const[]){NULL}, fds, COUNT(fds), err);
    return network->pid < 0 ? -1 : 0;
}

int network_spawn_gateway(struct task *task, struct network *network, struct err *err)
{
    if (start_program(network, err) < 0)
        return -1;
    AUTO_JSON cJSON *setup = make_setup(network);
    network->rules_sent = network->record->settings.network.granted.count;
    AUTO_JSON cJSON *ready = channel_send(task, network->channel, setup, NULL, 0, err) < 0
                                 ? NULL
                                 : channel_receive(task, network->channel, NULL, 0, err);
    if (!ready)
        return err_prefix(err, "cannot start the gateway");
    network->certificate = string_copy(json_string(ready, "certificate"));
    network->roots = string_copy(json_string(ready, "roots"));
    return 0;
}

static bool has_unsent_rules(const struct network *network)
{
    return network->rules_sent < network->record->settings.network.granted.count;
}

static int send_rules(struct task *task, struct network *network, struct err *err)
{
    const struct strv *granted = &network->record->settings.network.granted;
    AUTO_JSON cJSON *update = json_object();
    cJSON *rules = json_add(update, "allow", json_array());
    while (has_unsent_rules(network))
        json_add_string(rules, NULL, granted->items[network->rules_sent++]);
    network->updates++;
    return channel_send(task, network->channel, update, NULL, 0, err);
}

/* Returns only when the gateway is gone, or the task is cancelled. */
static int run_gateway(struct task *task, struct network *network, struct err *err)
{
    struct pollfd arrivals[GATEWAY_SOCKETS];
    size_t count = 0;
    for (; count < GATEWAY_SOCKETS && network->inside.sockets[count] >= 0; count++)
        arrivals[count] = (struct pollfd){.fd = network->inside.sockets[count], .events = POLLIN};
    if (network->pid == 0 && (task_poll(task, arrivals, count, NO_DEADLINE) < 0 ||
                              network_spawn_gateway(task, network, err) < 0))
        return -1;
    AUTO_JSON cJSON *go = json_object();
    if (channel_send(task, network->channel, go, network->inside.sockets, count, err) < 0)
        return -1;
    /* From here on the gateway reads hostile bytes, so nothing that it says is parsed. */
    for (struct pollfd end = {.fd = network->channel, .events = POLLIN}; !end.revents;)
        if (has_unsent_rules(network)
                ? send_rules(task, network, err) < 0
                : task_await(task, &network->rules_added, &end, 1, NO_DEADLINE) < 0)
            break;
    return err_set(err, ERR_SYSTEM, "Stop the sandbox and use it again, or make a new one.",
                   "the gateway has ended");
}

static void end_program(struct network *network)
{
    fd_close(&network->channel);
    if (network->pid > 0) {
        kill(network->pid, SIGKILL);
        spawn_wait(network->pid);
    }
    network->pid = -1;
}

/* With no listener to take it, a diverted connection would get no answer, or reach whichever of the
 * sandbox's own servers has its port. */
static void reset_arrivals(struct task *task, void *listener)
{
    for (int client; (client = task_accept(task, *(int *)listener)) >= 0; fd_close(&client))
        tcp_abort(client);
}

void network_run_gateway(struct task *task, void *opaque)
{
    struct network *network = opaque;
    AUTO_FREE struct err *failure = memory_new(sizeof *failure);
    run_gateway(task, network, failure);
    if (task_cancelled(task))
        return;
    end_program(network);
    fd_close(&network->inside.sockets[GATEWAY_LOOKUPS]);
    log_err(failure);
    network->failure = TAKE(failure);
    for (size_t i = GATEWAY_LISTENER; i < GATEWAY_SOCKETS && network->inside.sockets[i] >= 0; i++)
        task_start(task_loop(task), reset_arrivals, &network->inside.sockets[i]);
}

int network_check_rules(const struct network *network, const struct strv *rules, struct err *err)
{
    STRV_FOREACH (rule, rules) {
        AUTO_POLICY struct net_policy added = {0};
        if (network->failure) {
            *err = *network->failure;
            return err_prefix(err, "the network is closed");
        }
        if (net_rules_add(&added.rules, rule, err) < 0)
            return -1;
        /* Running programs have already read which authorities to trust. */
        if (net_policy_ends_tls(&added) && !network->certificate)
            return err_set(err, ERR_POLICY, "Allow each whole host by its name. " NEXT_START,
                           "'%.200s' allows an https:// prefix, which needs a certificate "
                           "authority that the sandbox started without",
                           rule);
        if (net_policy_names_ipv6(&added) && !network->inside.ipv6)
            return err_set(err, ERR_POLICY, "Allow the host by its name. " NEXT_START,
                           "'%.200s' needs an IPv6 route, which the sandbox started without", rule);
    }
    return 0;
}

int network_take_rules(struct task *task, struct network *network, struct err *err)
{
    int64_t deadline = clock_deadline(UPDATE_PATIENCE);
    task_notify(&network->rules_added);
    /* One that has yet to start will find them in its setup. */
    while (network->pid != 0 && (network->failure || has_unsent_rules(network) ||
                                 network->journal->updates != network->updates)) {
        if (!network->failure && clock_now() < deadline &&
            task_poll(task, NULL, 0, clock_deadline(1)) == 0)
            continue;
        if (network->pid > 0)
            kill(network->pid, SIGKILL);
        return err_set(err, ERR_SYSTEM, "Stop the sandbox and use it again, or make a new one.",
                       "the gateway did not take the new rules, and the network is closed");
    }
    return 0;
}

void network_stop_gateway(struct network *network)
{
    for (size_t i = 0; i < GATEWAY_SOCKETS; i++)
        fd_close(&network->inside.sockets[i]);
    end_program(network);
}
