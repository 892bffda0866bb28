/* Deleting the layers and configurations that nothing needs. */
#include <sys/file.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/log.h"
#include "cowfold/store/build_cache.h"
#include "cowfold/store/image.h"
#include "cowfold/store/snapshot.h"

/* Moves to the trash what `parent` holds beyond the sorted `needed`, and returns the count. */
static int discard_unneeded(const struct store *store, const char *parent,
                            const struct strv *needed, struct err *err)
{
    AUTO_STRV struct strv names = {0};
    int count = 0;
    if (file_list(store->fd, parent, &names, err) < 0)
        return -1;
    STRV_FOREACH (name, &names) {
        AUTO_FREE char *path = string_format("%s/%s", parent, name);
        if (strv_contains_sorted(needed, path))
            continue;
        if (store_discard(store, path, NULL, err) < 0)
            return -1;
        count++;
    }
    /* After a power cut, a layer must not be back in its place with half of its files. */
    return count && store_sync_directory(store, parent, err) < 0 ? -1 : count;
}

/* The store has no such directory until it has a note to put there. */
static int discard_originals(const struct store *store, const struct strv *layers, struct err *err)
{
    AUTO_STRV struct strv needed = {0};
    STRV_FOREACH (layer, layers) {
        AUTO_FREE char *path = image_originals_path(layer);
        STRV_ADD(&needed, path);
    }
    strv_sort(&needed);
    if (faccessat(store->fd, "originals", F_OK, 0) < 0 && errno == ENOENT)
        return 0;
    return discard_unneeded(store, "originals", &needed, err);
}

static int discard_unused(const struct store *store, struct err *err)
{
    AUTO_CLOSE int no_pulls = store_await_lock(NULL, store, "layers", LOCK_EX, STORE_BRIEFLY, err);
    if (no_pulls < 0) {
        log_line(LOG_WARNING, "waiting for a pull, a build, an import or an export to end");
        no_pulls = store_await_lock(NULL, store, "layers", LOCK_EX, 0, err);
    }
    AUTO_CLOSE int no_launches = no_pulls < 0 ? -1 : store_lock(store, "sandboxes", LOCK_EX, err);
    AUTO_JSON cJSON *entries = no_launches < 0 ? NULL : image_list(store, err);
    AUTO_STRV struct strv needed = {0};
    AUTO_JSON cJSON *steps = entries ? build_cache_list(store, err) : NULL;
    if (!steps || snapshot_layers_in_use(store, &needed, err) < 0)
        return -1;
    const cJSON *entry;
    cJSON_ArrayForEach (entry, entries) {
        json_strings(entry, "layers", &needed);
        strv_add_owned(&needed, image_config_path(json_string(entry, "id")));
    }
    cJSON_ArrayForEach (entry, steps)
        STRV_ADD(&needed, json_string(entry, "layer"));
    strv_sort(&needed);
    if (discard_unneeded(store, "blobs", &needed, err) < 0 ||
        discard_originals(store, &needed, err) < 0)
        return -1;
    return discard_unneeded(store, "layers", &needed, err);
}

int image_sweep(const struct store *store, struct err *err)
{
    int count = discard_unused(store, err);
    return count < 0 || store_collect(store, err) < 0 ? -1 : count;
}
