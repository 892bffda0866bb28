/* cowfold-gateway: a sandbox's only way out. gateway.h has its contract with the keeper. */
#include <linux/netlink.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "answers.h"
#include "confine.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/text.h"
#include "cowfold/linux/netlink.h"
#include "cowfold/proto/channel.h"
#include "cowfold/proto/gateway.h"
#include "names.h"
#include "proxy.h"
#include "resolver.h"
#include "roots.h"
#include "tls.h"
#include "workers.h"

#ifdef __SANITIZE_ADDRESS__
/* The filter has no sigaltstack, which the sanitizer would call in each new thread. */
const char *__asan_default_options(void);
const char *__asan_default_options(void)
{
    return "use_sigaltstack=0:detect_leaks=0";
}
#endif

static int load_policy(struct gateway *gateway, const cJSON *setup, struct err *err)
{
    struct net_policy *policy = &gateway->policy;
    struct net_settings settings = {0};
    int result = args_apply(net_settings_args, json_get(setup, "settings"), ARGS_FROM_RECORD,
                            &settings, err);
    if (result == 0)
        result = net_policy_compile(&settings, policy, err);
    gateway->member = settings.private_network != NULL;
    gateway->shut = text_equal(settings.mode, "none");
    args_done(net_settings_args, &settings);

    AUTO_STRV struct strv secrets = {0};
    json_strings(setup, "secrets", &secrets);
    if (result == 0 && secrets.count != policy->header_count)
        return err_set(err, ERR_ARGUMENT, "Install cowfold and its helpers from one build.",
                       "the gateway was not given a value for each header");
    for (size_t i = 0; i < secrets.count && result == 0; i++)
        string_set(&policy->headers[i].value, secrets.items[i]);
    return result;
}

static int make_authority(struct gateway *gateway, const cJSON *setup, cJSON *ready,
                          struct err *err)
{
    AUTO_BUF struct buf roots = {0};
    if (roots_read(json_string(setup, "rootsFile"), &roots, err) < 0)
        return -1;
    gateway->authority = tls_authority_new(roots.data, err);
    if (!gateway->authority)
        return -1;
    json_add_string(ready, "roots", roots.data);
    json_add_owned(ready, "certificate", tls_authority_certificate(gateway->authority));
    return 0;
}

/* Takes from the host all that the gateway will ever have of it, and adds to `ready` what the
 * sandbox needs in order to trust it. */
static int prepare(struct gateway *gateway, cJSON *ready, struct err *err)
{
    AUTO_JSON cJSON *setup = channel_receive(NULL, GATEWAY_FD_CHANNEL, NULL, 0, err);
    if (!setup || load_policy(gateway, setup, err) < 0)
        return -1;
    gateway->routes = netlink_open(NETLINK_ROUTE);
    if (gateway->routes < 0)
        return err_errno(err, NULL, "cannot ask the kernel for the host's addresses");
    gateway->names = names_new();
    gateway->answers = answers_new();
    gateway->journal = net_journal_map(GATEWAY_FD_JOURNAL, true, err);
    gateway->resolver = gateway->journal ? resolver_new(err) : NULL;
    gateway->proxies = gateway->resolver ? proxies_new(json_get(setup, "proxy"), err) : NULL;
    if (!gateway->proxies || tls_start_library(err) < 0)
        return -1;
    return net_policy_ends_tls(&gateway->policy) ? make_authority(gateway, setup, ready, err) : 0;
}

static int start(struct gateway *gateway, struct err *err)
{
    AUTO_JSON cJSON *ready = json_object();
    if (confine_hide(err) < 0 || prepare(gateway, ready, err) < 0)
        return -1;
    struct workers *workers = workers_new(gateway, err);
    if (!workers || confine(err) < 0)
        return -1;

    if (channel_send(NULL, GATEWAY_FD_CHANNEL, ready, NULL, 0, err) < 0)
        return -1;
    int sockets[GATEWAY_SOCKETS];
    AUTO_JSON cJSON *go = channel_receive(NULL, GATEWAY_FD_CHANNEL, sockets, COUNT(sockets), err);
    return go ? workers_start(workers, sockets, err) : -1;
}

/* Returns when the keeper has gone, or a rule cannot be taken. */
static void follow_updates(struct gateway *gateway)
{
    for (struct err err;; gateway->journal->updates++) {
        AUTO_JSON cJSON *update = channel_receive(NULL, GATEWAY_FD_CHANNEL, NULL, 0, &err);
        AUTO_STRV struct strv rules = {0};
        json_strings(update, "allow", &rules);
        if (!update || net_policy_grant(&gateway->policy, &rules, &err) < 0)
            return;
    }
}

int main(void)
{
    struct stat channel;
    if (fstat(GATEWAY_FD_CHANNEL, &channel) < 0 || !S_ISSOCK(channel.st_mode)) {
        fputs("cowfold-gateway: only cowfold starts this program; see cowfold-network(7)\n",
              stderr);
        return 2;
    }
    signal(SIGPIPE, SIG_IGN);
    /* It was started through a descriptor, and would be named after that. */
    prctl(PR_SET_NAME, "cowfold-gateway", 0, 0, 0);
    struct gateway gateway = {.journal_lock = PTHREAD_MUTEX_INITIALIZER,
                              .routes_lock = PTHREAD_MUTEX_INITIALIZER};
    struct err err;
    if (start(&gateway, &err) < 0) {
        channel_send_error(NULL, GATEWAY_FD_CHANNEL, &err);
        _exit(1);
    }
    follow_updates(&gateway);
    _exit(0);
}
