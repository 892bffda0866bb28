#pragma once
/* The keeper's side of a sandbox's network. */

#include "process.h"

struct network;

/* `gateway` is a descriptor of that program. */
struct network *network_new(const struct store *store, const struct record *record,
                            struct backend *backend, int gateway);
/* Before the first boot: reads the secrets, takes the host's ports, and joins a private network. */
int network_open(struct network *network, struct err *err);

/* What a boot needs: the namespace to make; and etc/hosts, etc/resolv.conf and the like, for the
 * generated layer, which has etc/ already. */
struct backend_network *network_inside(struct network *network);
void network_plan_files(const struct network *network, struct mount_list *scaffold);

/* Once that has made the namespace: lets the other members look the sandbox up. */
int network_announce(struct network *network, struct err *err);

/* After the first boot: starts the tasks that serve the gateway and the ports. */
void network_start(struct network *network, struct loop *loop);

/* Puts variables that every command needs, before the user's own. */
void network_put_environment(const struct network *network, struct strv *env);

/* Fails unless the running sandbox can be given these rules. */
int network_check_rules(const struct network *network, const struct strv *rules, struct err *err);
/* Returns when the rules that the record has been granted are in force. A gateway that does not
 * take them in time is ended, so that after a failure they never are. */
int network_take_rules(struct task *task, struct network *network, struct err *err);

/* A place in the log of connections, taken as a command starts. */
struct network_mark {
    uint64_t sequence;
    uint32_t sending;
};

struct network_mark network_mark(const struct network *network);
/* When the command has ended: an array of objects with at least the strings `destination` and
 * `hint`, or NULL if nothing was denied. */
cJSON *network_denials(struct task *task, const struct network *network,
                       const struct processes *processes, struct network_mark mark);

/* Publishes a port of the running sandbox on the host's loopback, unless it is already, and returns
 * its URL. */
char *network_publish(struct task *task, struct network *network, int port, struct err *err);

/* Fills in `ports` and `connections`. */
void network_describe(const struct network *network, struct description *description);

/* After the last task has ended: ends the gateway, and frees the host's ports and its own address.
 */
void network_close(struct network *network);
