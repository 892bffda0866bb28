#include "cowfold/store/record.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cowfold/base/array.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/text.h"
#include "cowfold/base/uuid.h"

#define GROUPS_RECORDED (GROUPS_SANDBOX | GROUP_SERVICE)

static const struct arg record_fields[] = {
    {ARG("id", ARG_STRING, struct record, id)},
    {ARG("server", ARG_STRING, struct record, server)},
    {ARG("created", ARG_INTEGER, struct record, created)},
    {ARG("persistent", ARG_BOOL, struct record, persistent)},
    {ARG("keeps-work", ARG_BOOL, struct record, keeps_work)},
    {ARG("kept", ARG_INTEGER, struct record, kept)},
    {ARG("unchecked", ARG_BOOL, struct record, unchecked)},
    {ARG("crashed", ARG_BOOL, struct record, crashed)},
    {ARG("as-served", ARG_BOOL, struct record, as_served)},
    {ARG("by-call", ARG_BOOL, struct record, by_call)},
    {ARG("sealed", ARG_LIST, struct record, sealed)},
    {ARG("moving", ARG_STRING, struct record, moving)},
    {ARG("snapshot", ARG_STRING, struct record, snapshot)},
    {ARG("unsynced", ARG_STRING, struct record, unsynced)},
    {ARG("step-output", ARG_STRING, struct record, step_output)},
    {ARG("cgroups", ARG_LIST, struct record, cgroups)},
    {ARG("enforces-memory", ARG_BOOL, struct record, enforced.memory)},
    {ARG("enforces-cpu", ARG_BOOL, struct record, enforced.cpu)},
    {ARG("enforces-pids", ARG_BOOL, struct record, enforced.pids)},
    {ARG("enforces-disk", ARG_BOOL, struct record, enforced.disk)},
    {0},
};

void record_done(struct record *record)
{
    args_done(record_fields, record);
    settings_done(&record->settings);
    image_done(&record->image);
    *record = (struct record){0};
}

cJSON *record_to_json(const struct record *record)
{
    cJSON *object = json_object();
    args_to_json(record_fields, record, object);
    json_add(object, "settings", settings_to_json(&record->settings, GROUPS_RECORDED));
    args_to_json(image_fields, &record->image, json_add(object, "image", json_object()));
    return object;
}

int record_from_json(const cJSON *object, struct record *record, struct err *err)
{
    AUTO_RECORD struct record parsed = {0};
    if (args_apply(record_fields, object, ARGS_FROM_RECORD, &parsed, err) < 0 ||
        args_apply(image_fields, json_get(object, "image"), ARGS_FROM_RECORD, &parsed.image, err) <
            0 ||
        settings_apply(&parsed.settings, GROUPS_RECORDED, json_get(object, "settings"),
                       ARGS_FROM_RECORD, err) < 0)
        return -1;
    if (!parsed.id || !parsed.image.name)
        return err_set(err, ERR_ARGUMENT, NULL, "it names no sandbox or no image");
    *record = parsed;
    parsed = (struct record){0};
    return 0;
}

char *record_path(const char *id, const char *leaf)
{
    return string_format("sandboxes/%s%s%s", id, leaf ? "/" : "", leaf ? leaf : "");
}

static char *print_record(const struct record *record)
{
    AUTO_JSON cJSON *object = record_to_json(record);
    return json_print(object);
}

int record_write_file(struct task *task, const struct store *store, const char *path,
                      const struct record *record, bool durable, struct err *err)
{
    AUTO_FREE char *text = print_record(record);
    return store_replace(task, store, path, text, strlen(text), durable, err);
}

/* A draft that a kill leaves here goes with the sandbox. */
int record_write(const struct store *store, const struct record *record, struct err *err)
{
    AUTO_FREE char *path = record_path(record->id, "record");
    AUTO_FREE char *text = print_record(record);
    return file_replace(store->fd, path, text, strlen(text), record->persistent, err);
}

int record_retire(const struct store *store, struct record *record)
{
    AUTO_FREE char *id = string_format(".%s", record->id);
    AUTO_FREE char *from = record_path(record->id, NULL);
    AUTO_FREE char *to = record_path(id, NULL);
    if (renameat(store->fd, from, store->fd, to) < 0)
        return -1;
    string_set(&record->id, id);
    return 0;
}

int record_read_file(const struct store *store, const char *path, struct record *record,
                     struct err *err)
{
    AUTO_BUF struct buf text = {0};
    if (file_read(store->fd, path, 64 * MIB, &text, err) < 0)
        return -1;
    AUTO_JSON cJSON *object = json_parse_own(text.data, text.length, err);
    return object ? record_from_json(object, record, err) : -1;
}

int record_read(const struct store *store, const char *id, struct record *record, struct err *err)
{
    AUTO_FREE char *path = record_path(id, "record");
    if (record_read_file(store, path, record, err) == 0)
        return 0;
    if (err->code == ERR_NOT_FOUND)
        return err_set(err, ERR_NOT_FOUND, "Make a new one.", "the sandbox %s has been removed",
                       id);
    err_prefix(err, "the record of sandbox %s is damaged", id);
    return err_hint(err, "Remove it with `cowfold rm %s`.", id);
}

static int compare_age(const void *left, const void *right)
{
    int64_t difference =
        ((const struct record *)left)->created - ((const struct record *)right)->created;
    return (difference > 0) - (difference < 0);
}

int record_list_read_files(const struct store *store, const char *dir, const char *suffix,
                           struct record_list *list, struct err *err)
{
    AUTO_STRV struct strv names = {0};
    if (file_list(store->fd, dir, &names, err) < 0)
        return -1;
    list->items = memory_resize(NULL, names.count, sizeof *list->items);
    STRV_FOREACH (name, &names) {
        AUTO_FREE char *path = string_format("%s/%s%s", dir, name, suffix);
        /* A name with a dot is a draft of file_replace, or has been retired. */
        if (name[0] != '.' &&
            record_read_file(store, path, &list->items[list->count], &(struct err){0}) == 0)
            list->count++;
    }
    array_sort(list->items, list->count, sizeof *list->items, compare_age);
    return 0;
}

int record_list_read(const struct store *store, struct record_list *list, struct err *err)
{
    return record_list_read_files(store, "sandboxes", "/record", list, err);
}

void record_list_done(struct record_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        record_done(&list->items[i]);
    free(list->items);
    *list = (struct record_list){0};
}

bool record_has_labels(const struct record *record, const struct strv *labels)
{
    STRV_FOREACH (label, labels)
        if (!strv_contains(&record->settings.life.labels, label))
            return false;
    return true;
}

bool record_is_running(const struct store *store, const char *id)
{
    struct err why;
    AUTO_FREE char *path = record_path(id, NULL);
    AUTO_CLOSE int lock = store_lock(store, path, LOCK_SH | LOCK_NB, &why);
    return lock < 0 && why.code == ERR_EXISTS;
}

bool record_exists(const struct store *store, const char *id)
{
    AUTO_FREE char *path = record_path(id, NULL);
    return faccessat(store->fd, path, F_OK, 0) == 0 || errno != ENOENT;
}

/* Leaves *holder at NULL if the name is free. */
static int find_holder(const struct store *store, const char *name, char **holder, struct err *err)
{
    char id[UUID_SIZE];
    AUTO_FREE char *path = string_format("names/%s", name);
    ssize_t length = readlinkat(store->fd, path, id, sizeof id);
    if (length < 0 && errno != ENOENT && errno != EINVAL)
        return err_errno(err, NULL, "cannot look up the name '%s'", name);
    AUTO_FREE char *named = length > 0 ? string_copy_n(id, (size_t)length) : NULL;
    if (named && record_exists(store, named))
        *holder = TAKE(named);
    return 0;
}

/* The sandbox with this id or, failing that, this name. */
static int find_exact(const struct store *store, const char *key, char **id, struct err *err)
{
    AUTO_FREE char *path = record_path(key, NULL);
    if (faccessat(store->fd, path, F_OK, 0) < 0)
        return errno == ENOENT ? find_holder(store, key, id, err)
                               : err_errno(err, NULL, "cannot look up the sandbox '%s'", key);
    *id = string_copy(key);
    return 0;
}

static char *resolve_prefix(const struct store *store, const char *key, struct err *err)
{
    AUTO_STRV struct strv ids = {0};
    AUTO_STRV struct strv matches = {0};
    if (file_list(store->fd, "sandboxes", &ids, err) < 0)
        return NULL;
    STRV_FOREACH (id, &ids)
        if (*key && text_after(id, key))
            strv_add(&matches, id);
    if (matches.count == 1)
        return strv_pop(&matches);
    if (matches.count == 0 && file_list(store->fd, "names", &matches, err) < 0)
        return NULL;
    bool ambiguous = matches.count > 1 && text_after(matches.items[0], key) &&
                     record_exists(store, matches.items[0]);
    strv_sort(&matches);
    AUTO_FREE char *candidates = strv_join(&matches, ", ");
    if (ambiguous)
        err_set(err, ERR_ARGUMENT, "Give more of the id.", "'%s' is ambiguous: %s", key,
                candidates);
    else
        err_set(err, ERR_NOT_FOUND, "`cowfold ls` lists them.", "there is no sandbox '%.100s'%s%s",
                key, matches.count ? "; the named ones are " : "", candidates);
    return NULL;
}

char *record_resolve(const struct store *store, const char *key, bool prefixes, struct err *err)
{
    /* An id is a valid name too, so one check keeps both lookups inside the store. */
    char *id = NULL;
    if (settings_check_name("sandbox", key, err) == 0 &&
        (find_exact(store, key, &id, err) < 0 || id))
        return id;
    if (prefixes)
        return resolve_prefix(store, key, err);
    err_set(err, ERR_NOT_FOUND, "`cowfold ls` lists them.", "there is no sandbox '%.100s'", key);
    return NULL;
}

/* Returns the lock on the names. */
static int claim_name(const struct store *store, const char *name, const char *id, struct err *err)
{
    AUTO_CLOSE int lock = store_lock(store, "names", LOCK_EX, err);
    AUTO_FREE char *holder = NULL;
    if (lock < 0 || find_holder(store, name, &holder, err) < 0)
        return -1;
    if (holder)
        return err_set(err, ERR_EXISTS, "Choose another name, or remove that sandbox.",
                       "the name '%s' is taken", name);
    unlinkat(lock, name, 0);
    if (symlinkat(id, lock, name) < 0)
        return err_errno(err, NULL, "cannot record the name '%s'", name);
    return fd_take(&lock);
}

int record_create(const struct store *store, const struct record *record, struct err *err)
{
    const char *name = record->settings.life.name;
    /* Held until the directory is locked and described, so that it is never taken for a stray. */
    AUTO_CLOSE int parent = store_lock(store, "sandboxes", LOCK_SH, err);
    AUTO_FREE char *path = record_path(record->id, NULL);
    if (parent < 0)
        return -1;
    if (mkdirat(store->fd, path, 0700) < 0)
        return err_errno(err, NULL, "cannot make a sandbox in the store '%s'", store->path);
    AUTO_CLOSE int dir = store_lock(store, path, LOCK_EX, err);
    AUTO_CLOSE int names = -1;
    /* The name first, or a kill could leave a sandbox that is listed under a name which does not
     * lead to it. Whoever then finds the name taken has waited for the record. */
    if (dir >= 0 && (!name || (names = claim_name(store, name, record->id, err)) >= 0) &&
        record_write(store, record, err) == 0)
        return fd_take(&dir);
    if (unlinkat(store->fd, path, AT_REMOVEDIR) == 0 && names >= 0)
        unlinkat(names, name, 0);
    return -1;
}

void record_drop_name(const struct store *store, struct record *record)
{
    struct err unused;
    AUTO_FREE char *name = TAKE(record->settings.life.name);
    AUTO_FREE char *holder = NULL;
    AUTO_CLOSE int lock = name ? store_lock(store, "names", LOCK_EX, &unused) : -1;
    if (lock >= 0 && find_holder(store, name, &holder, &unused) == 0 &&
        text_equal(holder, record->id))
        unlinkat(lock, name, 0);
}

static bool is_unheld(const struct store *store, const char *name)
{
    AUTO_FREE char *holder = NULL;
    return find_holder(store, name, &holder, &(struct err){0}) == 0 && !holder;
}

void record_release_name(const struct store *store, const char *name)
{
    if (!name || !is_unheld(store, name))
        return;
    AUTO_CLOSE int lock = store_lock(store, "names", LOCK_EX, &(struct err){0});
    if (lock >= 0 && is_unheld(store, name))
        unlinkat(lock, name, 0);
}

void record_list_remove(struct record_list *list, size_t index)
{
    record_done(&list->items[index]);
    memmove(&list->items[index], &list->items[index + 1],
            (--list->count - index) * sizeof *list->items);
}
