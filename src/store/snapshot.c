#include "cowfold/store/snapshot.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cowfold/base/clock.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/text.h"
#include "cowfold/base/uuid.h"

#define SWEEP_OWED "sweep"

const char *snapshot_name(const char *text)
{
    const char *name = text_after(text, SNAPSHOT_PREFIX);
    return name ? name : text;
}

char *snapshot_boot_id(struct err *err)
{
    char id[UUID_SIZE];
    if (uuid_of_boot(id) == 0)
        return string_format("boot %s", id);
    err_errno(err, NULL, "cannot read the host's boot id");
    return NULL;
}

int snapshot_names(const struct store *store, struct strv *names, struct err *err)
{
    AUTO_STRV struct strv all = {0};
    if (file_list(store->fd, "snapshots", &all, err) < 0)
        return -1;
    STRV_FOREACH (name, &all)
        if (name[0] != '.')
            strv_add(names, name);
    return 0;
}

static int read_stored(const struct store *store, const char *name, struct record *snapshot,
                       struct err *err)
{
    AUTO_FREE char *path = string_format("snapshots/%s", name);
    AUTO_STRV struct strv names = {0};
    if (settings_check_name("snapshot", name, err) < 0)
        return -1;
    if (record_read_file(store, path, snapshot, err) == 0)
        return 0;
    if (err->code != ERR_NOT_FOUND) {
        err_prefix(err, "the snapshot '%s' is damaged", name);
        return err_hint(err, "Remove it with `cowfold snapshot rm %s`.", name);
    }
    snapshot_names(store, &names, err);
    strv_sort(&names);
    AUTO_FREE char *known = strv_join(&names, ", ");
    return err_set(err, ERR_NOT_FOUND, "`cowfold snapshot ls` lists them.",
                   "there is no snapshot '%s'%s%s", name, names.count ? "; there are " : "", known);
}

int snapshot_read(const struct store *store, const char *name, struct record *snapshot,
                  struct err *err)
{
    AUTO_FREE char *boot = snapshot_boot_id(err);
    if (!boot || read_stored(store, name, snapshot, err) < 0)
        return -1;
    if (!snapshot->unsynced || text_equal(snapshot->unsynced, boot))
        return 0;
    record_done(snapshot);
    err_set(err, ERR_SYSTEM, NULL,
            "the host went down before the snapshot '%s' had reached the disk", name);
    return err_hint(err, "Remove it with `cowfold snapshot rm %s`, and take it again.", name);
}

int snapshot_check_free(const struct store *store, const char *name, struct err *err)
{
    AUTO_FREE char *path = string_format("snapshots/%s", name);
    if (settings_check_name("snapshot", name, err) < 0)
        return -1;
    if (faccessat(store->fd, path, F_OK, 0) == 0)
        return err_set(err, ERR_EXISTS, "Choose another name.", "the snapshot '%s' exists", name);
    return errno == ENOENT ? 0 : err_errno(err, NULL, "cannot look up the snapshot '%s'", name);
}

static int write_stored(struct task *task, const struct store *store, const struct record *snapshot,
                        struct err *err)
{
    AUTO_FREE char *path = string_format("snapshots/%s", snapshot->snapshot);
    return record_write_file(task, store, path, snapshot, !snapshot->unsynced, err);
}

int snapshot_add(struct task *task, const struct store *store, const char *name,
                 const struct record *sandbox, const struct strv *sealed, struct err *err)
{
    AUTO_RECORD struct record snapshot = {.id = string_copy(sandbox->id),
                                          .server = string_copy(sandbox->server),
                                          .created = clock_wall(),
                                          .snapshot = string_copy(name),
                                          .unsynced = snapshot_boot_id(err)};
    if (!snapshot.unsynced)
        return -1;
    settings_copy(&sandbox->settings, &snapshot.settings);
    args_copy(image_fields, &sandbox->image, &snapshot.image);
    strv_add_all(&snapshot.sealed, sealed);
    AUTO_CLOSE int lock = store_await_lock(task, store, "snapshots", LOCK_EX, STORE_PATIENCE, err);
    return lock < 0 || snapshot_check_free(store, name, err) < 0
               ? -1
               : write_stored(task, store, &snapshot, err);
}

int snapshot_mark_by_call(struct task *task, const struct store *store, const char *name,
                          const char *id, struct err *err)
{
    AUTO_RECORD struct record snapshot = {0};
    AUTO_CLOSE int lock = store_await_lock(task, store, "snapshots", LOCK_EX, STORE_PATIENCE, err);
    if (lock < 0 || read_stored(store, name, &snapshot, err) < 0)
        return -1;
    snapshot.by_call = true;
    return text_equal(snapshot.id, id) ? write_stored(task, store, &snapshot, err) : 0;
}

int snapshot_list(const struct store *store, struct record_list *list, struct err *err)
{
    return record_list_read_files(store, "snapshots", "", list, err);
}

/* Unless it has been removed meanwhile, or its name used again. */
static int mark_durable(const struct store *store, const struct record *listed, struct err *err)
{
    AUTO_RECORD struct record snapshot = {0};
    AUTO_CLOSE int lock = store_lock(store, "snapshots", LOCK_EX, err);
    if (lock < 0)
        return -1;
    if (read_stored(store, listed->snapshot, &snapshot, err) < 0 ||
        snapshot.created != listed->created)
        return 0;
    string_set(&snapshot.unsynced, NULL);
    return write_stored(NULL, store, &snapshot, err);
}

static int read_named(const struct store *store, const struct strv *names, struct record_list *list,
                      struct err *err)
{
    list->items = memory_new(names->count * sizeof *list->items);
    STRV_FOREACH (name, names)
        if (read_stored(store, name, &list->items[list->count++], err) < 0 &&
            err_is_host_failure(err->number))
            return -1;
    return 0;
}

int snapshot_sync(const struct store *store, const struct strv *names, struct err *err)
{
    AUTO(record_list_done) struct record_list snapshots = {0};
    AUTO_FREE char *boot = snapshot_boot_id(err);
    bool synced = false;
    if (!boot || (names ? read_named(store, names, &snapshots, err)
                        : snapshot_list(store, &snapshots, err)) < 0)
        return -1;
    for (size_t i = 0; i < snapshots.count; i++) {
        if (!snapshots.items[i].snapshot || !text_equal(snapshots.items[i].unsynced, boot))
            continue;
        if (!synced && syncfs(store->fd) < 0)
            return err_errno(err, NULL, "cannot put snapshots on the disk");
        synced = true;
        if (mark_durable(store, &snapshots.items[i], err) < 0)
            return -1;
    }
    return 0;
}

static int check_unused(const struct store *store, const char *name, struct err *err)
{
    AUTO(record_list_done) struct record_list sandboxes = {0};
    if (record_list_read(store, &sandboxes, err) < 0)
        return -1;
    for (const struct record *sandbox = sandboxes.items;
         sandbox < sandboxes.items + sandboxes.count; sandbox++)
        if (text_equal(sandbox->snapshot, name))
            return err_set(err, ERR_EXISTS, "Remove that sandbox first.",
                           "the snapshot '%s' is in use by the sandbox %s", name,
                           sandbox->settings.life.name ? sandbox->settings.life.name : sandbox->id);
    return 0;
}

int snapshot_unlink(const struct store *store, const char *name, struct err *err)
{
    AUTO_RECORD struct record snapshot = {0};
    AUTO_CLOSE int no_forks = store_lock(store, "sandboxes", LOCK_EX, err);
    AUTO_CLOSE int snapshots = no_forks < 0 ? -1 : store_lock(store, "snapshots", LOCK_EX, err);
    /* One that is damaged can be removed. */
    if (snapshots < 0 || settings_check_name("snapshot", name, err) < 0 ||
        (read_stored(store, name, &snapshot, err) < 0 && err->code == ERR_NOT_FOUND) ||
        check_unused(store, name, err) < 0)
        return -1;
    snapshot_owe_sweep(store);
    return unlinkat(snapshots, name, 0) < 0
               ? err_errno(err, NULL, "cannot remove the snapshot '%s'", name)
               : 0;
}

int snapshot_reclaim(const struct store *store, struct err *err)
{
    return snapshot_sweep(store, err) < 0 ? -1 : store_collect(store, err);
}

int snapshot_remove(const struct store *store, const char *name, struct err *err)
{
    return snapshot_unlink(store, name, err) < 0 ? -1 : snapshot_reclaim(store, err);
}

int snapshot_hold(struct task *task, const struct store *store, struct err *err)
{
    return store_await_lock(task, store, "sandboxes", LOCK_SH, STORE_PATIENCE, err);
}

char *snapshot_new_generation(void)
{
    char unique[UUID_SIZE];
    uuid_generate(unique);
    return string_format("sealed/%s", unique);
}

/* Fails if a record cannot be read, since anything might then be in use. */
static int add_layers(const struct store *store, const char *dir,
                      int (*read)(const struct store *, const char *, struct record *,
                                  struct err *),
                      struct strv *layers, struct err *err)
{
    AUTO_STRV struct strv names = {0};
    if (file_list(store->fd, dir, &names, err) < 0)
        return -1;
    STRV_FOREACH (name, &names) {
        AUTO_RECORD struct record record = {0};
        if (name[0] != '.' && read(store, name, &record, err) < 0 && err->code != ERR_NOT_FOUND)
            return -1;
        strv_add_all(layers, &record.image.layers);
        strv_add_all(layers, &record.sealed);
        if (record.moving)
            strv_add(layers, record.moving);
    }
    return 0;
}

int snapshot_layers_in_use(const struct store *store, struct strv *layers, struct err *err)
{
    if (add_layers(store, "sandboxes", record_read, layers, err) < 0)
        return -1;
    return add_layers(store, "snapshots", read_stored, layers, err);
}

void snapshot_owe_sweep(const struct store *store)
{
    /* On a full disk this fails, and the removal that it precedes must still go ahead. */
    mknodat(store->fd, SWEEP_OWED, S_IFREG | 0600, 0);
}

bool snapshot_sweep_is_owed(const struct store *store)
{
    return faccessat(store->fd, SWEEP_OWED, F_OK, 0) == 0;
}

int snapshot_sweep(const struct store *store, struct err *err)
{
    AUTO_STRV struct strv generations = {0};
    AUTO_STRV struct strv needed = {0};
    AUTO_CLOSE int lock = store_await_lock(NULL, store, "sandboxes", LOCK_EX, STORE_BRIEFLY, err);
    if (lock < 0 && err->code == ERR_TIMEOUT) {
        snapshot_owe_sweep(store);
        return 0;
    }
    if (lock < 0 || file_list(store->fd, "sealed", &generations, err) < 0 ||
        (generations.count > 0 && snapshot_layers_in_use(store, &needed, err) < 0))
        return -1;
    strv_sort(&needed);
    STRV_FOREACH (generation, &generations) {
        AUTO_FREE char *path = string_format("sealed/%s", generation);
        if (!strv_contains_sorted(&needed, path) && store_discard(store, path, NULL, err) < 0)
            return -1;
    }
    unlinkat(store->fd, SWEEP_OWED, 0);
    return 0;
}

int snapshot_adopt(const struct record *snapshot, struct record *record, struct err *err)
{
    const struct mount_settings *then = &snapshot->settings.mounts;
    const struct mount_settings *now = &record->settings.mounts;
    /* Its changes mean nothing over any other tree. */
    if (then->project && (!text_equal(then->project, now->project) ||
                          !text_equal(then->project_mode, now->project_mode)))
        return err_set(err, ERR_ARGUMENT, "Use it with that --project and --project-mode.",
                       "the snapshot '%s' belongs to the project '%s', in mode %s",
                       snapshot->snapshot, then->project,
                       then->project_mode ? then->project_mode : "overlay");
    image_done(&record->image);
    args_copy(image_fields, &snapshot->image, &record->image);
    strv_done(&record->sealed);
    strv_add_all(&record->sealed, &snapshot->sealed);
    return 0;
}

int snapshot_inherit_mounts(struct settings *settings, const char *reference, struct strv *warnings,
                            struct err *err)
{
    AUTO_STORE(store);
    AUTO_RECORD struct record snapshot = {0};
    const char *name = reference ? text_after(reference, SNAPSHOT_PREFIX) : NULL;
    if (!name || mount_settings_any(&settings->mounts))
        return 0;
    /* If it cannot be read, choosing the image says so. */
    if (store_open(settings->general.store, &store, err) < 0 ||
        snapshot_read(&store, name, &snapshot, err) < 0 ||
        (!mount_settings_any(&snapshot.settings.mounts) &&
         !mount_settings_has_toolchains(&snapshot.settings.mounts)))
        return 0;
    AUTO_JSON cJSON *mounts = settings_to_json(&snapshot.settings, GROUP_MOUNTS);
    if (mount_settings_writable(&snapshot.settings.mounts))
        strv_format(warnings, "the snapshot '%s' brings its writable host directories with it.",
                    name);
    return settings_apply(settings, GROUP_MOUNTS, mounts, ARGS_FROM_CALL, err);
}

int snapshot_finish_move(const struct store *store, struct record *record, struct err *err)
{
    if (!record->moving)
        return 0;
    if (!strv_contains(&record->sealed, record->moving))
        snapshot_owe_sweep(store);
    AUTO_FREE char *state = record_path(record->id, "state");
    if (renameat(store->fd, state, store->fd, record->moving) < 0 && errno != ENOENT)
        return err_errno(err, NULL, "cannot set the sandbox's files aside");
    string_set(&record->moving, NULL);
    return record_write(store, record, err);
}
