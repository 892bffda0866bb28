/* Network rules: the text of one `--allow`, parsed once. */
#pragma once

#include "cowfold/base/buf.h"
#include "cowfold/base/strv.h"
#include "cowfold/spec/address.h"

#define NET_NAME_SIZE 254                     /* the longest host name, and its NUL */
#define NET_HOST_NAME "host.cowfold.internal" /* what a sandbox calls the host's loopback */
#define NET_HTTP_PORT 80
#define NET_HTTPS_PORT 443

enum net_host_kind {
    NET_HOST_EXACT,
    NET_HOST_WILDCARD, /* every name beneath `name`, but not that one */
    NET_HOST_RANGE,
};

struct net_rule {
    enum net_host_kind kind;
    char name[NET_NAME_SIZE];
    struct address_range range;
    uint16_t port; /* 0 is ports 80 and 443 of a name, and every port of a range */
    bool preset;
    /* Set for a URL prefix, which always has a port. */
    char *path;
    bool tls;
};

struct net_rules {
    struct net_rule *items;
    size_t count;
};

#define AUTO_RULES AUTO(net_rules_done)

void net_rules_done(struct net_rules *rules);

/* Adds the rule that `text` spells, or the rules of a preset. */
int net_rules_add(struct net_rules *rules, const char *text, struct err *err);
int net_rules_add_all(struct net_rules *rules, const struct strv *texts, struct err *err);

/* The preset that holds the whole host `name`, such as "@npm", or NULL. */
const char *net_rule_preset_for(const char *name);

bool net_rule_has_name(const struct net_rule *rule, const char *name);
bool net_rule_has_address(const struct net_rule *rule, const struct address *address);
bool net_rule_has_port(const struct net_rule *rule, uint16_t port);

/* Whether `outer` names everything that `inner` does. */
bool net_rule_covers(const struct net_rule *outer, const struct net_rule *inner);

/* Checks a host name and stores its one spelling: lower case, with no dot at the end. Refuses what
 * some resolver would read as an address, such as 0x7f.1. */
bool net_name_parse(const char *text, size_t length, char name[NET_NAME_SIZE]);
bool net_name_is_beneath(const char *name, const char *domain);
bool net_name_is_localhost(const char *name);

bool net_port_parse(const char *text, uint16_t *port);

/* Parses HOST or HOST:PORT, where HOST is a name, a wildcard, an address or a range. */
bool net_authority_parse(const char *text, struct net_rule *rule);

/* Adds the one spelling of a URL's path: needless escapes decoded and dot segments resolved. Fails
 * for a path that some server would still read as going up, such as /a/..%2fb. */
bool net_path_normalise(const char *path, size_t length, struct buf *out);

/* Whether a normal path is `prefix` or lies beneath it: /a/b is beneath /a, and /ab is not. */
bool net_path_is_beneath(const char *path, const char *prefix);

/* Decodes %XX in place, and says whether there was any. */
bool net_percent_decode(struct buf *text);
