#include "cowfold/store/build_cache.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "cowfold/base/uuid.h"
#include "cowfold/store/snapshot.h"

#define DIRECTORY "build-cache"

/* NULL if it has gone, or is of another boot. */
static char *read_result(const struct store *store, const char *path, bool *durable)
{
    char text[256] = "";
    if (readlinkat(store->fd, path, text, sizeof text - 1) <= 0)
        return NULL;
    const char *space = strchr(text, ' ');
    AUTO_FREE char *boot = space ? snapshot_boot_id(&(struct err){0}) : NULL;
    *durable = !space;
    return space && !text_equal(space + 1, boot) ? NULL : string_copy_n(text, strcspn(text, " "));
}

char *build_cache_find(const struct store *store, const char *key, bool *durable)
{
    AUTO_FREE char *path = path_join(DIRECTORY, key);
    AUTO_FREE char *result = read_result(store, path, durable);
    if (!result || (text_after(result, "layers/") && faccessat(store->fd, result, F_OK, 0) < 0))
        return NULL;
    utimensat(store->fd, path, NULL, AT_SYMLINK_NOFOLLOW);
    return TAKE(result);
}

int build_cache_add(struct task *task, const struct store *store, const char *key,
                    const char *result, bool durable, struct err *err)
{
    char unique[UUID_SIZE];
    uuid_generate(unique);
    AUTO_FREE char *boot = durable ? NULL : snapshot_boot_id(err);
    if ((!durable && !boot) || file_make_dirs(store->fd, DIRECTORY, 0700, err) < 0)
        return -1;
    AUTO_FREE char *text = boot ? string_format("%s %s", result, boot) : string_copy(result);
    AUTO_FREE char *draft = path_join("tmp", unique);
    AUTO_FREE char *path = path_join(DIRECTORY, key);
    AUTO_CLOSE int no_collector =
        store_await_lock(task, store, "tmp", LOCK_SH, STORE_PATIENCE, err);
    if (no_collector < 0)
        return -1;
    if (symlinkat(text, store->fd, draft) < 0 || renameat(store->fd, draft, store->fd, path) < 0)
        return err_errno(err, NULL, "cannot add to the build cache in '%s'", store->path);
    return 0;
}

cJSON *build_cache_list(const struct store *store, struct err *err)
{
    AUTO_STRV struct strv keys = {0};
    if (file_list(store->fd, DIRECTORY, &keys, err) < 0 && err->number != ENOENT)
        return NULL;
    strv_sort(&keys);
    cJSON *rows = json_array();
    STRV_FOREACH (key, &keys) {
        struct stat status;
        AUTO_FREE char *path = path_join(DIRECTORY, key);
        AUTO_FREE char *result = read_result(store, path, &(bool){0});
        if (fstatat(store->fd, path, &status, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        cJSON *row = json_add(rows, NULL, json_object());
        json_add_string(row, "key", key);
        json_add_string(row, "layer", result && text_after(result, "layers/") ? result : NULL);
        json_add_owned(
            row, "createdAt",
            clock_iso8601(status.st_mtim.tv_sec * 1000 + status.st_mtim.tv_nsec / 1000000));
    }
    return rows;
}

int build_cache_remove(const struct store *store, const char *key, struct err *err)
{
    AUTO_FREE char *path = path_join(DIRECTORY, key);
    if (unlinkat(store->fd, path, 0) < 0)
        return err_errno(err, NULL, "cannot remove '%s' from the store", path);
    return 0;
}
