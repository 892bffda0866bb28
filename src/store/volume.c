#include "cowfold/store/volume.h"

#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "cowfold/store/record.h"

static int list_names(const struct store *store, struct strv *names, struct err *err)
{
    if ((file_list(store->fd, "caches", names, err) < 0 && err->number != ENOENT) ||
        (file_list(store->fd, "volumes", names, err) < 0 && err->number != ENOENT))
        return -1;
    path_sort(names, false);
    return 0;
}

/* 1 if there is such a volume. */
static int exists(const struct store *store, const char *name, struct err *err)
{
    static const char *const places[] = {"caches", "volumes"};
    if (settings_check_name("volume", name, &(struct err){0}) < 0)
        return 0;
    for (size_t i = 0; i < COUNT(places); i++) {
        AUTO_FREE char *path = path_join(places[i], name);
        if (path_status(store->fd, path, &(struct stat){0}) == 0)
            return 1;
        if (errno != ENOENT)
            return err_errno(err, NULL, "cannot look for the volume '%s'", name);
    }
    return 0;
}

static int missing(const char *name, struct err *err)
{
    return err_set(err, ERR_NOT_FOUND, "`cowfold volume ls` lists them.",
                   "there is no volume '%.100s'", name);
}

int volume_create(const struct store *store, const char *name, const struct strv *labels,
                  struct err *err)
{
    int found = settings_check_name("volume", name, err) < 0 ? -1 : exists(store, name, err);
    if (found)
        return found < 0 ? -1 : 0;
    AUTO_JSON cJSON *entry = json_object();
    json_add_integer(entry, "created", clock_wall());
    json_add_strings(entry, "labels", labels);
    AUTO_FREE char *text = json_print(entry);
    AUTO_FREE char *path = path_join("volumes", name);
    return file_make_dirs(store->fd, "volumes", 0700, err) < 0
               ? -1
               : store_replace(NULL, store, path, text, strlen(text), true, err);
}

static bool mounts(const struct record *record, const char *name)
{
    AUTO_FREE char *start = string_format("%s:", name);
    STRV_FOREACH (cache, &record->settings.mounts.caches)
        if (text_after(cache, start))
            return true;
    return false;
}

/* Or its last change, where the C library or the filesystem cannot tell. */
static int64_t birth(const struct store *store, const char *path)
{
#ifdef STATX_BTIME
    struct statx more;
    if (statx(store->fd, path, AT_SYMLINK_NOFOLLOW, STATX_BTIME, &more) == 0 &&
        (more.stx_mask & STATX_BTIME))
        return more.stx_btime.tv_sec * 1000;
#endif
    struct stat status;
    return path_status(store->fd, path, &status) < 0 ? 0 : (int64_t)status.st_ctime * 1000;
}

static int describe(const struct store *store, const struct record_list *records, const char *name,
                    cJSON *row, struct err *err)
{
    AUTO_FREE char *files = path_join("caches", name);
    AUTO_FREE char *path = path_join("volumes", name);
    AUTO_STRV struct strv labels = {0};
    AUTO_JSON cJSON *entry = json_read_file(store->fd, path, 16 * MIB, err);
    if (!entry && err_is_host_failure(err->number))
        return -1;
    json_add_string(row, "name", name);
    json_add_owned(row, "path", path_join(store->path, files));
    json_add_owned(row, "createdAt",
                   clock_iso8601(json_integer(entry, "created", birth(store, files))));
    json_strings(entry, "labels", &labels);
    cJSON *pairs = json_add(row, "labels", json_object());
    STRV_FOREACH (label, &labels) {
        AUTO_FREE char *key = string_copy_n(label, strcspn(label, "="));
        json_add_string(pairs, key, label + strlen(key) + (label[strlen(key)] == '='));
    }
    cJSON *users = json_add(row, "sandboxes", json_array());
    for (const struct record *each = records->items; each < records->items + records->count; each++)
        if (mounts(each, name))
            json_add_string(users, NULL,
                            each->settings.life.name ? each->settings.life.name : each->id);
    return 0;
}

cJSON *volume_list(const struct store *store, struct err *err)
{
    AUTO_STRV struct strv names = {0};
    AUTO(record_list_done) struct record_list records = {0};
    AUTO_JSON cJSON *rows = json_array();
    if (list_names(store, &names, err) < 0 || record_list_read(store, &records, err) < 0)
        return NULL;
    STRV_FOREACH (name, &names)
        if (describe(store, &records, name, json_add(rows, NULL, json_object()), err) < 0)
            return NULL;
    return TAKE(rows);
}

cJSON *volume_find(const cJSON *volumes, const char *name, struct err *err)
{
    cJSON *row;
    cJSON_ArrayForEach (row, volumes)
        if (text_equal(json_string(row, "name"), name))
            return row;
    missing(name, err);
    return NULL;
}

struct discarding {
    const struct store *store;
    const char *path;
};

/* Even moving a directory takes power over it. */
static int discard(void *opaque, struct err *err)
{
    const struct discarding *call = opaque;
    return store_discard(call->store, call->path, NULL, err) < 0 && err->number != ENOENT ? -1 : 0;
}

static int discard_unused(const struct store *store, const char *name, struct err *err)
{
    /* A sandbox has its record before it mounts anything. */
    AUTO_CLOSE int no_new_records = store_lock(store, "sandboxes", LOCK_EX, err);
    AUTO(record_list_done) struct record_list records = {0};
    AUTO_JSON cJSON *volume = json_object();
    int found = no_new_records < 0 ? -1 : exists(store, name, err);
    if (found <= 0)
        return found < 0 ? -1 : missing(name, err);
    if (record_list_read(store, &records, err) < 0 ||
        describe(store, &records, name, volume, err) < 0)
        return -1;
    const cJSON *user = json_get(volume, "sandboxes")->child;
    if (user) {
        err_set(err, ERR_EXISTS, NULL, "the volume '%s' is in use by the sandbox %s", name,
                user->valuestring);
        return err_hint(err, "Remove that first: `cowfold rm %s`.", user->valuestring);
    }
    AUTO_FREE char *files = path_join("caches", name);
    AUTO_FREE char *entry = path_join("volumes", name);
    if (store_call_mapped(store, discard, &(struct discarding){store, files}, err) < 0)
        return -1;
    if (unlinkat(store->fd, entry, 0) < 0 && errno != ENOENT)
        return err_errno(err, NULL, "cannot remove the volume '%s'", name);
    /* After a power cut, it must not be back in its place with half of its files. */
    return store_sync_directory(store, "trash", err);
}

int volume_remove(const struct store *store, const char *name, struct err *err)
{
    return discard_unused(store, name, err) < 0 ? -1 : store_collect(store, err);
}
