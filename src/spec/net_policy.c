#include "cowfold/spec/net_policy.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "cowfold/base/text.h"

static int add_methods(struct strv *methods, const char *list, struct err *err)
{
    strv_split(methods, list ? list : "GET,HEAD", ", ");
    STRV_FOREACH (method, methods) {
        for (char *at = method; *at; at++) {
            if (!isalpha((unsigned char)*at) && *at != '-')
                return err_set(err, ERR_ARGUMENT, "List them as --allow-methods GET,HEAD,POST.",
                               "'%.100s' is not an HTTP method", method);
            *at = (char)toupper((unsigned char)*at);
        }
    }
    return 0;
}

static int add_host_port(struct net_rules *rules, const char *text, struct err *err)
{
    uint16_t port;
    if (!net_port_parse(text, &port))
        return err_set(err, ERR_ARGUMENT, "Give one port at a time, as in --host-port 5432.",
                       "--host-port must be from 1 to 65535, not '%.100s'", text);
    AUTO_FREE char *rule = string_format(NET_HOST_NAME ":%u", port);
    return net_rules_add(rules, rule, err);
}

int net_policy_grant(struct net_policy *policy, const struct strv *rules, struct err *err)
{
    AUTO_RULES struct net_rules parsed = {0};
    if (net_rules_add_all(&parsed, rules, err) < 0)
        return -1;
    if (parsed.count == 0)
        return 0;
    struct net_grant *grant = memory_new(sizeof *grant);
    *grant = (struct net_grant){policy->grants, parsed};
    parsed = (struct net_rules){0};
    policy->grants = grant;
    return 0;
}

int net_policy_compile(const struct net_settings *settings, struct net_policy *policy,
                       struct err *err)
{
    policy->narrowed = settings->operator_mode != NULL;
    policy->public =
        text_equal(policy->narrowed ? settings->operator_mode : settings->mode, "public");
    if (net_rules_add_all(&policy->rules, &settings->allow, err) < 0 ||
        net_rules_add_all(&policy->call_rules, &settings->call_allow, err) < 0 ||
        net_policy_grant(policy, &settings->granted, err) < 0 ||
        add_methods(&policy->methods, settings->methods, err) < 0)
        return -1;
    STRV_FOREACH (port, &settings->host_ports)
        if (add_host_port(&policy->rules, port, err) < 0)
            return -1;
    policy->headers = memory_new((settings->headers.count + 1) * sizeof *policy->headers);
    STRV_FOREACH (text, &settings->headers)
        if (net_header_parse(text, &policy->headers[policy->header_count++], err) < 0)
            return -1;
    return 0;
}

void net_policy_done(struct net_policy *policy)
{
    net_rules_done(&policy->rules);
    net_rules_done(&policy->call_rules);
    for (struct net_grant *grant = policy->grants, *earlier; grant; grant = earlier) {
        earlier = grant->earlier;
        net_rules_done(&grant->rules);
        free(grant);
    }
    strv_done(&policy->methods);
    for (size_t i = 0; i < policy->header_count; i++)
        net_header_done(&policy->headers[i]);
    free(policy->headers);
    *policy = (struct net_policy){0};
}

bool net_target_is_named(const struct net_target *target, const char *authority)
{
    struct net_rule named = {0};
    if (!net_authority_parse(authority, &named) || (named.port && named.port != target->port))
        return false;
    if (target->name)
        return named.kind == NET_HOST_EXACT && text_equal(named.name, target->name);
    return named.kind == NET_HOST_RANGE && !strchr(authority, '/') &&
           address_equal(&named.range.base, target->address);
}

static bool matches(const struct net_rule *rule, const struct net_target *target)
{
    bool host = rule->kind == NET_HOST_RANGE
                    ? target->address && net_rule_has_address(rule, target->address)
                    : target->name && net_rule_has_name(rule, target->name);
    if (!host || (target->port && !net_rule_has_port(rule, target->port)))
        return false;
    return !rule->path || !target->path ||
           (rule->tls == target->tls && net_path_is_beneath(target->path, rule->path));
}

static bool leads_outside(const struct net_target *target)
{
    return target->address ? address_is_public(target->address) && !target->own_address
                           : !text_equal(target->name, NET_HOST_NAME);
}

static bool is_exact(const struct net_rule *rule)
{
    return rule->kind == NET_HOST_EXACT && !rule->preset;
}

/* Whoever controls a name chooses its addresses, so a rule leads inward only if the operator
 * plainly meant it to. */
static bool may_lead_inward(const struct net_rule *rule, const struct net_target *target)
{
    if (!target->address)
        return is_exact(rule);
    enum address_kind kind = address_classify(target->address);
    if (kind == ADDRESS_RESERVED)
        return false;
    if (rule->kind != NET_HOST_RANGE)
        return is_exact(rule) && kind != ADDRESS_LINK_LOCAL;
    return rule->range.bits == 128 ||
           (kind == ADDRESS_PRIVATE && address_classify(&rule->range.base) == ADDRESS_PRIVATE);
}

static enum net_reach reach_of(const struct net_rule *rule, const struct net_policy *policy,
                               const struct net_target *target)
{
    if (!matches(rule, target))
        return NET_REACH_NONE;
    if (rule->path)
        return !target->method || strv_contains(&policy->methods, target->method)
                   ? NET_REACH_REQUESTS
                   : NET_REACH_NONE;
    /* A host port is the port, whatever the server there calls itself. */
    return rule->kind == NET_HOST_RANGE || text_equal(rule->name, NET_HOST_NAME) ? NET_REACH_ALL
                                                                                 : NET_REACH_NAME;
}

/* The furthest that the operator's `rules` go, or `best` if that is further. */
static enum net_reach widen(enum net_reach best, const struct net_rules *rules,
                            const struct net_policy *policy, const struct net_target *target)
{
    for (size_t i = 0; i < rules->count && best != NET_REACH_ALL; i++) {
        const struct net_rule *rule = &rules->items[i];
        enum net_reach reach = reach_of(rule, policy, target);
        if (reach > best && (leads_outside(target) || may_lead_inward(rule, target)))
            best = reach;
    }
    return best;
}

enum net_reach net_policy_judge(const struct net_policy *policy, const struct net_target *target)
{
    enum net_reach allowed =
        widen(policy->public && leads_outside(target) ? NET_REACH_ALL : NET_REACH_NONE,
              &policy->rules, policy, target);
    enum net_reach asked = policy->narrowed ? NET_REACH_NONE : NET_REACH_ALL;
    for (size_t i = 0; i < policy->call_rules.count; i++) {
        enum net_reach reach = reach_of(&policy->call_rules.items[i], policy, target);
        if (reach > asked)
            asked = reach;
    }
    allowed = asked < allowed ? asked : allowed;
    for (const struct net_grant *grant = policy->grants; grant; grant = grant->earlier)
        allowed = widen(allowed, &grant->rules, policy, target);
    return allowed;
}

bool net_policy_injects(const struct net_header *header, const struct net_target *target)
{
    const struct net_rule *prefix = header->prefix.items;
    /* A name that merely resolves to the prefix's address is another site, and the answer to TRACE
     * is the request itself. */
    if ((prefix->kind == NET_HOST_RANGE && target->name) || text_equal(target->method, "TRACE"))
        return false;
    return matches(prefix, target);
}

static bool any_rule(const struct net_rules *rules, bool (*test)(const struct net_rule *rule))
{
    for (size_t i = 0; i < rules->count; i++)
        if (test(&rules->items[i]))
            return true;
    return false;
}

static bool any_in_policy(const struct net_policy *policy,
                          bool (*test)(const struct net_rule *rule))
{
    for (size_t i = 0; i < policy->header_count; i++)
        if (any_rule(&policy->headers[i].prefix, test))
            return true;
    for (const struct net_grant *grant = policy->grants; grant; grant = grant->earlier)
        if (any_rule(&grant->rules, test))
            return true;
    return any_rule(&policy->rules, test) || any_rule(&policy->call_rules, test);
}

static bool is_https(const struct net_rule *rule)
{
    return rule->tls;
}

static bool is_ipv6(const struct net_rule *rule)
{
    return rule->kind == NET_HOST_RANGE && !address_is_v4(&rule->range.base);
}

bool net_policy_ends_tls(const struct net_policy *policy)
{
    return any_in_policy(policy, is_https);
}

bool net_policy_names_ipv6(const struct net_policy *policy)
{
    return any_in_policy(policy, is_ipv6);
}

bool net_policy_covers(const struct net_policy *policy, const struct net_rule *rule)
{
    bool outside = rule->kind == NET_HOST_RANGE ? address_is_public(&rule->range.base)
                                                : !text_equal(rule->name, NET_HOST_NAME);
    for (size_t i = 0; i < policy->rules.count; i++)
        if (net_rule_covers(&policy->rules.items[i], rule))
            return true;
    return policy->public && outside;
}

static bool has_methods_of(const struct net_policy *outer, const struct net_policy *inner)
{
    STRV_FOREACH (method, &inner->methods)
        if (!strv_contains(&outer->methods, method))
            return false;
    return true;
}

/* Whether `outer` grants all that `rule` of `inner` does. An operator's rule may lead inward, and
 * then only a rule of the same strength is its equal. */
static bool grants(const struct net_policy *outer, const struct net_policy *inner,
                   const struct net_rule *rule, bool from_operator)
{
    bool inward = from_operator && (is_exact(rule) || rule->kind == NET_HOST_RANGE);
    for (size_t i = 0; i < outer->rules.count; i++) {
        const struct net_rule *each = &outer->rules.items[i];
        bool as_strong =
            rule->kind == NET_HOST_RANGE ? each->range.bits == rule->range.bits : is_exact(each);
        if (net_rule_covers(each, rule) && (!inward || as_strong) &&
            (!each->path || has_methods_of(outer, inner)))
            return true;
    }
    return outer->public && !inward;
}

static bool has_header(const struct net_policy *policy, const struct net_header *header)
{
    for (size_t i = 0; i < policy->header_count; i++)
        if (text_equal(policy->headers[i].label, header->label) &&
            text_equal(policy->headers[i].value, header->value))
            return true;
    return false;
}

bool net_policy_within(const struct net_policy *inner, const struct net_policy *outer)
{
    for (size_t i = 0; i < inner->header_count; i++)
        if (!has_header(outer, &inner->headers[i]))
            return false;
    for (size_t i = 0; i < inner->rules.count; i++)
        if (!grants(outer, inner, &inner->rules.items[i], true))
            return false;
    for (const struct net_grant *grant = inner->grants; grant; grant = grant->earlier)
        for (size_t i = 0; i < grant->rules.count; i++)
            if (!grants(outer, inner, &grant->rules.items[i], true))
                return false;
    if (!inner->public || outer->public)
        return true;
    for (size_t i = 0; i < inner->call_rules.count; i++)
        if (!grants(outer, inner, &inner->call_rules.items[i], false))
            return false;
    return inner->narrowed;
}
