/* What the gateway's threads share. It is complete before the first of them starts, and each part
 * that changes afterwards has its own lock, or is atomic. */
#pragma once

#include <pthread.h>

#include "cowfold/proto/net_journal.h"
#include "cowfold/spec/net_policy.h"

struct gateway {
    struct net_policy policy; /* with each header's secret in place of its reference */
    struct net_journal *journal;
    pthread_mutex_t journal_lock;
    int routes; /* a netlink socket in the host's network */
    pthread_mutex_t routes_lock;
    bool shut;   /* its mode is none, so it only looks up members */
    bool member; /* of a private network, whose roster it then has */
    struct names *names;
    struct answers *answers;
    struct resolver *resolver;
    struct proxies *proxies;
    struct authority *authority; /* NULL unless the policy ends TLS */
};
