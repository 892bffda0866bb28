/* Listing, describing, naming and removing stored images. */
#include <string.h>

#include "command.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/log.h"
#include "cowfold/base/text.h"
#include "cowfold/spec/reference.h"
#include "cowfold/store/snapshot.h"
#include "docker_view.h"
#include "filter.h"
#include "image.h"
#include "output.h"
#include "removal.h"
#include "template.h"

struct image_flags {
    bool json;
    bool quiet;
    bool all;
    bool whole_ids;
    bool digests;
    char *format;
    struct strv filters;
};

#define FLAG(key, kind, field) ARG(key, kind, struct image_flags, field)

static const struct arg ls_args[] = {
    {FLAG("json", ARG_BOOL, json), .help = "Print JSON."},
    {FLAG("quiet", ARG_BOOL, quiet), .letter = 'q', .help = "Print only ids."},
    {FLAG("all", ARG_BOOL, all), .letter = 'a',
     .help = "Accepted for Docker's sake: none is hidden."},
    {FLAG("filter", ARG_LIST, filters), .letter = 'f', .value = "KEY=VALUE",
     .help = "By reference, dangling, label or until."},
    {FLAG("format", ARG_STRING, format), .value = "TEMPLATE",
     .help = "Print Docker's fields, such as {{.Repository}}:{{.Tag}}."},
    {FLAG("digests", ARG_BOOL, digests), .help = "Show the digests of manifests."},
    {FLAG("no-trunc", ARG_BOOL, whole_ids), .help = "Print whole ids."},
    {0},
};

static const struct arg inspect_args[] = {
    {FLAG("json", ARG_BOOL, json), .help = "Print JSON."},
    {FLAG("format", ARG_STRING, format), .letter = 'f', .value = "TEMPLATE",
     .help = "Print Docker's fields, such as {{.Id}}."},
    {0},
};

static const struct filter filters[] = {
    {"reference", FILTER_GLOB, "names", NULL},
    {"dangling", FILTER_NONE, "names", NULL},
    {"label", FILTER_LABEL, "labels", NULL},
    {"until", FILTER_BEFORE, "stored", NULL},
    {0},
};

const char *cli_image_title(const cJSON *entry)
{
    const char *name = json_string(entry, "name");
    return name ? name : json_string(entry, "id");
}

static cJSON *summary_of(cJSON *entry)
{
    static const char *const keys[] = {"name", "id", "digest", "platform", "size", "storedAt"};
    cJSON *summary = json_object();
    for (size_t i = 0; i < COUNT(keys); i++) {
        const cJSON *value = json_get(entry, keys[i]);
        json_add(summary, keys[i], value ? json_copy(value) : cJSON_CreateNull());
    }
    return summary;
}

static bool passes(const struct store *store, const struct strv *given, const cJSON *entry,
                   const cJSON *view)
{
    const char *name = json_string(entry, "name");
    AUTO_JSON cJSON *config =
        given->count ? image_read_config(store, json_string(entry, "id"), &(struct err){0}) : NULL;
    AUTO_JSON cJSON *facts = json_object();
    cJSON *names = json_add(facts, "names", json_array());
    if (name) {
        json_add_string(names, NULL, name);
        json_add_string(names, NULL, docker_view_familiar(name));
        json_add_string(names, NULL, json_string(view, "Repository"));
    }
    json_add(facts, "labels", json_copy(json_get(json_get(config, "config"), "Labels")));
    json_add_string(facts, "stored", json_string(entry, "storedAt"));
    return filter_passes(filters, given, facts, &(struct err){0}) > 0;
}

static void print_ids(const cJSON *views)
{
    AUTO_STRV struct strv printed = {0};
    const cJSON *view;
    cJSON_ArrayForEach (view, views) {
        if (!strv_contains(&printed, json_string(view, "ID")))
            output_line("%s", json_string(view, "ID"));
        strv_add(&printed, json_string(view, "ID"));
    }
}

static int list_images(struct invocation *invocation, struct err *err)
{
    struct image_flags *flags = invocation->flags;
    const struct column columns[] = {
        {"NAME", "name", COLUMN_TEXT},
        {"ID", "id", flags->whole_ids ? COLUMN_TEXT : COLUMN_ID},
        {"PLATFORM", "platform", COLUMN_TEXT},
        {"SIZE", "size", COLUMN_SIZE},
        {flags->digests ? "DIGEST" : NULL, "digest", COLUMN_TEXT},
        {0},
    };
    AUTO_STORE(store);
    AUTO_JSON cJSON *rows = json_array();
    AUTO_JSON cJSON *views = json_array();
    cJSON *entry;
    STRV_FOREACH (reference, &invocation->operands)
        strv_format(&flags->filters, "reference=%s", reference);
    if (filter_passes(filters, &flags->filters, NULL, err) < 0 ||
        store_open(invocation->settings.general.store, &store, err) < 0)
        return -1;
    AUTO_JSON cJSON *entries = image_list(&store, err);
    if (!entries)
        return -1;
    cJSON_ArrayForEach (entry, entries) {
        AUTO_JSON cJSON *view = docker_view_image_row(entry, flags->whole_ids);
        if (!passes(&store, &flags->filters, entry, view))
            continue;
        json_add(rows, NULL, summary_of(entry));
        json_add(views, NULL, TAKE(view));
    }
    if (flags->quiet)
        print_ids(views);
    else if (template_is_given(flags->format))
        return template_print(flags->format, views, err);
    else
        output_list(rows, columns, flags->json);
    return 0;
}

cJSON *cli_find_image(const struct store *store, const char *key, struct err *err)
{
    cJSON *entry = image_find(store, key, err);
    AUTO_FREE char *id = string_format(DIGEST_PREFIX "%s", key);
    if (!entry && err->code == ERR_NOT_FOUND && reference_id(id))
        entry = image_find(store, id, err);
    return entry;
}

static cJSON *describe(const struct store *store, cJSON *entry, struct err *err)
{
    AUTO_FREE char *path = image_config_path(json_string(entry, "id"));
    AUTO_JSON cJSON *config = json_read_file(store->fd, path, 16 * MIB, err);
    if (!config)
        return NULL;
    cJSON *shown = summary_of(entry);
    json_move(shown, entry, "layers");
    json_move(shown, config, "created");
    json_move(shown, config, "config");
    json_move(shown, config, "rootfs");
    json_move(shown, config, "history");
    return shown;
}

static int inspect_images(struct invocation *invocation, struct err *err)
{
    const struct image_flags *flags = invocation->flags;
    AUTO_STORE(store);
    AUTO_JSON cJSON *rows = json_array();
    if (store_open(invocation->settings.general.store, &store, err) < 0)
        return -1;
    STRV_FOREACH (key, &invocation->operands) {
        AUTO_JSON cJSON *entry = cli_find_image(&store, key, err);
        if (!entry || !json_add(rows, NULL,
                                flags->format ? docker_view_image(&store, entry, err)
                                              : describe(&store, entry, err)))
            return -1;
    }
    if (flags->format)
        return template_print(flags->format, rows, err);
    output_json(invocation->operands.count > 1 ? rows : rows->child);
    return 0;
}

static int tag_image(struct invocation *invocation, struct err *err)
{
    const char *key = invocation->operands.items[0];
    AUTO_STORE(store);
    if (text_equal(key, IMAGE_HOST) || text_after(key, SNAPSHOT_PREFIX))
        return err_set(
            err, ERR_ARGUMENT,
            "Make one of a snapshot: `cowfold save snapshot:NAME | cowfold image import - NAME`.",
            "'%.400s' is not a stored image", key);
    if (store_open(invocation->settings.general.store, &store, err) < 0)
        return -1;
    AUTO_CLOSE int hold = image_hold(NULL, &store, err);
    AUTO_JSON cJSON *entry = hold < 0 ? NULL : cli_find_image(&store, key, err);
    return entry ? image_tag(&store, entry, invocation->operands.items[1], err) : -1;
}

static int remove_entry(const struct store *store, const cJSON *entry, struct err *err)
{
    if (image_remove(store, entry, err) < 0)
        return -1;
    output_line("%s", cli_image_title(entry));
    return 0;
}

/* A name goes alone; an id takes all of its names along. */
static int remove_matching(const struct store *store, const char *key, struct err *err)
{
    AUTO_JSON cJSON *found = cli_find_image(store, key, err);
    if (!found)
        return -1;
    const char *id = json_string(found, "id");
    AUTO_REFERENCE struct reference name = {0};
    if (!reference_id(key) && reference_parse(key, &name, err) == 0 &&
        (name.digest || text_equal(name.name, json_string(found, "name"))))
        return remove_entry(store, found, err);
    AUTO_JSON cJSON *entries = image_list(store, err);
    const cJSON *entry;
    cJSON_ArrayForEach (entry, entries)
        if (text_equal(json_string(entry, "id"), id) && remove_entry(store, entry, err) < 0)
            return -1;
    return entries ? 0 : -1;
}

static int remove_images(struct invocation *invocation, struct err *err)
{
    AUTO_STORE(store);
    if (store_open(invocation->settings.general.store, &store, err) < 0)
        return -1;
    int status = removal_run(invocation, &store, remove_matching);
    return image_sweep(&store, err) < 0 ? -1 : status;
}

#define FLAGS(table) .flags = (table), .flags_size = sizeof(struct image_flags)

const struct command image_commands[] = {
    {.name = "image ls",
     .alias = "images",
     .operands = "[NAME]",
     .summary = "List the stored images.",
     FLAGS(ls_args),
     .max_operands = 1,
     .run = list_images},
    {.name = "image inspect",
     .operands = "IMAGE...",
     .summary = "Describe a stored image in JSON.",
     FLAGS(inspect_args),
     .min_operands = 1,
     .max_operands = OPERANDS_ANY,
     .run = inspect_images},
    {.name = "image tag",
     .alias = "tag",
     .operands = "IMAGE NAME",
     .summary = "Give a stored image another name.",
     .min_operands = 2,
     .max_operands = 2,
     .run = tag_image},
    {.name = "image rm",
     .alias = "rmi",
     .operands = "IMAGE...",
     .summary = "Remove images. Layers stay while a sandbox uses them.",
     REMOVAL,
     .run = remove_images},
    {0},
};
