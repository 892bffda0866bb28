/* The store: one user's images and sandboxes. Files, rename and flock; no database. Many processes
 * share it at once.
 *
 *   format            the version, and the id map that owns every layer
 *   blobs/, images/   manifests and configurations by digest; names to digests
 *   layers/           unpacked image layers, immutable
 *   originals/        what each layer came from: see image.h
 *   sandboxes/<id>/   see record.h
 *   names/<name>      a link whose text is a sandbox's id
 *   sealed/, snapshots/   see snapshot.h
 *   caches/, volumes/ see volume.h
 *   reserve           see reserve.h
 *   tmp/, trash/      trees on their way in and out; whoever works on one holds its lock
 */
#pragma once

#include "cowfold/base/memory.h"
#include "cowfold/base/task.h"
#include "cowfold/linux/idmap.h"

#define STORE_VERSION 1

/* How long to wait for a lock that is held for moments. Its holder may have been suspended. */
#define STORE_PATIENCE 30000
#define STORE_BRIEFLY 250 /* for clearing up, which a later command can do as well */

struct store {
    int fd;
    char *path; /* absolute, with no links */
    struct idmap map;
};

#define AUTO_STORE(name) AUTO(store_close) struct store name = {.fd = -1}

/* Where the store is when `chosen` (--store) is NULL. The result is absolute. */
char *store_locate(const char *chosen, struct err *err);

/* Opens the store, making it on first use. */
int store_open(const char *chosen, struct store *store, struct err *err);
/* Takes over the descriptor of a store that another of our processes has opened. */
int store_adopt(int fd, const char *path, struct store *store, struct err *err);
void store_close(struct store *store);

/* Opens a directory of the store and flocks it; closing the result unlocks. With LOCK_NB, a lock
 * that is held is ERR_EXISTS. */
int store_lock(const struct store *store, const char *path, int operation, struct err *err);
/* The same on an event loop, or with other patience. After that, unless it is 0, ERR_TIMEOUT. */
int store_await_lock(struct task *task, const struct store *store, const char *path, int operation,
                     int64_t patience, struct err *err);

/* Makes a locked directory under tmp/ that the map's root owns, returns its descriptor, and sets
 * *path. If its maker dies, store_collect removes it. */
int store_make_temp(struct task *task, const struct store *store, char **path, struct err *err);

/* As file_replace, but by way of tmp/, so that store_collect removes what a kill leaves. */
int store_replace(struct task *task, const struct store *store, const char *path, const void *data,
                  size_t length, bool durable, struct err *err);

/* Moves a tree to trash/, in one step. If `moved` is not NULL, it is set to the new path. */
int store_discard(const struct store *store, const char *path, char **moved, struct err *err);

/* Runs `function` with power over every file of the store's map: in a forked child in a user
 * namespace, or directly for root. */
int store_call_mapped(const struct store *store, int (*function)(void *argument, struct err *err),
                      void *argument, struct err *err);

/* Removes whatever in tmp/ and trash/ nobody holds a lock on. */
int store_collect(const struct store *store, struct err *err);

/* Puts the names in one of its directories on the disk. */
int store_sync_directory(const struct store *store, const char *path, struct err *err);
