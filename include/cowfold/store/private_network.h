/* The private networks of a store.
 *
 *   networks/                flocked by whoever makes, joins or removes one
 *     <name>.json            what `network create` was given
 *     <name>.roster          its running members: see roster.h
 *
 * A network with no running member is only these files. */
#pragma once

#include "cowfold/spec/net_settings.h"
#include "cowfold/store/roster.h"
#include "cowfold/store/store.h"

struct private_network {
    bool internal; /* its members have no way out */
};

int private_network_create(const struct store *store, const char *name, bool internal,
                           const struct strv *labels, struct err *err);
int private_network_read(const struct store *store, const char *name,
                         struct private_network *network, struct err *err);
/* An object with its name, internal, createdAt and labels. */
cJSON *private_network_describe(const struct store *store, const char *name, struct err *err);
/* Adds the names, in order. */
int private_network_list(const struct store *store, struct strv *names, struct err *err);
/* Fails with ERR_EXISTS while it has a running member. */
int private_network_remove(const struct store *store, const char *name, struct err *err);

int private_network_members(const struct store *store, const char *name, struct roster *members,
                            struct err *err);

/* For a keeper that joins. Returns the lock, and sets *roster to a descriptor for writing. */
int private_network_enter(const struct store *store, const struct net_settings *settings,
                          int *roster, struct err *err);
/* A descriptor of the roster for reading. */
int private_network_open_roster(const struct store *store, const char *name, struct err *err);
