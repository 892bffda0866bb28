/* The latest lookups that were answered with a name's real addresses. They grant nothing, since a
 * connection to such an address is judged as any other. They give it a name for the log, and other
 * addresses to try: the client cannot, because its own connect always succeeds. */
#pragma once

#include "resolver.h"

struct answers *answers_new(void);
void answers_add(struct answers *answers, const char *name, const struct addresses *addresses);

/* Gives the last name that had `address`, and fills `found` with that address and then its
 * alternatives. Those are the ones that every name with the address has, so that one name's owner
 * cannot draw off the connections that are meant for another. */
bool answers_find(struct answers *answers, const struct address *address, char name[NET_NAME_SIZE],
                  struct addresses *found);
