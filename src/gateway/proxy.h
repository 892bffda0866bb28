/* The host's own HTTP proxy, if it has one. */
#pragma once

#include "cowfold/spec/net_policy.h"

struct proxy {
    struct net_rule host; /* one name or address, and a port */
    char *credentials;    /* a whole header line, or empty */
};

/* `variables` holds whichever of http_proxy, https_proxy and no_proxy are set. */
struct proxies *proxies_new(const cJSON *variables, struct err *err);

bool proxies_are_used(const struct proxies *proxies);

/* NULL when `target` is reached directly. */
const struct proxy *proxy_for(const struct proxies *proxies, const struct net_target *target);

/* Asks the proxy at the other end of `socket` for a tunnel to HOST:PORT. */
int proxy_tunnel(const struct proxy *proxy, int socket, const char *authority, struct err *err);
