/* Which of the host's files the sandbox started from. Their bytes are in originals.h.
 *
 * A host index lists the names that the project had when it was last mounted, and its amendments
 * are for those that the sandbox has been shown since with no mount. The baseline has an entry for
 * each path that the index does not speak for: one that the sandbox had written before then, or
 * that has been applied, merged or followed since. Times are in nanoseconds, and compare with the
 * host's ctimes. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

#include "cowfold/base/buf.h"
#include "cowfold/base/file_map.h"

#define INODE_ABSENT 0
#define INODE_UNKNOWN 1 /* it exists, on a filesystem whose numbers cannot be relied on */

#define DELIVERED_REMOVAL 1 /* the version of a path at which there is nothing */
/* The sandbox was given a version, and only its bytes can show whether it still has that one. */
#define DELIVERED_UNSURE 2

struct host_index {
    int64_t time;
    struct buf items;
};

/* The host's file as the sandbox knew it. */
struct baseline_entry {
    int64_t time; /* the host has changed it if its ctime is later */
    uint64_t inode;
    uint64_t delivered; /* if not 0, identifies the sandbox's version that the host also had */
    uint32_t released;  /* if not 0, that version is being dropped from the upper layer */
    uint32_t emptied;   /* if not 0, what the host index lists beneath it has gone since */
};

enum base_source {
    BASE_INDEXED,
    BASE_AMENDED,
    BASE_ENTERED,
};

struct baseline {
    struct host_index host_index; /* with items only once it has had to be arranged */
    struct file_map stored_index;
    struct buf amendments;
    struct buf entries; /* each a baseline and then its path, in the order of path_compare */
    size_t cursor;
    size_t lookups;
    enum base_source source; /* of the latest that was found */
};

void host_index_start(struct host_index *index, int64_t time);
void host_index_add(struct host_index *index, uint64_t path_hash, uint64_t inode);

/* The files are in the store. A NULL path is an empty file; with no host index, every file that the
 * host has is in conflict. */
int baseline_read(struct baseline *baseline, int store, const char *host_index_path,
                  const char *baseline_path, struct err *err);
int baseline_read_amendments(struct baseline *baseline, int store, const char *path,
                             struct err *err);
void baseline_done(struct baseline *baseline);

/* Paths must be asked for, and added, in the order of path_compare. */
struct baseline_entry baseline_find(struct baseline *baseline, const char *path);
void baseline_add(struct buf *entries, const char *path, const struct baseline_entry *base);

/* The path of the first entry after those that were asked for, or NULL. */
const char *baseline_peek(const struct baseline *baseline);

/* Adds the entries before `path`, or all with NULL, that were not yet asked for. */
void baseline_carry_over(struct baseline *baseline, const char *path, struct buf *entries);

/* Adds what is to be appended to the file of amendments. The latest for a path counts, and none
 * does once there is another host index. */
void baseline_amend(const struct baseline *baseline, const char *path,
                    const struct baseline_entry *base, struct buf *amendments);
size_t baseline_count_amendments(const struct baseline *baseline);

/* Makes a table of it, in which a lookup costs the same at any size. Nothing more can be added. */
void host_index_arrange(struct host_index *index);
int host_index_write(const struct host_index *index, int store, const char *path, bool durable,
                     struct err *err);
