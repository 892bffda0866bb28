/* Id maps. Root inside is never root outside: started by root, ids map to an unprivileged range;
 * started by a user, 0 maps to that user and the rest to their subordinate ids, if any. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "cowfold/base/err.h"

#define IDMAP_RANGES_MAX 8
#define IDMAP_SIZE 65536 /* the most ids that a sandbox has */

struct id_range {
    uint32_t inside;
    uint32_t outside;
    uint32_t count;
};

/* Inside, the ranges follow one another from 0 without a gap. */
struct id_ranges {
    struct id_range items[IDMAP_RANGES_MAX];
    size_t count;
};

struct idmap {
    struct id_ranges uids;
    struct id_ranges gids;
};

/* The best map that this process can have. A store keeps its map for ever, so this fails rather
 * than guess. */
int idmap_detect(struct idmap *map, struct err *err);

/* How many ids exist inside; an id from that number up does not. */
uint32_t idmap_count(const struct id_ranges *ranges);
bool idmap_is_single(const struct idmap *map);

/* A map on its way. A user's is written by two programs, which are slow to start. */
struct idmap_writing {
    pid_t mappers[2];
    int complaints;
};

#define IDMAP_WRITING_NONE ((struct idmap_writing){{-1, -1}, -1})

/* Gives the map to a process that has just made a user namespace, in two steps so that the caller
 * can work between them. */
int idmap_begin(const struct idmap *map, pid_t pid, struct idmap_writing *writing, struct err *err);
int idmap_finish(struct idmap_writing *writing, struct err *err);
void idmap_writing_done(struct idmap_writing *writing);

/* Makes the caller, whose namespace has the map, its root. Allocates nothing; sets errno. */
int idmap_become_root(void);

/* Moves the calling process, which must have one thread, into a new user namespace with this map,
 * as its root. Started by root, it can then use the host only through open descriptors. */
int idmap_enter(const struct idmap *map, struct err *err);

/* The first half of that: the caller keeps its ids until idmap_become_root. */
int idmap_unshare(const struct idmap *map, struct err *err);

/* Hands a file that the caller has just made to the map's root. Sets errno. */
int idmap_give(const struct idmap *map, int dir, const char *path);

/* The remedy for a user namespace that cannot be made or used on this host. */
const char *idmap_restriction_hint(void);

/* That remedy if AppArmor restricts this process's user namespaces, and else NULL. */
const char *idmap_apparmor_hint(void);

/* Whether we are in a user namespace already, with fewer ids than the host. */
bool idmap_is_nested(void);
