#include "cowfold/spec/net_settings.h"

#include <string.h>
#include <strings.h>

#include "cowfold/base/text.h"
#include "cowfold/spec/net_policy.h"
#include "cowfold/spec/settings.h"

#define OPTION(key, kind, field) ARG(key, kind, struct net_settings, field)

const struct arg net_settings_args[] = {
    {OPTION("network", ARG_STRING, mode),
     .choices = CHOICES("none", "allowlist", "public", "bridge"), .otherwise = "private-network",
     .value = "none|allowlist|public|bridge|NAME",
     .help = "What the sandbox can reach: public unless a rule or a host directory is given, and "
             "then allowlist. bridge means public. A NAME means --private-network."},
    {OPTION("private-network", ARG_STRING, private_network), .value = "NAME",
     .help = "Join a network that `network create` has made."},
    {OPTION("network-alias", ARG_LIST, aliases), .value = "NAME",
     .help = "Another name by which the members of that network reach the sandbox."},
    {OPTION("allow", ARG_LIST, allow), .value = "RULE",
     .help = "Allow a HOST[:PORT], *.DOMAIN, address, CIDR, URL prefix or preset (@npm @pypi "
             "@crates @go @maven @rubygems @conda @apt @apk @github)."},
    {OPTION("allow-methods", ARG_STRING, methods), .value = "LIST",
     .help = "The methods that URL prefixes allow; GET,HEAD unless set."},
    {OPTION("inject-header", ARG_LIST, headers), .value = "'PREFIX NAME: VALUE'",
     .help = "Add a header, unseen by the sandbox, to requests beneath a URL prefix. VALUE may "
             "hold ${VAR} or be @FILE."},
    {OPTION("publish", ARG_LIST, ports), .letter = 'p', .value = "[[ADDRESS:]HOSTPORT:]PORT",
     .help = "Publish a port of the sandbox, or a range, on the host's loopback or on ADDRESS."},
    {OPTION("publish-all", ARG_BOOL, publish_all), .letter = 'P',
     .help = "Publish each port that the image exposes, on a free port."},
    {OPTION("expose", ARG_LIST, exposed), .value = "PORT", .flags = ARG_ADDS,
     .help = "Count this port among those that the image exposes."},
    {OPTION("host-port", ARG_LIST, host_ports), .value = "PORT",
     .help = "Let the sandbox reach this port of the host's loopback, at " NET_HOST_NAME "."},
    {OPTION("operator-network", ARG_STRING, operator_mode), .flags = ARG_INTERNAL},
    {OPTION("call-allow", ARG_LIST, call_allow), .flags = ARG_INTERNAL},
    {OPTION("granted-allow", ARG_LIST, granted), .flags = ARG_INTERNAL},
    {0},
};

static int check_ports(const struct strv *ports, struct err *err)
{
    size_t count = 0;
    STRV_FOREACH (text, ports) {
        struct net_publish publish;
        if (net_publish_parse(text, &publish, err) < 0)
            return -1;
        count += publish.count;
    }
    if (count > NET_PORTS_MAX)
        return err_set(err, ERR_ARGUMENT, "Publish fewer.", "a sandbox publishes at most %d ports",
                       NET_PORTS_MAX);
    return 0;
}

/* From the narrowest, 0, to the widest; -1 for no mode. */
static int mode_width(const char *mode)
{
    const char *const *modes = net_settings_args[0].choices;
    for (int i = 0; modes[i]; i++)
        if (strcasecmp(mode, modes[i]) == 0)
            return text_equal(modes[i], "bridge") ? i - 1 : i;
    return -1;
}

int net_settings_check_network(const char *name, struct err *err)
{
    if (strcasecmp(name, "host") == 0 || text_after(name, "container:"))
        return err_set(err, ERR_ARGUMENT,
                       "Reach the host with --host-port, be reached with -p, or join other "
                       "sandboxes with `cowfold network create`.",
                       "'%.100s' would share another's network, which no sandbox does", name);
    if (mode_width(name) >= 0)
        return err_set(err, ERR_ARGUMENT, "Choose another name.",
                       "'%s' is a mode of --network, and no private network", name);
    return settings_check_name("network", name, err);
}

static int check_membership(const struct net_settings *settings, struct err *err)
{
    if (settings->aliases.count && !settings->private_network)
        return err_set(err, ERR_ARGUMENT, "Add --network NAME.",
                       "--network-alias needs a private network");
    if (settings->aliases.count > NET_ALIASES_MAX)
        return err_set(err, ERR_ARGUMENT, "Give fewer.", "a sandbox has at most %d aliases",
                       NET_ALIASES_MAX);
    STRV_FOREACH (alias, &settings->aliases) {
        char name[NET_NAME_SIZE];
        if (settings_check_name("alias", alias, err) < 0)
            return -1;
        if (!net_name_parse(alias, strlen(alias), name) || text_ends_with(alias, ".") ||
            net_name_is_localhost(name) || text_equal(name, NET_HOST_NAME))
            return err_set(err, ERR_ARGUMENT, "Give a host name, such as db or db.test.",
                           "no lookup of the alias '%s' would lead to the sandbox", alias);
    }
    return settings->private_network ? net_settings_check_network(settings->private_network, err)
                                     : 0;
}

bool net_settings_connects(const struct net_settings *settings)
{
    return settings->private_network || (settings->mode && !text_equal(settings->mode, "none"));
}

static void close_network(struct net_settings *settings)
{
    string_set(&settings->mode, "none");
    strv_done(&settings->allow);
    strv_done(&settings->headers);
    strv_done(&settings->host_ports);
}

int net_settings_resolve(struct net_settings *settings, bool has_host_dirs, struct strv *warnings,
                         struct err *err)
{
    /* A list that was given empty has `items`, and denies everything. */
    bool has_rules = settings->allow.items != NULL;
    if (!settings->mode && has_host_dirs && !has_rules)
        strv_add(warnings, "a host directory is given, so the network is an empty allow-list: open "
                           "it with --allow RULE (such as --allow @npm) or --network public");
    if (!settings->mode)
        string_set(&settings->mode, has_rules || has_host_dirs ? "allowlist" : "public");
    if (text_equal(settings->mode, "bridge"))
        string_set(&settings->mode, "public");

    AUTO_POLICY struct net_policy policy = {0};
    if (net_policy_compile(settings, &policy, err) < 0 || check_ports(&settings->ports, err) < 0 ||
        check_membership(settings, err) < 0)
        return -1;
    if (!text_equal(settings->mode, "none"))
        return 0;
    if (policy.rules.count || policy.header_count)
        strv_add(warnings, "the network is none, so --allow, --host-port and --inject-header have "
                           "no effect");
    close_network(settings);
    return 0;
}

static int check_covered(const struct net_settings *settings, const struct strv *allow,
                         struct err *err)
{
    AUTO_POLICY struct net_policy policy = {0};
    if (net_policy_compile(settings, &policy, err) < 0)
        return -1;
    STRV_FOREACH (text, allow) {
        AUTO_RULES struct net_rules rules = {0};
        if (net_rules_add(&rules, text, err) < 0)
            return -1;
        for (size_t i = 0; i < rules.count; i++) {
            if (net_policy_covers(&policy, &rules.items[i]))
                continue;
            err_set(err, ERR_POLICY, NULL, "the server's network policy does not allow '%.200s'",
                    text);
            return err_hint(err,
                            "describe_environment lists what it allows. The user can start "
                            "the server with --allow %.200s.",
                            text);
        }
    }
    return 0;
}

static int add_call_ports(struct net_settings *settings, const struct strv *ports, struct err *err)
{
    STRV_FOREACH (text, ports) {
        struct net_publish publish;
        struct address usual;
        address_parse(NET_PUBLISH_ADDRESS, &usual);
        if (net_publish_parse(text, &publish, err) < 0)
            return -1;
        if (strv_contains(&settings->ports, text))
            continue;
        /* A chosen port could stand in for a service that the host's programs trust. */
        if (publish.host_port || !address_equal(&publish.address, &usual))
            return err_set(
                err, ERR_POLICY, "Give only the sandbox's port, and use the URL in the result.",
                "a tool call cannot choose the host's port or address, as '%.100s' does", text);
        if (publish.udp)
            return err_set(err, ERR_POLICY, "Leave out /udp.", "a tool call publishes only TCP");
        strv_add(&settings->ports, text);
    }
    return check_ports(&settings->ports, err);
}

int net_settings_narrow(struct net_settings *settings, const char *mode, const struct strv *allow,
                        const struct strv *ports, struct err *err)
{
    if (mode && mode_width(mode) < 0)
        return err_set(err, ERR_ARGUMENT, "Use none, allowlist or public.",
                       "unknown network '%.100s'", mode);
    if (mode && mode_width(mode) > mode_width(settings->mode))
        return err_set(err, ERR_POLICY,
                       "Leave out `network`. The user can widen it with --network or --allow.",
                       "the network '%s' is wider than the server's, which is %s", mode,
                       settings->mode);
    if (check_covered(settings, allow, err) < 0 || add_call_ports(settings, ports, err) < 0)
        return -1;
    if (mode && mode_width(mode) == mode_width("none")) {
        string_set(&settings->private_network, NULL);
        strv_done(&settings->aliases);
    }
    if (mode_width(mode ? mode : settings->mode) == mode_width("none")) {
        close_network(settings);
    } else if (!mode ? allow->items != NULL : mode_width(mode) == mode_width("allowlist")) {
        if (allow->items) {
            string_set(&settings->operator_mode, settings->mode);
            strv_add_all(&settings->call_allow, allow);
        }
        string_set(&settings->mode, "allowlist");
    }
    return 0;
}

int net_settings_grant(struct net_settings *settings, const struct strv *rules, struct err *err)
{
    AUTO_RULES struct net_rules parsed = {0};
    if (net_rules_add_all(&parsed, rules, err) < 0)
        return -1;
    if (rules->count && text_equal(settings->mode, "none"))
        return err_set(err, ERR_POLICY,
                       "Make one whose network is allowlist, which reaches nothing until it is "
                       "given a rule. A snapshot carries the files over.",
                       "the sandbox's network is none, so no rule can open it");
    STRV_FOREACH (rule, rules)
        if (!strv_contains(&settings->granted, rule))
            strv_add(&settings->granted, rule);
    if (settings->granted.count > ARGS_ITEMS_MAX)
        return err_set(err, ERR_ARGUMENT, "Use a wildcard or a range in place of many rules.",
                       "updates can add at most %d rules to a sandbox", ARGS_ITEMS_MAX);
    return 0;
}

bool net_settings_within(const struct net_settings *settings, const struct net_settings *policy)
{
    AUTO_POLICY struct net_policy inner = {0};
    AUTO_POLICY struct net_policy outer = {0};
    struct err err;
    if (settings->private_network &&
        !text_equal(settings->private_network, policy->private_network))
        return false;
    return net_policy_compile(settings, &inner, &err) == 0 &&
           net_policy_compile(policy, &outer, &err) == 0 && net_policy_within(&inner, &outer);
}

void net_settings_describe(const struct net_settings *settings, cJSON *object)
{
    AUTO_POLICY struct net_policy policy = {0};
    json_add_string(object, "mode", settings->mode);
    json_add_string(object, "privateNetwork", settings->private_network);
    if (settings->private_network)
        json_add_strings(object, "aliases", &settings->aliases);
    if (text_equal(settings->mode, "none") ||
        net_policy_compile(settings, &policy, &(struct err){0}) < 0)
        return;
    AUTO_STRV struct strv rules = {0};
    strv_add_all(&rules, policy.narrowed ? &settings->call_allow : &settings->allow);
    if (!policy.narrowed)
        STRV_FOREACH (port, &settings->host_ports)
            strv_format(&rules, NET_HOST_NAME ":%s", port);
    STRV_FOREACH (rule, &settings->granted)
        if (!strv_contains(&rules, rule))
            strv_add(&rules, rule);
    json_add_strings(object, "allow", &rules);
    json_add_strings(object, "methods", &policy.methods);
    cJSON *headers = json_add(object, "injectedHeaders", json_array());
    for (size_t i = 0; i < policy.header_count; i++)
        json_add_string(headers, NULL, policy.headers[i].label);
}
