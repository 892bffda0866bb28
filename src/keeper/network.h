/* The keeper's side of a sandbox's network. */
#pragma once

#include "cowfold/keeper/keeper.h"

/* Before init is cloned: sets keeper->network from the record. */
int network_open(struct keeper *keeper, struct err *err);

/* Adds etc/hosts, etc/resolv.conf and the like to the generated layer, which has etc/ already. */
void network_plan_files(const struct keeper *keeper, struct mount_list *scaffold);

/* Once, while init builds its root: makes keeper->net_namespace and brings the network up. It may
 * start tasks on keeper->loop, which are cancelled when the keeper ends. */
int network_start(struct keeper *keeper, struct err *err);

/* Puts variables that every command needs, before the user's own. */
void network_put_environment(const struct keeper *keeper, struct strv *env);

/* A place in the log of connections, taken as a command starts. When the command ends,
 * network_report adds `deniedConnections` to its result: an array, left out if empty, of objects
 * with at least the strings `destination` and `hint`. */
struct network_mark {
    uint64_t sequence;
    uint32_t sending;
};

struct network_mark network_mark(const struct keeper *keeper);
void network_report(struct task *task, struct keeper *keeper, struct network_mark mark,
                    cJSON *result);

/* Publishes a port of the running sandbox on the host's loopback, unless it is already, and returns
 * its URL. */
char *network_publish(struct task *task, struct keeper *keeper, int port, struct err *err);

/* Adds `ports`: [{port, url}]. */
void network_describe(const struct keeper *keeper, cJSON *description);

/* After the last task has ended, or a failed launch. Takes any state of keeper->network. */
void network_close(struct keeper *keeper);
