/* df, and the commands that prune. */
#include <inttypes.h>

#include "command.h"
#include "cowfold/base/file.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "cowfold/store/snapshot.h"
#include "cowfold/store/usage.h"
#include "docker_view.h"
#include "holdings.h"
#include "output.h"
#include "template.h"

struct prune_flags {
    bool all;
    bool caches;
    bool volumes;
    bool snapshots;
    bool force;
    bool dry_run;
    bool verbose;
    bool json;
    char *format;
    int64_t older_than;
    struct strv filters;
};

#define FLAG(key, kind, field) ARG(key, kind, struct prune_flags, field)
/* clang-format off */
#define ALL_FLAG \
    {FLAG("all", ARG_BOOL, all), .letter = 'a', \
     .help = "Named images too, unless a sandbox or a snapshot uses them."}
#define KIND_FLAGS \
    {FLAG("caches", ARG_BOOL, caches), .help = "Named volumes and caches that no sandbox has, too."}, \
    {FLAG("volumes", ARG_BOOL, volumes), \
     .help = "Accepted for Docker's sake: anonymous volumes go with their sandboxes."}, \
    {FLAG("snapshots", ARG_BOOL, snapshots), .help = "Snapshots that have no fork, too."}
#define AGE_FLAGS \
    {FLAG("older-than", ARG_DURATION, older_than), .value = "DURATION", .min = 1, .max = 1e15, \
     .help = "Only what was made or stored at least this long ago."}, \
    {FLAG("filter", ARG_LIST, filters), .value = "KEY=VALUE", \
     .help = "By until, label or label!."}
#define REMOVAL_FLAGS \
    {FLAG("dry-run", ARG_BOOL, dry_run), .help = "List what would go, and remove nothing."}, \
    {FLAG("force", ARG_BOOL, force), .letter = 'f', \
     .help = "Accepted for Docker's sake: it never asks."}
/* clang-format on */

static const struct arg prune_args[] = {ALL_FLAG, KIND_FLAGS, AGE_FLAGS, REMOVAL_FLAGS, {0}};
static const struct arg image_args[] = {ALL_FLAG, AGE_FLAGS, REMOVAL_FLAGS, {0}};
static const struct arg sandbox_args[] = {AGE_FLAGS, REMOVAL_FLAGS, {0}};
static const struct arg builder_args[] = {
    {FLAG("all", ARG_BOOL, all), .letter = 'a', .help = "Accepted for Docker's sake."},
    AGE_FLAGS,
    REMOVAL_FLAGS,
    {0},
};
static const struct arg df_args[] = {
    {FLAG("verbose", ARG_BOOL, verbose), .letter = 'v', .help = "List each thing by itself."},
    {FLAG("json", ARG_BOOL, json), .help = "Print JSON."},
    {FLAG("format", ARG_STRING, format), .value = "TEMPLATE",
     .help = "Print Docker's fields, such as {{.Reclaimable}}."},
    ALL_FLAG,
    KIND_FLAGS,
    AGE_FLAGS,
    {0},
};

static const struct kind {
    const char *one;
    const char *many;
    const char *dockers;
    bool shared; /* a tree goes when nothing stands on it, whether or not anything ever did */
} kinds[HOLDING_KINDS] = {
    [HOLDING_SANDBOX] = {"sandbox", "sandboxes", "Containers", false},
    [HOLDING_SNAPSHOT] = {"snapshot", "snapshots", "Snapshots", true},
    [HOLDING_IMAGE] = {"image", "images", "Images", true},
    [HOLDING_BUILD_STEP] = {"step", "build cache", "Build Cache", true},
    [HOLDING_CACHE] = {"cache", "caches", "Local Volumes", false},
    [HOLDING_NETWORK] = {.one = "network"},
};

/* With HOLDING_KINDS for `only`, the flags say which kinds. */
static int plan(const struct invocation *invocation, enum holding_kind only,
                struct runtime *runtime, struct holdings *holdings, struct err *err)
{
    const struct prune_flags *flags = invocation->flags;
    bool all = only == HOLDING_KINDS;
    struct prune_choice choice = {{[HOLDING_SANDBOX] = all || only == HOLDING_SANDBOX,
                                   [HOLDING_SNAPSHOT] = flags->snapshots,
                                   [HOLDING_IMAGE] = all || only == HOLDING_IMAGE,
                                   [HOLDING_BUILD_STEP] = all || only == HOLDING_BUILD_STEP,
                                   [HOLDING_CACHE] = flags->caches,
                                   [HOLDING_NETWORK] = all || only == HOLDING_NETWORK},
                                  .named_images = flags->all};
    if (flags->older_than && strv_lookup(&flags->filters, "until"))
        return err_set(err, ERR_ARGUMENT, "Give one of them.",
                       "--older-than cannot go with --filter until");
    if (cli_open_runtime(invocation, runtime, err) < 0)
        return -1;
    strv_add_all(&choice.filters, &flags->filters);
    if (flags->older_than)
        strv_format(&choice.filters, "until=%" PRId64 "ms", flags->older_than);
    int result = holdings_plan(&runtime->store, &choice, holdings, err);
    strv_done(&choice.filters);
    return result;
}

/* Sorted lists of the store's trees. */
struct claims {
    struct strv kept;              /* something that stays stands on them */
    struct strv doomed;            /* something that goes does */
    struct strv of[HOLDING_KINDS]; /* something of that kind does */
};

static void claims_done(struct claims *claims)
{
    strv_done(&claims->kept);
    strv_done(&claims->doomed);
    for (size_t kind = 0; kind < HOLDING_KINDS; kind++)
        strv_done(&claims->of[kind]);
}

static void find_claims(const struct holdings *holdings, struct claims *claims)
{
    for (size_t i = 0; i < holdings->count; i++) {
        const struct holding *holding = &holdings->items[i];
        strv_add_all(holding->doomed ? &claims->doomed : &claims->kept, &holding->trees);
        strv_add_all(&claims->of[holding->kind], &holding->trees);
    }
    strv_sort(&claims->kept);
    strv_sort(&claims->doomed);
    for (size_t kind = 0; kind < HOLDING_KINDS; kind++)
        strv_sort(&claims->of[kind]);
}

/* Sorted: the trees that count as this kind's. */
static int find_trees(const struct store *store, const struct claims *claims,
                      enum holding_kind kind, struct strv *trees, struct err *err)
{
    /* A tree is its directory's first kind's, unless only the second stands on it. */
    static const struct {
        const char *dir;
        enum holding_kind first, second;
    } homes[] = {{"layers", HOLDING_IMAGE, HOLDING_BUILD_STEP},
                 {"sealed", HOLDING_SNAPSHOT, HOLDING_SANDBOX},
                 {"sandboxes", HOLDING_SANDBOX, HOLDING_SANDBOX},
                 {"caches", HOLDING_CACHE, HOLDING_CACHE}};
    for (size_t i = 0; i < COUNT(homes); i++) {
        AUTO_STRV struct strv names = {0};
        if (kind != homes[i].first && kind != homes[i].second)
            continue;
        if (file_list(store->fd, homes[i].dir, &names, err) < 0 && err->number != ENOENT)
            return -1;
        STRV_FOREACH (name, &names) {
            AUTO_FREE char *path = path_join(homes[i].dir, name);
            bool is_seconds = !strv_contains_sorted(&claims->of[homes[i].first], path) &&
                              strv_contains_sorted(&claims->of[homes[i].second], path);
            if (kind == (is_seconds ? homes[i].second : homes[i].first))
                strv_add_owned(trees, TAKE(path));
        }
    }
    strv_sort(trees);
    return 0;
}

static int64_t sum_of(const struct strv *chosen, const struct strv *trees, const int64_t *sizes)
{
    int64_t sum = 0;
    STRV_FOREACH (tree, chosen) {
        char *const *found = strv_search(trees, tree);
        sum += found ? sizes[found - trees->items] : 0;
    }
    return sum;
}

static int64_t sum_freed(const struct claims *claims, const struct kind *kind,
                         const struct strv *trees, const int64_t *sizes)
{
    int64_t sum = 0;
    for (size_t i = 0; i < trees->count; i++)
        if (!strv_contains_sorted(&claims->kept, trees->items[i]) &&
            (kind->shared || strv_contains_sorted(&claims->doomed, trees->items[i])))
            sum += sizes[i];
    return sum;
}

static int add_summary(cJSON *rows, const struct store *store, const struct holdings *holdings,
                       const struct claims *claims, enum holding_kind kind, struct err *err)
{
    AUTO_STRV struct strv trees = {0};
    AUTO_FREE int64_t *sizes = find_trees(store, claims, kind, &trees, err) < 0
                                   ? NULL
                                   : usage_measure(store, &trees, USAGE_ALL, err);
    int64_t active = 0;
    if (!sizes)
        return -1;
    cJSON *row = json_add(rows, NULL, json_object());
    json_add_string(row, "type", kinds[kind].many);
    cJSON *items = json_array();
    for (size_t i = 0; i < holdings->count; i++) {
        const struct holding *holding = &holdings->items[i];
        if (holding->kind != kind)
            continue;
        cJSON *item = json_add(items, NULL, json_object());
        json_add_string(item, "type", kinds[kind].one);
        json_add_string(item, "name", holding->name);
        json_add_bool(item, "active", holding->active);
        json_add_integer(item, "size", sum_of(&holding->trees, &trees, sizes));
        json_add_bool(item, "prunable", holding->doomed);
        active += holding->active;
    }
    json_add_integer(row, "count", cJSON_GetArraySize(items));
    json_add_integer(row, "active", active);
    json_add_integer(row, "size", sum_of(&trees, &trees, sizes));
    json_add_integer(row, "reclaimable", sum_freed(claims, &kinds[kind], &trees, sizes));
    json_add(row, "items", items);
    return 0;
}

static cJSON *as_docker(const cJSON *row, const struct kind *kind)
{
    cJSON *view = json_object();
    json_add_string(view, "Type", kind->dockers);
    json_add_integer(view, "TotalCount", json_integer(row, "count", 0));
    json_add_integer(view, "Active", json_integer(row, "active", 0));
    json_add_owned(view, "Size", docker_view_size(json_integer(row, "size", 0)));
    json_add_owned(view, "Reclaimable", docker_view_size(json_integer(row, "reclaimable", 0)));
    return view;
}

static int df(struct invocation *invocation, struct err *err)
{
    static const enum holding_kind order[] = {HOLDING_IMAGE, HOLDING_SNAPSHOT, HOLDING_CACHE,
                                              HOLDING_SANDBOX, HOLDING_BUILD_STEP};
    static const struct column summary[] = {
        {"TYPE", "type", COLUMN_TEXT},
        {"TOTAL", "count", COLUMN_TEXT},
        {"ACTIVE", "active", COLUMN_TEXT},
        {"SIZE", "size", COLUMN_SIZE},
        {"RECLAIMABLE", "reclaimable", COLUMN_SIZE},
        {0},
    };
    static const struct column detail[] = {
        {"TYPE", "type", COLUMN_TEXT},         {"NAME", "name", COLUMN_TEXT},
        {"ACTIVE", "active", COLUMN_TEXT},     {"SIZE", "size", COLUMN_SIZE},
        {"PRUNABLE", "prunable", COLUMN_TEXT}, {0},
    };
    const struct prune_flags *flags = invocation->flags;
    AUTO_RUNTIME(runtime);
    AUTO(holdings_done) struct holdings holdings = {0};
    AUTO(claims_done) struct claims claims = {0};
    AUTO_JSON cJSON *rows = json_array();
    AUTO_JSON cJSON *items = json_array();
    AUTO_JSON cJSON *views = json_array();
    if (plan(invocation, HOLDING_KINDS, &runtime, &holdings, err) < 0)
        return -1;
    find_claims(&holdings, &claims);
    for (size_t i = 0; i < COUNT(order); i++) {
        if (add_summary(rows, &runtime.store, &holdings, &claims, order[i], err) < 0)
            return -1;
        cJSON *row = cJSON_GetArrayItem(rows, (int)i);
        AUTO_JSON cJSON *own = cJSON_DetachItemFromObjectCaseSensitive(row, "items");
        while (own->child)
            json_add(items, NULL, cJSON_DetachItemFromArray(own, 0));
        json_add(views, NULL, as_docker(row, &kinds[order[i]]));
    }
    if (template_is_given(flags->format))
        return template_print(flags->format, views, err);
    output_list(flags->verbose ? items : rows, flags->verbose ? detail : summary, flags->json);
    return 0;
}

static int remove_doomed(const struct store *store, const struct holdings *holdings, bool dry_run,
                         bool with_kinds, struct err *err)
{
    for (size_t i = 0; i < holdings->count; i++) {
        const struct holding *holding = &holdings->items[i];
        int removed = !holding->doomed ? 0 : dry_run ? 1 : holdings_remove(store, holding, err);
        if (removed < 0)
            return -1;
        if (removed && with_kinds)
            output_line("%s %s", kinds[holding->kind].one, holding->name);
        else if (removed)
            output_line("%s", holding->name);
    }
    return 0;
}

static int prune_kind(const struct invocation *invocation, enum holding_kind only, struct err *err)
{
    const struct prune_flags *flags = invocation->flags;
    AUTO_RUNTIME(runtime);
    AUTO(holdings_done) struct holdings holdings = {0};
    if (plan(invocation, only, &runtime, &holdings, err) < 0 ||
        remove_doomed(&runtime.store, &holdings, flags->dry_run, only == HOLDING_KINDS, err) < 0)
        return -1;
    if (flags->dry_run || only == HOLDING_NETWORK)
        return 0;
    if (snapshot_reclaim(&runtime.store, err) < 0)
        return -1;
    if (only == HOLDING_SANDBOX)
        return 0;
    int count = image_sweep(&runtime.store, err);
    if (count < 0)
        return -1;
    output_line("%d unused layer%s removed", count, count == 1 ? "" : "s");
    return 0;
}

static int prune(struct invocation *invocation, struct err *err)
{
    return prune_kind(invocation, HOLDING_KINDS, err);
}

static int prune_images(struct invocation *invocation, struct err *err)
{
    return prune_kind(invocation, HOLDING_IMAGE, err);
}

static int prune_sandboxes(struct invocation *invocation, struct err *err)
{
    return prune_kind(invocation, HOLDING_SANDBOX, err);
}

static int prune_build_cache(struct invocation *invocation, struct err *err)
{
    return prune_kind(invocation, HOLDING_BUILD_STEP, err);
}

static int prune_networks(struct invocation *invocation, struct err *err)
{
    return prune_kind(invocation, HOLDING_NETWORK, err);
}

#define FLAGS(table) .flags = (table), .flags_size = sizeof(struct prune_flags)

const struct command prune_commands[] = {
    {.name = "image prune",
     .summary = "Remove unnamed images, and layers that nothing needs.",
     FLAGS(image_args),
     .run = prune_images},
    {.name = "container prune",
     .summary =
         "Remove the sandboxes whose main process has exited, unless they changed a project.",
     FLAGS(sandbox_args),
     .run = prune_sandboxes},
    {.name = "network prune",
     .summary = "Remove the networks that no sandbox is on, running or stopped.",
     FLAGS(sandbox_args),
     .run = prune_networks},
    {.name = "builder prune",
     .summary = "Empty the build cache, or remove the steps that have not been used for a time.",
     FLAGS(builder_args),
     .run = prune_build_cache},
    {.name = "prune",
     .alias = "system prune",
     .summary = "Do `container prune`, `image prune`, `builder prune` and `network prune`.",
     FLAGS(prune_args),
     .run = prune},
    {.name = "df",
     .alias = "system df",
     .summary = "Show what the store holds, and what prune would free with the same options.",
     FLAGS(df_args),
     .run = df},
    {0},
};
