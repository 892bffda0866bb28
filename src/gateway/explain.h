/* The words for what the gateway lets through and what it refuses, and their place in the log. */
#pragma once

#include "state.h"

#define AUTHORITY_SIZE (NET_NAME_SIZE + 8)

/* Writes HOST:PORT as a URL has it, without the port if that is `usual_port`. Returns `text`. */
const char *explain_authority(const struct net_target *target, uint16_t usual_port,
                              char text[AUTHORITY_SIZE]);

void explain_allowed(struct gateway *gateway, const struct net_target *target);

/* Logs that the policy denies `target`, with the flag that would allow it. `event`, if not NULL,
 * gets a copy. */
void explain_denial(struct gateway *gateway, const struct net_target *target,
                    struct net_event *event);

/* Logs a refusal that no wider rule would undo. */
void explain_refusal(struct gateway *gateway, const struct net_target *target,
                     const struct err *reason, struct net_event *event);

/* Fills in the reason for a client that speaks only HTTP/2 where requests must be read: because of
 * a URL prefix or a header if `guarded`, or else to check their Host. Returns -1. */
int explain_http2(bool guarded, struct err *err);

/* Fills in the reason for a connection that calls its server by another name. Returns -1. */
int explain_other_name(const struct net_target *target, const char *field, const char *claimed,
                       struct err *err);
