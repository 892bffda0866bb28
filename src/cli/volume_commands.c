/* volume create, ls, inspect, rm and prune. */
#include "command.h"
#include "cowfold/base/log.h"
#include "cowfold/base/text.h"
#include "cowfold/base/uuid.h"
#include "cowfold/store/volume.h"
#include "filter.h"
#include "output.h"
#include "removal.h"
#include "template.h"

struct volume_flags {
    char *name;
    char *driver;
    char *format;
    struct strv labels;
    struct strv filters;
    bool all;
    bool force;
    bool quiet;
    bool json;
};

#define FLAG(key, kind, field) ARG(key, kind, struct volume_flags, field)
#define FILTER_FLAG                                                                                \
    FLAG("filter", ARG_LIST, filters), .value = "KEY=VALUE",                                       \
                                       .help = "By name, label, dangling or until."
#define FORMAT_FLAG                                                                                \
    FLAG("format", ARG_STRING, format), .value = "TEMPLATE",                                       \
                                        .help = "Print Docker's fields, such as {{.Name}}."

static const struct filter filters[] = {
    {"name", FILTER_PATTERN, "name", NULL},
    {"label", FILTER_LABEL, "labels", NULL},
    {"dangling", FILTER_NONE, "sandboxes", NULL},
    {"until", FILTER_BEFORE, "createdAt", NULL},
    {0},
};

static const struct arg create_args[] = {
    {FLAG("name", ARG_STRING, name), .value = "NAME", .help = "Another way to give the name."},
    {FLAG("label", ARG_LIST, labels), .value = "KEY=VALUE", .help = "Attach a label."},
    {FLAG("driver", ARG_STRING, driver), .letter = 'd', .choices = CHOICES("local"),
     .help = "Accepted for Docker's sake."},
    {0},
};

static const struct arg ls_args[] = {
    {FILTER_FLAG, .letter = 'f'},
    {FLAG("quiet", ARG_BOOL, quiet), .letter = 'q', .help = "Print only the names."},
    {FLAG("json", ARG_BOOL, json), .help = "Print JSON."},
    {FORMAT_FLAG},
    {0},
};

static const struct arg inspect_args[] = {{FORMAT_FLAG, .letter = 'f'}, {0}};

static const struct arg prune_args[] = {
    {FLAG("all", ARG_BOOL, all), .letter = 'a',
     .help = "Remove named volumes, which as in Docker are otherwise kept."},
    {FILTER_FLAG},
    {FLAG("force", ARG_BOOL, force), .letter = 'f', .help = "Accepted for Docker's sake."},
    {0},
};

static int create(struct invocation *invocation, struct err *err)
{
    const struct volume_flags *flags = invocation->flags;
    AUTO_STORE(store);
    char random[UUID_SIZE];
    uuid_generate(random);
    if (flags->name && invocation->operands.count)
        return err_set(err, ERR_ARGUMENT, "Leave out --name.", "the name is given twice");
    const char *name = invocation->operands.count ? invocation->operands.items[0]
                       : flags->name              ? flags->name
                                                  : random;
    if (store_open(invocation->settings.general.store, &store, err) < 0 ||
        volume_create(&store, name, &flags->labels, err) < 0)
        return -1;
    output_line("%s", name);
    return 0;
}

/* Those that pass the filters. */
static cJSON *choose(const struct invocation *invocation, struct runtime *runtime, struct err *err)
{
    const struct volume_flags *flags = invocation->flags;
    AUTO_JSON cJSON *all =
        cli_open_runtime(invocation, runtime, err) < 0 ? NULL : volume_list(&runtime->store, err);
    return all && filter_rows(filters, &flags->filters, all, err) == 0 ? TAKE(all) : NULL;
}

static int print_formatted(const char *format, const cJSON *volumes, struct err *err)
{
    AUTO_JSON cJSON *views = json_array();
    const cJSON *volume;
    cJSON_ArrayForEach (volume, volumes) {
        cJSON *view = json_add(views, NULL, json_object());
        json_add_string(view, "Name", json_string(volume, "name"));
        json_add_string(view, "Driver", "local");
        json_add_string(view, "Scope", "local");
        json_add_string(view, "Mountpoint", json_string(volume, "path"));
        json_add_string(view, "CreatedAt", json_string(volume, "createdAt"));
        json_add(view, "Labels", json_copy(json_get(volume, "labels")));
        json_add(view, TEMPLATE_LABELS, json_copy(json_get(volume, "labels")));
    }
    return template_print(format, views, err);
}

static int ls(struct invocation *invocation, struct err *err)
{
    static const struct column columns[] = {
        {"NAME", "name", COLUMN_TEXT},
        {"CREATED", "createdAt", COLUMN_TEXT},
        {0},
    };
    const struct volume_flags *flags = invocation->flags;
    AUTO_RUNTIME(runtime);
    AUTO_JSON cJSON *volumes = choose(invocation, &runtime, err);
    const cJSON *volume;
    if (!volumes)
        return -1;
    if (!flags->quiet && template_is_given(flags->format))
        return print_formatted(flags->format, volumes, err);
    if (!flags->quiet)
        output_list(volumes, columns, flags->json);
    else
        cJSON_ArrayForEach (volume, volumes)
            output_line("%s", json_string(volume, "name"));
    return 0;
}

static int inspect(struct invocation *invocation, struct err *err)
{
    const struct volume_flags *flags = invocation->flags;
    AUTO_RUNTIME(runtime);
    AUTO_JSON cJSON *volumes = choose(invocation, &runtime, err);
    AUTO_JSON cJSON *rows = json_array();
    if (!volumes)
        return -1;
    STRV_FOREACH (name, &invocation->operands) {
        const cJSON *volume = volume_find(volumes, name, err);
        if (!volume)
            return -1;
        json_add(rows, NULL, json_copy(volume));
    }
    if (flags->format)
        return print_formatted(flags->format, rows, err);
    output_json(rows);
    return 0;
}

static int remove_one(const struct store *store, const char *name, struct err *err)
{
    if (volume_remove(store, name, err) < 0)
        return -1;
    output_line("%s", name);
    return 0;
}

static int rm(struct invocation *invocation, struct err *err)
{
    AUTO_RUNTIME(runtime);
    if (cli_open_runtime(invocation, &runtime, err) < 0)
        return -1;
    return removal_run(invocation, &runtime.store, remove_one);
}

static int prune(struct invocation *invocation, struct err *err)
{
    const struct volume_flags *flags = invocation->flags;
    AUTO_RUNTIME(runtime);
    AUTO_JSON cJSON *volumes = choose(invocation, &runtime, err);
    const cJSON *volume;
    if (!volumes)
        return -1;
    if (!flags->all) {
        log_line(LOG_NOTICE, "anonymous volumes go with their sandboxes; --all removes named ones");
        return 0;
    }
    cJSON_ArrayForEach (volume, volumes)
        if (remove_one(&runtime.store, json_string(volume, "name"), err) < 0 &&
            err->code != ERR_EXISTS && err->code != ERR_NOT_FOUND)
            return -1;
    return 0;
}

#define FLAGS(table) .flags = (table), .flags_size = sizeof(struct volume_flags)

const struct command volume_commands[] = {
    {.name = "volume create",
     .alias = "cache create",
     .operands = "[NAME]",
     .summary = "Make a named volume, as the first -v NAME:DEST would, and print its name.",
     FLAGS(create_args),
     .max_operands = 1,
     .run = create},
    {.name = "volume ls",
     .alias = "cache ls",
     .summary = "List named volumes, which are the same as caches.",
     FLAGS(ls_args),
     .run = ls},
    {.name = "volume inspect",
     .alias = "cache inspect",
     .operands = "NAME...",
     .summary = "Print the path, labels and users of volumes, as JSON.",
     FLAGS(inspect_args),
     .min_operands = 1,
     .max_operands = OPERANDS_ANY,
     .run = inspect},
    {.name = "volume rm",
     .alias = "cache rm",
     .operands = "NAME...",
     .summary = "Delete volumes that no sandbox has, whichever ids own their files.",
     REMOVAL,
     .run = rm},
    {.name = "volume prune",
     .alias = "cache prune",
     .summary = "With --all, delete every volume that no sandbox has.",
     FLAGS(prune_args),
     .run = prune},
    {0},
};
