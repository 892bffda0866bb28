/* What the conflict check needs to know about the host's tree, since overlayfs keeps no original.
 *
 * A census lists the names that the project had when the sandbox last got a fresh view of it. The
 * ledger holds, for each path that the sandbox had written before then, what the census of that
 * time said. Times are in nanoseconds, and compare with the host's ctimes. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

#include "cowfold/base/buf.h"

#define INODE_ABSENT 0
#define INODE_UNKNOWN 1 /* it exists, on a filesystem whose numbers cannot be relied on */

struct census {
    int64_t time;
    struct buf items;
};

/* The host's file as the sandbox knew it. */
struct baseline {
    int64_t time; /* the host has changed it if its ctime is later */
    uint64_t inode;
    uint64_t delivered; /* if not 0, identifies the sandbox's version that the host also had */
    uint64_t released;  /* if not 0, that version is being dropped from the upper layer */
};

struct ledger {
    struct census census;
    struct buf entries; /* each a baseline and then its path, in the order of path_compare */
    size_t cursor;
    size_t lookups;
};

#define LEDGER_HASH_START 0xcbf29ce484222325U

/* Continues a hash; that of a path starts at LEDGER_HASH_START. */
uint64_t ledger_hash(uint64_t hash, const char *text);

void census_start(struct census *census, int64_t time);
void census_add(struct census *census, uint64_t path_hash, uint64_t inode);

/* The files are in the store. A NULL path is an empty file; with no census, every file that the
 * host has is in conflict. */
int ledger_read(struct ledger *ledger, int store, const char *census_path, const char *ledger_path,
                struct err *err);
void ledger_done(struct ledger *ledger);

/* Paths must be asked for, and added, in the order of path_compare. */
struct baseline ledger_baseline(struct ledger *ledger, const char *path);
void ledger_add(struct buf *entries, const char *path, const struct baseline *baseline);

/* The path of the first entry after those that were asked for, or NULL. */
const char *ledger_peek(const struct ledger *ledger);

int census_write(const struct census *census, int store, const char *path, bool durable,
                 struct err *err);

int64_t ledger_now(void);
int64_t ledger_ctime(const struct stat *status);

/* File times move in ticks of a few milliseconds. Any change from now on is sure to have a ctime
 * after ledger_passed(), and after `time` once ledger_wait_past has returned. */
int64_t ledger_passed(void);
void ledger_wait_past(int64_t time);
