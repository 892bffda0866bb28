/* What a sandbox may reach. Every decision of the gateway is one call of net_policy_judge. */
#pragma once

#include "cowfold/spec/net_header.h"
#include "cowfold/spec/net_settings.h"

/* The rules of one update. */
struct net_grant {
    struct net_grant *earlier;
    struct net_rules rules;
};

struct net_policy {
    bool public;            /* the operator's mode */
    struct net_rules rules; /* the operator's, with one for each host port */
    bool narrowed;
    struct net_rules call_rules;
    _Atomic(struct net_grant *) grants;
    struct strv methods; /* for URL prefixes */
    struct net_header *headers;
    size_t header_count;
};

/* What is known of a destination so far. A part that is left out is judged at its best. */
struct net_target {
    const char *name; /* NULL when the sandbox gave an address */
    uint16_t port;
    const struct address *address; /* the one that was given, or one that the name has */
    bool own_address;              /* which is one of the host's */
    /* One HTTP request. */
    const char *method;
    const char *path; /* from net_path_normalise */
    bool tls;
};

/* Whether HOST[:PORT], as a Host header or a TLS handshake gives it, is this target. */
bool net_target_is_named(const struct net_target *target, const char *authority);

/* From less to more. */
enum net_reach {
    NET_REACH_NONE,
    NET_REACH_REQUESTS, /* some HTTP requests, so each must be judged */
    NET_REACH_NAME,     /* any protocol, but only this name of those that share its address */
    NET_REACH_ALL,
};

#define AUTO_POLICY AUTO(net_policy_done)

/* `policy` must be zeroed. */
int net_policy_compile(const struct net_settings *settings, struct net_policy *policy,
                       struct err *err);
void net_policy_done(struct net_policy *policy);

/* Adds rules that are as strong as the operator's, and that no call has narrowed. One thread may do
 * so while others judge. */
int net_policy_grant(struct net_policy *policy, const struct strv *rules, struct err *err);

enum net_reach net_policy_judge(const struct net_policy *policy, const struct net_target *target);

/* Whether a header goes with this request or, with no request, with any to this host and port. */
bool net_policy_injects(const struct net_header *header, const struct net_target *target);

/* Whether the gateway ever ends TLS, and so needs a certificate authority. */
bool net_policy_ends_tls(const struct net_policy *policy);

/* Whether a rule names an IPv6 address, which a program may then use as it is. */
bool net_policy_names_ipv6(const struct net_policy *policy);

/* Whether the operator's part of the policy holds all that a tool call's `rule` asks for. */
bool net_policy_covers(const struct net_policy *policy, const struct net_rule *rule);

/* Whether `inner` reaches nothing, and sends no header, that the operator's `outer` does not. */
bool net_policy_within(const struct net_policy *inner, const struct net_policy *outer);
