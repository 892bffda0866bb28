/* A sandbox's directory in the store, and the record of what it is made from.
 *
 *   sandboxes/<id>/   flocked by its keeper for as long as that lives
 *     record          written before any cgroup is made, so that anyone can tear the rest down
 *     socket          the keeper's
 *     state/          all that the sandbox has written: state/upper is its root's upper layer
 *     work/           overlayfs's own
 *     volumes/        its anonymous volumes
 *     steps           see step_log.h
 *     logs/           output of its processes
 *     main            see main_state.h
 */
#pragma once

#include "cowfold/spec/settings.h"
#include "cowfold/store/image.h"

/* Which limits really hold. */
struct enforced {
    bool memory;
    bool cpu;
    bool pids;
    bool disk;
};

struct record {
    char *id;
    char *server;             /* the MCP server that made it, if one did */
    int64_t created;          /* wall clock */
    bool persistent;          /* outlives its creator, and its files outlive its keeper */
    bool keeps_work;          /* if it ends with changes to its project, it is kept: see kept.h */
    int64_t kept;             /* since when, if it is; it is then persistent and has no owner */
    bool unchecked;           /* it was kept for having written, which may amount to no change */
    bool crashed;             /* the host went down before its files were on the disk */
    bool as_served;           /* its settings were its server's, and no call's */
    bool by_call;             /* of a snapshot: a tool call took it, and so one may delete it */
    struct settings settings; /* GROUPS_SANDBOX, with defaults filled in */
    struct image image;
    struct strv sealed; /* earlier state/ directories, now read-only: store paths, oldest first */
    char *moving;       /* where state/ must go before the next boot: see keeper/snapshots.c */
    char *snapshot;     /* the one that it was forked from; in a snapshot's record, its own name */
    char *unsynced;     /* of a snapshot, or with keeps_work: the boot in which it is not on disk */
    /* Of a step of a build: the path in the store that its upper layer gets at its end. Such a
     * sandbox is given no /workspace, /tmp or account that its image lacks. */
    char *step_output;
    struct strv cgroups; /* absolute paths */
    struct enforced enforced;
};

#define AUTO_RECORD AUTO(record_done)

void record_done(struct record *record);
cJSON *record_to_json(const struct record *record);
int record_from_json(const cJSON *object, struct record *record, struct err *err);

/* Whether its files may outlive its keeper. */
static inline bool record_lasts(const struct record *record)
{
    return record->persistent || record->keeps_work;
}

/* Whether it ends when the process that made it does. */
static inline bool record_has_lifeline(const struct record *record)
{
    return !record->persistent && !record->settings.service.detach;
}

/* "sandboxes/<id>", followed by "/<leaf>" unless that is NULL. */
char *record_path(const char *id, const char *leaf);

/* Makes the directory with its record, and returns the descriptor that holds its lock. Fails with
 * ERR_EXISTS if another sandbox has the name. */
int record_create(const struct store *store, const struct record *record, struct err *err);

/* Puts a dot before the id. No list or name then leads to the sandbox, but a collector still finds
 * its record, and so its cgroups. Sets errno. */
int record_retire(const struct store *store, struct record *record);
int record_write(const struct store *store, const struct record *record, struct err *err);
int record_read(const struct store *store, const char *id, struct record *record, struct err *err);

/* The same for a record anywhere in the store. */
int record_write_file(struct task *task, const struct store *store, const char *path,
                      const struct record *record, bool durable, struct err *err);
int record_read_file(const struct store *store, const char *path, struct record *record,
                     struct err *err);

struct record_list {
    struct record *items;
    size_t count;
};

/* Every record that can be read, oldest first: the sandboxes', or each `dir`/<name>`suffix`. */
int record_list_read(const struct store *store, struct record_list *list, struct err *err);
int record_list_read_files(const struct store *store, const char *dir, const char *suffix,
                           struct record_list *list, struct err *err);
void record_list_remove(struct record_list *list, size_t index);
void record_list_done(struct record_list *list);

bool record_has_labels(const struct record *record, const struct strv *labels);

/* True unless it is known not to. */
bool record_exists(const struct store *store, const char *id);

/* Whether a keeper holds the lock. */
bool record_is_running(const struct store *store, const char *id);

/* Finds the id for an id, a name or, with `prefixes`, the start of one id. */
char *record_resolve(const struct store *store, const char *key, bool prefixes, struct err *err);

/* Takes its name, if it has one, from a sandbox that stays. The caller writes the record. */
void record_drop_name(const struct store *store, struct record *record);

/* Forgets a name, which may be NULL, if its sandbox has gone. */
void record_release_name(const struct store *store, const char *name);
