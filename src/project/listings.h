/* What a large host tree's directories held at an earlier scan, by any sandbox of the store.
 *
 * A directory's names cannot change without its ctime, so a listing is used only for a directory
 * that has the same inode and ctime now. It is what the kernel listed, and no verdict on that, so
 * each scan applies its own rules. The store keeps those of a few trees, in listings/. */
#pragma once

#include <stdint.h>

#include "cowfold/base/buf.h"
#include "cowfold/base/file_map.h"

struct listing_key {
    uint64_t inode;
    int64_t changed;
};

struct listings {
    int store;
    char *path; /* in the store; NULL if the tree's filesystem cannot be relied on */
    uint64_t device;
    int64_t passed;
    struct file_map kept;
    struct buf met; /* in this scan; two of these may be joined */
};

/* For the open `top` of the tree at `source`. Neither this nor listings_keep can fail: a scan then
 * only takes longer. */
void listings_open(struct listings *listings, int store, int top, const char *source);
void listings_keep(const struct listings *listings);
void listings_done(struct listings *listings);

/* The `struct dirent` records of the directory `name` in `parent`, or NULL if it must be read. */
const char *listings_find(struct listings *listings, int parent, const char *name, size_t *length);

/* Before a directory is read: whether its listing can be added under *key. */
bool listings_identify(const struct listings *listings, int dir, struct listing_key *key);
void listings_add(struct listings *listings, const struct listing_key *key,
                  const struct buf *records);
