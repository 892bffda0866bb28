#include "cowfold/store/kept.h"

#include <errno.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "cowfold/store/reserve.h"
#include "cowfold/store/snapshot.h"

int64_t kept_until(const struct record *record)
{
    return record->kept + KEPT_DAYS * INT64_C(86400000);
}

/* An upper layer starts with a copy of git's state, of which `twins` have the likeness. */
static bool is_given(int store, const struct strv *twins, const char *path, const struct stat *own)
{
    STRV_FOREACH (twin, twins) {
        struct stat given;
        AUTO_FREE char *whole = path_join(twin, path);
        if (path_status(store, whole, &given) == 0 && given.st_mode == own->st_mode &&
            (!S_ISREG(own->st_mode) ||
             (given.st_size == own->st_size &&
              memcmp(&given.st_mtim, &own->st_mtim, sizeof given.st_mtim) == 0)))
            return true;
    }
    return false;
}

static bool has_written_beneath(int store, const char *upper, const char *path,
                                const struct strv *twins)
{
    struct err why;
    AUTO_STRV struct strv names = {0};
    AUTO_FREE char *directory = path_join(upper, path);
    if (file_list(store, directory, &names, &why) < 0)
        return why.number != ENOENT;
    STRV_FOREACH (name, &names) {
        struct stat own;
        AUTO_FREE char *child = path_join(path, name);
        AUTO_FREE char *whole = path_join(upper, child);
        if (path_status(store, whole, &own) < 0 || !is_given(store, twins, child, &own) ||
            (S_ISDIR(own.st_mode) && has_written_beneath(store, upper, child, twins)))
            return true;
    }
    return false;
}

static bool has_written_in(const struct store *store, const char *state, const char *key)
{
    AUTO_STRV struct strv names = {0};
    AUTO_STRV struct strv twins = {0};
    AUTO_FREE char *upper = string_format("%s/mounts/%s/upper", state, key);
    AUTO_FREE char *repositories = string_format("%s/mounts/%s/git", state, key);
    file_list(store->fd, repositories, &names, &(struct err){0});
    STRV_FOREACH (name, &names)
        strv_format(&twins, "%s/%s/twin", repositories, name);
    return has_written_beneath(store->fd, upper, "", &twins);
}

bool kept_has_written(const struct store *store, const struct record *record, const char *key)
{
    AUTO_FREE char *state = record_path(record->id, "state");
    STRV_FOREACH (sealed, &record->sealed)
        if (has_written_in(store, sealed, key))
            return true;
    return has_written_in(store, state, key);
}

/* Its overlays were volatile: they ignored fsync, and the mark that says so in a work directory
 * forbids mounting them again. Those of the shares are made anew at every boot anyway. */
static int make_durable(const struct store *store, struct record *record, struct err *err)
{
    AUTO_FREE char *boot = snapshot_boot_id(err);
    AUTO_FREE char *work = record_path(record->id, "work");
    if (!boot)
        return -1;
    if (syncfs(store->fd) < 0)
        return err_errno(err, NULL, "cannot put the files of sandbox %s on the disk", record->id);
    if (store_discard(store, work, NULL, err) < 0 && err->code != ERR_NOT_FOUND)
        return -1;
    record->crashed |= !text_equal(record->unsynced, boot);
    string_set(&record->unsynced, NULL);
    record->persistent = true;
    return 0;
}

int kept_set_aside(const struct store *store, struct record *record, bool checked, struct err *err)
{
    reserve_spend(store);
    if (!record->persistent && make_durable(store, record, err) < 0)
        return -1;
    /* The next run of a job must find its name free. */
    record_drop_name(store, record);
    record->kept = clock_wall();
    record->unchecked = !checked;
    return record_write(store, record, err);
}

static bool outranks(const struct record *one, const struct record *other)
{
    return text_equal(one->settings.mounts.project, other->settings.mounts.project) &&
           !one->server == !other->server &&
           (one->kept == other->kept ? one > other : one->kept > other->kept);
}

int kept_find_surplus(const struct store *store, struct strv *ids, struct err *err)
{
    AUTO(record_list_done) struct record_list records = {0};
    if (record_list_read(store, &records, err) < 0)
        return -1;
    const struct record *end = records.items + records.count;
    for (const struct record *record = records.items; record < end; record++) {
        size_t newer = 0;
        for (const struct record *other = records.items; record->kept && other < end; other++)
            newer += outranks(other, record);
        if (newer >= KEPT_MOST)
            strv_add(ids, record->id);
    }
    return 0;
}
