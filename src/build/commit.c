#include "commit.h"

#include <string.h>

#include "cowfold/base/fd.h"
#include "cowfold/store/build_cache.h"
#include "planner.h"

static void stamp(cJSON *object, const char *time)
{
    plan_set(object, "created", NULL);
    json_add_string(object, "created", time);
}

static cJSON *make_config(const struct builder *builder, const struct stage *stage)
{
    int64_t epoch = builder->request->epoch;
    AUTO_FREE char *time = clock_iso8601(epoch >= 0 ? epoch * 1000 : clock_wall());
    cJSON *config = json_copy(stage->config);
    const cJSON *row;
    /* Docker's, without the fraction. */
    if (epoch >= 0)
        memcpy(strchr(time, '.'), "Z", 2);
    stamp(config, time);
    plan_set(config, "container", NULL);
    plan_set(config, "container_config", NULL);
    plan_set(config, "docker_version", NULL);
    cJSON *history = json_get(config, "history");
    if (!cJSON_IsArray(history) || !history->child) {
        /* A tool that reads a history expects a row for every layer. */
        history = plan_set(config, "history", json_array());
        cJSON_ArrayForEach (row, json_get(json_get(config, "rootfs"), "diff_ids"))
            json_add(history, NULL, json_object());
    }
    cJSON_ArrayForEach (row, builder->states[stage->index].history)
        stamp(json_add(history, NULL, json_copy(row)), time);
    return config;
}

static char *store_image(struct builder *builder, const struct stage *stage, const cJSON *config,
                         const struct strv *names, struct err *err)
{
    const struct commit_request request = {config, &builder->states[stage->index].layers, names,
                                           builder->request->epoch};
    AUTO_JSON cJSON *entries = pull_commit(builder->task, builder->store, &request, err);
    return entries ? string_copy(json_string(entries->child, "id")) : NULL;
}

/* Storing an image with a new layer has put the whole store on the disk. */
static int note_durable(struct builder *builder, struct err *err)
{
    STRV_FOREACH (pair, &builder->unsynced) {
        AUTO_FREE char *key = string_copy_n(pair, strcspn(pair, "="));
        if (build_cache_add(builder->task, builder->store, key, pair + strlen(key) + 1, true, err) <
            0)
            return -1;
    }
    return 0;
}

static bool has_name(const struct store *store, const char *name, const char *id)
{
    AUTO_JSON cJSON *entry = image_find(store, name, &(struct err){0});
    return text_equal(json_string(entry, "id"), id);
}

/* Returns 1 if the image is still there, and has its names. */
static int name_again(const struct builder *builder, const char *id, struct err *err)
{
    const struct strv *names = builder->request->names;
    size_t named = 0;
    while (named < names->count && has_name(builder->store, names->items[named], id))
        named++;
    if (named > 0 && named == names->count)
        return 1;
    AUTO_JSON cJSON *entry = image_find(builder->store, id, err);
    if (!entry)
        return err->code == ERR_NOT_FOUND ? 0 : -1;
    for (; named < names->count; named++)
        if (image_tag(builder->store, entry, names->items[named], err) < 0)
            return -1;
    return 1;
}

char *commit_target(struct builder *builder, const struct stage *stage, struct err *err)
{
    const struct state *state = &builder->states[stage->index];
    struct hash hash = hash_begin("image");
    hash_json(&hash, stage->config);
    hash_json(&hash, state->history);
    hash_list(&hash, &state->layers);
    hash_number(&hash, builder->request->epoch);
    const struct key key = hash_end(&hash);
    AUTO_FREE char *id = NULL;
    AUTO_CLOSE int claim = -1;
    if (builder_recall_or_claim(builder, &key, &id, &claim, err) < 0)
        return NULL;
    int found = id ? name_again(builder, id, err) : 0;
    if (found != 0)
        return found < 0 ? NULL : TAKE(id);
    AUTO_JSON cJSON *config = make_config(builder, stage);
    string_set(&id, NULL);
    id = store_image(builder, stage, config, builder->request->names, err);
    if (!id || (state->has_new_layer && note_durable(builder, err) < 0) ||
        build_cache_add(builder->task, builder->store, key.hex, id, true, err) < 0)
        return NULL;
    return TAKE(id);
}

char *commit_failure(struct builder *builder, const struct stage *stage,
                     const struct run_order *run, struct err *err)
{
    AUTO_JSON cJSON *config = make_config(builder, stage);
    cJSON *settings = plan_set(config, "config", json_object());
    json_add_strings(settings, "Env", &run->env);
    json_add_string(settings, "User", run->user);
    json_add_string(settings, "WorkingDir", run->workdir);
    return store_image(builder, stage, config, &(struct strv){0}, err);
}
