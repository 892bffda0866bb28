/* A bridge that joins network namespaces, and needs no privilege on the host.
 *
 * It stands alone in a network namespace of its own, where no process runs, and lives for as long
 * as anyone holds a descriptor of that. A user has power over every user namespace that they made,
 * and so can lead a veth pair from there into any sandbox of theirs. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "cowfold/base/err.h"
#include "cowfold/spec/address.h"

struct bridge {
    int namespace;
    uint64_t inode; /* of that */
    int routes;     /* a netlink socket made there */
};

#define BRIDGE_NONE ((struct bridge){.namespace = -1, .routes = -1})

/* Close it after a failure too. */
int bridge_create(struct bridge *bridge, struct err *err);
/* Takes up the one whose namespace is the descriptor `fd` of another process, which need not be
 * running. */
int bridge_borrow(struct bridge *bridge, pid_t holder, int fd, uint64_t inode, struct err *err);
void bridge_close(struct bridge *bridge);

/* 1 if it has, and 0 if not. A port goes some time after the namespace that it leads to. */
int bridge_has_port(const struct bridge *bridge, uint32_t port, struct err *err);

/* Gives `namespace` an eth0 that leads to a new port. The caller must be outside the user namespace
 * that owns it. */
int bridge_plug(const struct bridge *bridge, uint32_t port, const struct address *address,
                int namespace, struct err *err);
/* Gives that eth0 its address and its routes, through a socket that was made beside it. */
int bridge_address(int routes, const struct address *address, struct err *err);
/* Waits until the port carries packets, for a first one that is lost costs a second. */
void bridge_await_port(const struct bridge *bridge, uint32_t port);
