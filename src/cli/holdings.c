#include "holdings.h"

#include <stdlib.h>
#include <string.h>

#include "cowfold/base/text.h"
#include "cowfold/client/sandbox.h"
#include "cowfold/store/build_cache.h"
#include "cowfold/store/collect.h"
#include "cowfold/store/kept.h"
#include "cowfold/store/main_state.h"
#include "cowfold/store/private_network.h"
#include "cowfold/store/snapshot.h"
#include "cowfold/store/volume.h"
#include "filter.h"

static const struct filter filters[] = {
    {"until", FILTER_BEFORE, "createdAt", NULL},
    {"label", FILTER_LABEL, "labels", NULL},
    {0},
};

struct planner {
    const struct store *store;
    const struct prune_choice *choice;
    struct holdings *holdings;
    /* The ids of images, the names of sandboxes, "snapshot:NAME" and "network:NAME": */
    struct strv used;   /* by anything so far */
    struct strv needed; /* by anything that stays */
};

static struct holding *add(struct planner *planner, enum holding_kind kind, const char *name)
{
    struct holdings *all = planner->holdings;
    all->items = memory_resize(all->items, all->count + 1, sizeof *all->items);
    all->items[all->count] = (struct holding){.kind = kind, .name = string_copy(name)};
    return &all->items[all->count++];
}

static bool is_chosen(const struct planner *planner, enum holding_kind kind, const cJSON *facts)
{
    return planner->choice->kinds[kind] &&
           filter_passes(filters, &planner->choice->filters, facts, &(struct err){0}) > 0;
}

static void note_use(struct planner *planner, const struct holding *user, const char *thing)
{
    strv_add(&planner->used, thing);
    if (!user->doomed)
        strv_add(&planner->needed, thing);
}

static void stand_on(struct planner *planner, struct holding *holding, const struct record *record)
{
    strv_add_all(&holding->trees, &record->image.layers);
    strv_add_all(&holding->trees, &record->sealed);
    if (record->image.id)
        note_use(planner, holding, record->image.id);
}

static bool has_written_to_overlays(const struct store *store, const struct record *record)
{
    const struct mount_settings *mounts = &record->settings.mounts;
    STRV_FOREACH (text, &mounts->volumes) {
        AUTO_MOUNT_SPEC struct mount_spec spec = {0};
        if (mount_spec_parse_volume(text, &spec, &(struct err){0}) < 0 ||
            spec.mode == MODE_OVERLAY || spec.mode == MODE_COPY)
            return true;
    }
    return mounts->project &&
           (kept_has_written(store, record, "project") || kept_has_written(store, record, "git"));
}

/* Any other stopped sandbox starts again at its next use, and may hold somebody's work. */
static bool is_spent(const struct store *store, const struct record *record)
{
    AUTO_MAIN_STATE struct main_state state = {0};
    return main_state_read(store, record, &state, &(struct err){0}) == 0 && state.started &&
           !state.running && !has_written_to_overlays(store, record);
}

static int plan_sandboxes(struct planner *planner, struct err *err)
{
    AUTO(record_list_done) struct record_list records = {0};
    if (record_list_read(planner->store, &records, err) < 0)
        return -1;
    for (size_t i = 0; i < records.count; i++) {
        const struct record *record = &records.items[i];
        const char *name = record->settings.life.name;
        struct holding *holding = add(planner, HOLDING_SANDBOX, name ? name : record->id);
        AUTO_JSON cJSON *facts = sandbox_summary(record, NULL);
        holding->id = string_copy(record->id);
        holding->active = record_is_running(planner->store, record->id);
        holding->doomed = !holding->active && is_chosen(planner, HOLDING_SANDBOX, facts) &&
                          is_spent(planner->store, record);
        stand_on(planner, holding, record);
        strv_add_owned(&holding->trees, record_path(record->id, NULL));
        note_use(planner, holding, holding->name);
        const char *network = record->settings.network.private_network;
        AUTO_FREE char *joined = network ? string_format("network:%s", network) : NULL;
        if (joined)
            note_use(planner, holding, joined);
        if (record->snapshot)
            note_use(planner, holding, json_string(facts, "image"));
    }
    return 0;
}

static int plan_snapshots(struct planner *planner, struct err *err)
{
    AUTO(record_list_done) struct record_list records = {0};
    if (snapshot_list(planner->store, &records, err) < 0)
        return -1;
    for (size_t i = 0; i < records.count; i++) {
        const struct record *record = &records.items[i];
        struct holding *holding = add(planner, HOLDING_SNAPSHOT, record->snapshot);
        AUTO_JSON cJSON *facts = sandbox_summary(record, NULL);
        const char *reference = json_string(facts, "image");
        holding->active = strv_contains(&planner->used, reference);
        holding->doomed = !strv_contains(&planner->needed, reference) &&
                          is_chosen(planner, HOLDING_SNAPSHOT, facts);
        stand_on(planner, holding, record);
    }
    return 0;
}

static int plan_images(struct planner *planner, struct err *err)
{
    AUTO_JSON cJSON *entries = image_list(planner->store, err);
    const cJSON *entry;
    cJSON_ArrayForEach (entry, entries) {
        const char *name = json_string(entry, "name");
        const char *id = json_string(entry, "id");
        struct holding *holding = add(planner, HOLDING_IMAGE, name ? name : id);
        AUTO_JSON cJSON *config = image_read_config(planner->store, id, &(struct err){0});
        AUTO_JSON cJSON *facts = json_object();
        json_add_string(facts, "createdAt", json_string(entry, "storedAt"));
        json_add(facts, "labels", json_copy(json_get(json_get(config, "config"), "Labels")));
        holding->entry = json_copy(entry);
        json_strings(entry, "layers", &holding->trees);
        holding->active = strv_contains(&planner->used, id);
        holding->doomed = !strv_contains(&planner->needed, id) &&
                          (!name || planner->choice->named_images) &&
                          is_chosen(planner, HOLDING_IMAGE, facts);
    }
    return entries ? 0 : -1;
}

static int plan_build_steps(struct planner *planner, struct err *err)
{
    AUTO_JSON cJSON *steps = build_cache_list(planner->store, err);
    const cJSON *step;
    cJSON_ArrayForEach (step, steps) {
        AUTO_FREE char *name = string_format("%.12s", json_string(step, "key"));
        struct holding *holding = add(planner, HOLDING_BUILD_STEP, name);
        holding->id = string_copy(json_string(step, "key"));
        holding->doomed = is_chosen(planner, HOLDING_BUILD_STEP, step);
        STRV_ADD(&holding->trees, json_string(step, "layer"));
    }
    return steps ? 0 : -1;
}

static int plan_caches(struct planner *planner, struct err *err)
{
    AUTO_JSON cJSON *volumes = volume_list(planner->store, err);
    const cJSON *volume;
    cJSON_ArrayForEach (volume, volumes) {
        struct holding *holding = add(planner, HOLDING_CACHE, json_string(volume, "name"));
        AUTO_STRV struct strv users = {0};
        json_strings(volume, "sandboxes", &users);
        strv_format(&holding->trees, "caches/%s", holding->name);
        holding->active = users.count > 0;
        holding->doomed = is_chosen(planner, HOLDING_CACHE, volume);
        STRV_FOREACH (user, &users)
            holding->doomed &= !strv_contains(&planner->needed, user);
    }
    return volumes ? 0 : -1;
}

static int plan_networks(struct planner *planner, struct err *err)
{
    AUTO_STRV struct strv names = {0};
    if (private_network_list(planner->store, &names, err) < 0)
        return -1;
    STRV_FOREACH (name, &names) {
        AUTO_JSON cJSON *facts = private_network_describe(planner->store, name, &(struct err){0});
        if (!facts)
            continue;
        struct holding *holding = add(planner, HOLDING_NETWORK, name);
        AUTO_FREE char *joined = string_format("network:%s", name);
        holding->active = strv_contains(&planner->used, joined);
        holding->doomed =
            !strv_contains(&planner->needed, joined) && is_chosen(planner, HOLDING_NETWORK, facts);
    }
    return 0;
}

int holdings_plan(const struct store *store, const struct prune_choice *choice,
                  struct holdings *holdings, struct err *err)
{
    struct planner planner = {.store = store, .choice = choice, .holdings = holdings};
    AUTO_STRV struct strv in_use = {0};
    /* The second fails for a damaged record, which the lists pass over, and which may need
     * anything. */
    bool failed = filter_passes(filters, &choice->filters, NULL, err) < 0 ||
                  snapshot_layers_in_use(store, &in_use, err) < 0 ||
                  plan_sandboxes(&planner, err) < 0 || plan_snapshots(&planner, err) < 0 ||
                  plan_images(&planner, err) < 0 || plan_build_steps(&planner, err) < 0 ||
                  plan_caches(&planner, err) < 0 || plan_networks(&planner, err) < 0;
    strv_done(&planner.used);
    strv_done(&planner.needed);
    return failed ? -1 : 0;
}

void holdings_done(struct holdings *holdings)
{
    for (size_t i = 0; i < holdings->count; i++) {
        struct holding *holding = &holdings->items[i];
        free(holding->name);
        free(holding->id);
        cJSON_Delete(holding->entry);
        strv_done(&holding->trees);
    }
    free(holdings->items);
}

int holdings_remove(const struct store *store, const struct holding *holding, struct err *err)
{
    enum holding_kind kind = holding->kind;
    int result = kind == HOLDING_SANDBOX
                     ? collect_stopped(NULL, store, holding->id, SWEEP_LATER, err)
                 : kind == HOLDING_SNAPSHOT   ? snapshot_unlink(store, holding->name, err)
                 : kind == HOLDING_IMAGE      ? image_remove(store, holding->entry, err)
                 : kind == HOLDING_BUILD_STEP ? build_cache_remove(store, holding->id, err)
                 : kind == HOLDING_NETWORK    ? private_network_remove(store, holding->name, err)
                                              : volume_remove(store, holding->name, err);
    return result == 0 ? 1 : err->code == ERR_EXISTS || err->code == ERR_NOT_FOUND ? 0 : -1;
}
