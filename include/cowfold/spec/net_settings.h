/* The Network options. */
#pragma once

#include "cowfold/spec/address.h"
#include "cowfold/spec/args.h"

#define NET_PORTS_MAX 64 /* that one sandbox publishes */
#define NET_PUBLISH_ADDRESS "127.0.0.1"
#define NET_ALIASES_MAX 16

struct net_settings {
    char *mode; /* once resolved: none, allowlist or public */
    struct strv allow;
    char *methods;
    struct strv headers; /* after net_secret_withhold, references and no secret */
    struct strv ports;
    bool publish_all; /* sandbox_plan then adds `exposed` and the image's ports to `ports` */
    struct strv exposed;
    struct strv host_ports;
    char *private_network; /* which it is a member of, whatever the mode */
    struct strv aliases;
    /* A tool call's own rules do not replace the operator's: a connection must then pass both. */
    char *operator_mode; /* set only when a call gave rules */
    struct strv call_allow;
    struct strv granted; /* by updates, in order: these hold whatever a call has narrowed */
};

extern const struct arg net_settings_args[];

/* Checks the operator's options and fills in the mode. `has_host_dirs` says whether any host
 * directory is given. */
int net_settings_resolve(struct net_settings *settings, bool has_host_dirs, struct strv *warnings,
                         struct err *err);

/* Fails unless a private network can have this name. */
int net_settings_check_network(const char *name, struct err *err);

/* Whether the sandbox needs a gateway, if only to look up the members of its network. */
bool net_settings_connects(const struct net_settings *settings);

/* Narrows resolved settings to what a tool call asks for: `mode` may be NULL, and the lists empty.
 * A call that would widen them is ERR_POLICY. */
int net_settings_narrow(struct net_settings *settings, const char *mode, const struct strv *allow,
                        const struct strv *ports, struct err *err);

/* Checks rules that a person adds to a sandbox, and grants those that it does not have yet. */
int net_settings_grant(struct net_settings *settings, const struct strv *rules, struct err *err);

/* Whether a sandbox with `settings` reaches nothing that the operator's `policy` does not. */
bool net_settings_within(const struct net_settings *settings, const struct net_settings *policy);

/* Adds the mode and rules in force, and never a secret. */
void net_settings_describe(const struct net_settings *settings, cJSON *object);

/* One -p: `count` ports from `port` on. A single one gets the first free port of the host's range,
 * and several get one each. `host_port` is 0 where any will do. */
struct net_publish {
    struct address address;
    uint16_t host_port;
    uint16_t last_host_port;
    uint16_t port;
    size_t count;
    bool udp;
};

int net_publish_parse(const char *text, struct net_publish *publish, struct err *err);
