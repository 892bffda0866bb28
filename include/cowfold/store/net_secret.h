/* The values of injected headers, which come from the environment or from files. */
#pragma once

#include "cowfold/spec/net_policy.h"

/* Begins the variables into which net_secret_withhold moves literal values. */
#define NET_SECRET_LITERAL "COWFOLD_HEADER_"

/* Reads the value's variables or file. The result is a secret. */
char *net_secret_read(const struct net_header *header, struct err *err);

/* For resolved settings: reads each secret once, so that a missing one stops start-up, and leaves
 * only references to them, which a record may keep. */
int net_secret_withhold(struct net_settings *settings, struct strv *warnings, struct err *err);

/* Adds the names of the variables that net_secret_read needs for these settings. */
void net_secret_variables(const struct net_settings *settings, struct strv *names);

/* For a front whose sandboxes have different values for one header: moves the literal ones out of
 * our environment, as KEY=VALUE; and puts them there, or with false removes them again. */
void net_secret_take_literals(struct strv *pairs);
void net_secret_lend_literals(const struct strv *pairs, bool lent);
