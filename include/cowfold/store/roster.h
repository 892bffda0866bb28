/* The running members of a private network: a file of seats, each of which stands for one address.
 *
 * A seat counts only while a keeper holds a lock on it, so the kernel strikes out a member that
 * dies. Reading needs only pread and fcntl, which a confined gateway has. */
#pragma once

#include <stdint.h>

#include "cowfold/base/err.h"
#include "cowfold/base/strv.h"
#include "cowfold/spec/address.h"

/* A broadcast is a packet for each, and the kernel usually queues no more than 1,000. */
#define ROSTER_SEATS 500

/* As it is in the file. */
struct roster_seat {
    uint32_t number;
    /* Where another keeper finds the bridge: see linux/bridge.h. */
    int32_t keeper;
    int64_t bridge;
    uint64_t bridge_inode;
    char id[40];
    char names[1472]; /* in lower case, each between spaces */
};

struct roster {
    struct roster_seat *items;
    size_t count;
};

/* The seats that are taken, in order, but for one that was taken through this very descriptor.
 * With a `name`, only those that answer to it. */
int roster_read(int file, const char *name, struct roster *roster, struct err *err);
void roster_done(struct roster *roster);

/* Under the lock of the networks. The seat is the caller's until `file` is closed. */
int roster_take(int file, const struct roster_seat *seat, struct err *err);
/* Gives the caller's seat its names. */
int roster_announce(int file, uint32_t number, const struct strv *names, struct err *err);

struct address roster_address(uint32_t number);
