/* Where the name matters, one that the sandbox looks up gets a placeholder of its own in
 * 198.18.0.0/15. That is how the gateway knows the name behind a connection of any protocol. */
#pragma once

#include "cowfold/spec/net_rule.h"

struct names *names_new(void);

/* When the table is full, the oldest name gives up its address. That is harmless, since each
 * connection is judged by the name that its address has then. */
struct address names_address_of(struct names *names, const char *name);
bool names_find(struct names *names, const struct address *address, char name[NET_NAME_SIZE]);
