/* The host's hosts file and name servers, as they were when the gateway started. */
#pragma once

#include "cowfold/spec/net_rule.h"

#define ADDRESSES_MAX 8

struct addresses {
    struct address items[ADDRESSES_MAX];
    size_t count;
};

struct resolver *resolver_new(struct err *err);

/* Looks only in the hosts file. */
bool resolver_find_local(const struct resolver *resolver, const char *name,
                         struct addresses *found);

/* A name without an address is ERR_NOT_FOUND. */
int resolver_find(struct resolver *resolver, const char *name, struct addresses *found,
                  struct err *err);

/* Asks the name servers for records of one type. `reply` gets their message, or stays empty if the
 * name has no such record. A name that does not exist is ERR_NOT_FOUND. */
int resolver_ask(struct resolver *resolver, const char *name, unsigned type, struct buf *reply,
                 struct err *err);
