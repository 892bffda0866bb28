#include "run_step.h"

#include <ctype.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "copy_step.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/path.h"
#include "cowfold/store/build_cache.h"
#include "step_sandbox.h"

#define CACHE_NAME_KEPT 40

struct run {
    struct builder *builder;
    const struct run_order *order;
    const struct state *base;
    struct strv bound; /* for each mount, the cached layer with what it binds, or "" */
    struct step_sandbox sandbox;
    struct copy_order points; /* where the mounts go */
    struct strv drafts;       /* that go with the step */
    struct strv exclusive;    /* caches */
};

static void run_done(struct run *run)
{
    STRV_FOREACH (draft, &run->drafts)
        builder_discard(run->builder, draft, &(struct err){0});
    strv_done(&run->drafts);
    strv_done(&run->bound);
    strv_done(&run->exclusive);
    strv_done(&run->points.directories);
    strv_done(&run->points.files);
    step_sandbox_done(&run->sandbox);
}

/* What a step binds counts for its key. What its caches and secrets hold does not. */
static int make_key(struct run *run, struct key *key, struct err *err)
{
    for (size_t i = 0; i < run->order->mount_count; i++) {
        const struct run_mount *mount = &run->order->mounts[i];
        char *layer = mount->type == RUN_MOUNT_BIND
                          ? copy_step(run->builder, &mount->content, NULL, err)
                          : string_copy("");
        if (!layer)
            return -1;
        strv_add_owned(&run->bound, layer);
    }
    struct hash hash = hash_begin("run");
    AUTO_JSON cJSON *description = plan_describe_run(run->order);
    hash_json(&hash, description);
    hash_text(&hash, run->base->identity.hex);
    hash_number(&hash, run->builder->request->epoch);
    hash_list(&hash, &run->bound);
    *key = hash_end(&hash);
    return 0;
}

static const char *make_draft(struct run *run, const struct copy_order *order,
                              const struct state *base, const struct buf *secret, struct err *err)
{
    char *draft = copy_step_draft(run->builder, order, base, secret, err);
    if (draft)
        strv_add_owned(&run->drafts, draft);
    return draft;
}

static enum mount_mode mode_of(const struct run_mount *mount)
{
    return mount->writable ? MODE_RW : MODE_RO;
}

static int show_content(struct run *run, const struct run_mount *mount, const char *layer,
                        struct err *err)
{
    AUTO_FREE char *path = path_join(layer, RUN_MOUNT_CONTENT);
    struct stat status;
    if (path_status(run->builder->store->fd, path, &status) < 0)
        return err_errno(err, NULL, "cannot find what to mount at '%.300s'", mount->target);
    strv_add(S_ISDIR(status.st_mode) ? &run->points.directories : &run->points.files,
             mount->target);
    strv_add_owned(&run->sandbox.settings.mounts.stored,
                   mount_spec_format(&(struct mount_spec){path, mount->target, mode_of(mount)}));
    return 0;
}

static int add_secret(struct run *run, const struct run_mount *mount, struct err *err)
{
    const struct build_request *request = run->builder->request;
    const struct buf *secret = NULL;
    for (size_t i = 0; i < request->secret_ids->count; i++)
        if (text_equal(request->secret_ids->items[i], mount->id))
            secret = &request->secrets[i];
    if (mount->id && !secret)
        return 0;
    if (secret && mount->variable) {
        AUTO_FREE char *pair = string_format("%s=%s", mount->variable, buf_text(secret));
        strv_put(&run->sandbox.job.env, pair);
    }
    if (!mount->target)
        return 0;
    const char *draft = make_draft(run, &mount->content, NULL, secret, err);
    return draft ? show_content(run, mount, draft, err) : -1;
}

static char *cache_name(const struct run_mount *mount)
{
    AUTO_JSON cJSON *description = plan_describe_copy(&mount->content);
    AUTO_FREE char *details = json_print(description);
    AUTO_FREE char *plain = string_format("%.*s", CACHE_NAME_KEPT, mount->id + (*mount->id == '/'));
    for (char *at = plain; *at; at++)
        *at = (char)(isalnum((unsigned char)*at) ? *at : '-');
    return string_format("build-%s-%.12s", plain, hash_pair("cache", mount->id, details).hex);
}

struct move {
    int store;
    const char *from;
    const char *to;
};

/* Another build may have been first. */
static int move_unless_there(void *opaque, struct err *err)
{
    const struct move *move = opaque;
    if (renameat2(move->store, move->from, move->store, move->to, RENAME_NOREPLACE) < 0 &&
        errno != EEXIST)
        return err_errno(err, NULL, "cannot make '%s' in the store", move->to);
    return 0;
}

static int make_cache(struct run *run, const struct run_mount *mount, const char *path,
                      struct err *err)
{
    const struct store *store = run->builder->store;
    const char *draft = make_draft(run, &mount->content, NULL, NULL, err);
    struct stat status;
    if (!draft || file_make_dirs(store->fd, "caches", 0700, err) < 0)
        return -1;
    AUTO_FREE char *content = path_join(draft, RUN_MOUNT_CONTENT);
    if (path_status(store->fd, content, &status) < 0 || !S_ISDIR(status.st_mode))
        return err_set(err, ERR_ARGUMENT, "Name a directory as its source.",
                       "the cache at '%.300s' cannot start from a file", mount->target);
    return store_call_mapped(store, move_unless_there, &(struct move){store->fd, content, path},
                             err);
}

static int add_cache(struct run *run, const struct run_mount *mount, struct err *err)
{
    AUTO_FREE char *name = cache_name(mount);
    AUTO_FREE char *path = path_join("caches", name);
    if (faccessat(run->builder->store->fd, path, F_OK, 0) < 0 &&
        make_cache(run, mount, path, err) < 0)
        return -1;
    if (mount->exclusive)
        strv_add(&run->exclusive, path);
    strv_add(&run->points.directories, mount->target);
    strv_add_owned(&run->sandbox.settings.mounts.caches,
                   mount_spec_format(&(struct mount_spec){name, mount->target, mode_of(mount)}));
    return 0;
}

static int add_mount(struct run *run, size_t index, struct err *err)
{
    const struct run_mount *mount = &run->order->mounts[index];
    if (mount->type == RUN_MOUNT_SECRET)
        return add_secret(run, mount, err);
    if (mount->type == RUN_MOUNT_CACHE)
        return add_cache(run, mount, err);
    if (mount->type == RUN_MOUNT_BIND) {
        const char *layer = mount->writable ? make_draft(run, &mount->content, NULL, NULL, err)
                                            : run->bound.items[index];
        return layer ? show_content(run, mount, layer, err) : -1;
    }
    AUTO_FREE char *size = mount->size ? string_format(",size=%" PRId64, mount->size) : NULL;
    strv_add(&run->points.directories, mount->target);
    strv_format(&run->sandbox.settings.system.tmpfs, "%s:exec%s", mount->target, size ? size : "");
    return 0;
}

/* The mount points are in a layer of their own, which only this sandbox has. */
static int add_mounts(struct run *run, struct err *err)
{
    for (size_t i = 0; i < run->order->mount_count; i++)
        if (add_mount(run, i, err) < 0)
            return -1;
    if (run->points.directories.count + run->points.files.count == 0)
        return 0;
    const char *points = make_draft(run, &run->points, run->base, NULL, err);
    if (points)
        strv_add(&run->sandbox.image.layers, points);
    return points ? 0 : -1;
}

static int show(void *builder, size_t stream, const char *data, size_t length, struct err *err)
{
    const struct build_request *request = ((const struct builder *)builder)->request;
    (void)stream;
    (void)err;
    request->show_output(request->listener, data, length);
    return 0;
}

static void describe_sandbox(struct run *run)
{
    const struct run_order *order = run->order;
    struct step_sandbox *sandbox = &run->sandbox;
    struct net_settings *network = &sandbox->settings.network;
    strv_add_all(&sandbox->job.argv, &order->argv);
    sandbox->image.name = string_copy("build");
    strv_add_all(&sandbox->image.layers, &run->base->layers);
    /* As the image's, so that the variables which name the gateway's authority win. */
    strv_add_all(&sandbox->image.env, &order->env);
    strv_put_beneath(&sandbox->image.env, &run->builder->plan.proxies);
    sandbox->job.user = string_copy(order->user);
    sandbox->job.workdir = string_copy(order->workdir);
    sandbox->job.make_workdir = true;
    sandbox->take = show;
    sandbox->taker = run->builder;
    if (order->no_network) {
        args_done(net_settings_args, network);
        network->mode = string_copy("none");
    }
}

static char *execute(struct run *run, char **remains, struct err *err)
{
    struct builder *builder = run->builder;
    const struct job_result *result = &run->sandbox.result;
    char *draft = run->sandbox.draft = builder_draft(builder, err);
    builder_announce(builder, false);
    describe_sandbox(run);
    if (!draft || add_mounts(run, err) < 0)
        return NULL;
    AUTO_CLOSE int caches = builder_claim(builder, &run->exclusive, err);
    if (caches < 0 || step_sandbox_run(builder, &run->sandbox, err) < 0)
        return NULL;
    if (step_sandbox_check(&run->sandbox, err) == 0)
        return builder_keep(builder, draft, err);
    /* No shell would start either. */
    if (result->failure.step == STEP_FIND_USER || result->failure.step == STEP_BECOME_USER)
        return NULL;
    *remains = result->disk_exceeded ? string_copy(BUILD_CACHE_NOTHING)
                                     : builder_keep(builder, draft, &(struct err){0});
    return NULL;
}

char *run_step(struct builder *builder, const struct run_order *order, const struct state *base,
               struct key *key, char **remains, struct err *err)
{
    AUTO(run_done) struct run run = {builder, order, base, .sandbox = step_sandbox_new(builder)};
    AUTO_FREE char *layer = NULL;
    AUTO_CLOSE int claim = -1;
    if (make_key(&run, key, err) < 0 ||
        builder_recall_or_claim(builder, key, &layer, &claim, err) < 0)
        return NULL;
    if (layer)
        return TAKE(layer);
    layer = execute(&run, remains, err);
    return layer && builder_remember(builder, key, layer, err) == 0 ? TAKE(layer) : NULL;
}
