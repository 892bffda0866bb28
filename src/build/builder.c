#include "builder.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/log.h"
#include "cowfold/base/uuid.h"
#include "cowfold/store/build_cache.h"

#define CLAIM_INTERVAL 10

void builder_announce(struct builder *builder, bool cached)
{
    builder->progress.cached = cached;
    if (!builder->announced)
        builder->request->show_step(builder->request->listener, &builder->progress);
    builder->announced = true;
}

void builder_warn(struct builder *builder, const struct strv *warnings)
{
    STRV_FOREACH (warning, warnings)
        if (!strv_contains(&builder->warned, warning)) {
            log_line(LOG_WARNING, "%s", warning);
            strv_add(&builder->warned, warning);
        }
}

char *builder_draft(struct builder *builder, struct err *err)
{
    if (builder->scratch < 0)
        builder->scratch =
            store_make_temp(builder->task, builder->store, &builder->scratch_path, err);
    return builder->scratch < 0 ? NULL
                                : string_format("%s/%zu", builder->scratch_path, builder->drafts++);
}

const char *builder_draft_name(const struct builder *builder, const char *draft)
{
    return draft + strlen(builder->scratch_path) + 1;
}

struct removal {
    int store;
    const char *path;
};

static int remove_tree(void *opaque, struct err *err)
{
    const struct removal *removal = opaque;
    return file_remove_tree(removal->store, removal->path, err);
}

int builder_discard(struct builder *builder, const char *draft, struct err *err)
{
    struct removal removal = {builder->store->fd, draft};
    return remove_tree(&removal, err) == 0
               ? 0
               : store_call_mapped(builder->store, remove_tree, &removal, err);
}

/* As pulls do, each locks a byte of a file that is always there. */
static int try_claims(int file, const struct strv *names)
{
    STRV_FOREACH (name, names) {
        struct flock byte = {.l_type = F_WRLCK,
                             .l_start = (off_t)(text_hash(TEXT_HASH_START, name) >> 2),
                             .l_len = 1};
        if (fcntl(file, F_OFD_SETLK, &byte) < 0)
            return -1;
    }
    return 0;
}

/* All or none, so that two builds never wait for each other. */
int builder_claim(struct builder *builder, const struct strv *names, struct err *err)
{
    for (;;) {
        AUTO_CLOSE int file = openat(builder->store->fd, "format", O_RDWR | O_CLOEXEC);
        if (file >= 0 && try_claims(file, names) == 0)
            return fd_take(&file);
        if (file < 0 || (errno != EAGAIN && errno != EACCES))
            return err_errno(err, NULL, "cannot lock the store '%s'", builder->store->path);
        fd_close(&file);
        if (task_poll(builder->task, NULL, 0, clock_deadline(CLAIM_INTERVAL)) < 0)
            return err_errno(err, NULL, "stopped waiting for another build");
    }
}

char *builder_recall(struct builder *builder, const struct key *key)
{
    bool durable;
    char *result =
        builder->request->no_cache ? NULL : build_cache_find(builder->store, key->hex, &durable);
    if (result && !durable)
        strv_format(&builder->unsynced, "%s=%s", key->hex, result);
    return result;
}

int builder_recall_or_claim(struct builder *builder, const struct key *key, char **result,
                            int *claim, struct err *err)
{
    AUTO_STRV struct strv names = {0};
    *result = builder_recall(builder, key);
    if (*result || builder->request->no_cache)
        return 0;
    strv_add(&names, key->hex);
    *claim = builder_claim(builder, &names, err);
    if (*claim < 0)
        return -1;
    *result = builder_recall(builder, key);
    return 0;
}

int builder_remember(struct builder *builder, const struct key *key, const char *result,
                     struct err *err)
{
    bool durable = text_equal(result, BUILD_CACHE_NOTHING);
    if (!durable)
        strv_format(&builder->unsynced, "%s=%s", key->hex, result);
    return build_cache_add(builder->task, builder->store, key->hex, result, durable, err);
}

char *builder_keep(struct builder *builder, const char *draft, struct err *err)
{
    char unique[UUID_SIZE];
    int store = builder->store->fd;
    if (unlinkat(store, draft, AT_REMOVEDIR) == 0)
        return string_copy(BUILD_CACHE_NOTHING);
    uuid_generate(unique);
    AUTO_FREE char *layer = string_format("layers/step-%s", unique);
    if (renameat(store, draft, store, layer) < 0) {
        err_errno(err, NULL, "cannot keep what the step wrote");
        return NULL;
    }
    strv_add(&builder->made, layer);
    return TAKE(layer);
}
