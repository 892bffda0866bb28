/* ls, ps and inspect. */
#include <stdio.h>
#include <string.h>

#include "command.h"
#include "cowfold/base/log.h"
#include "cowfold/base/text.h"
#include "cowfold/spec/reference.h"
#include "cowfold/store/main_state.h"
#include "docker_view.h"
#include "filter.h"
#include "output.h"
#include "template.h"

struct list_flags {
    bool json;
    bool quiet;
    bool all;
    bool latest;
    bool whole_ids;
    char *format;
    char *type;
    struct strv labels;
    struct strv filters;
};

#define FLAG(key, kind, field) ARG(key, kind, struct list_flags, field)

static const struct arg ls_args[] = {
    {FLAG("json", ARG_BOOL, json), .help = "Print JSON."},
    {FLAG("quiet", ARG_BOOL, quiet), .letter = 'q', .help = "Print only ids."},
    {FLAG("all", ARG_BOOL, all), .letter = 'a',
     .help = "As ps, also list those whose main process has exited. As ls, it always does."},
    {FLAG("latest", ARG_BOOL, latest), .letter = 'l', .help = "Only the newest, in any state."},
    {FLAG("label", ARG_MAP, labels), .value = "KEY=VALUE",
     .help = "Only sandboxes with this label."},
    {FLAG("filter", ARG_LIST, filters), .letter = 'f', .value = "KEY=VALUE",
     .help = "By id, name, label, status, exited, health, ancestor, network, volume or until."},
    {FLAG("format", ARG_STRING, format), .value = "TEMPLATE",
     .help = "Print Docker's fields, such as {{.Names}}."},
    {FLAG("no-trunc", ARG_BOOL, whole_ids), .help = "Print whole ids."},
    {0},
};

static const struct arg inspect_args[] = {
    {FLAG("json", ARG_BOOL, json), .help = "Print JSON."},
    {FLAG("format", ARG_STRING, format), .letter = 'f', .value = "TEMPLATE",
     .help = "Print Docker's fields of a sandbox or an image, such as {{.State.Running}}."},
    {FLAG("type", ARG_STRING, type), .choices = CHOICES("container", "image"),
     .help = "Look only for this kind, and print Docker's fields."},
    {0},
};

static const struct filter filters[] = {
    {"id", FILTER_PREFIX, "id", NULL},
    {"name", FILTER_PATTERN, "names", NULL},
    {"label", FILTER_LABEL, "labels", NULL},
    {"status", FILTER_EQUAL, "status",
     CHOICES("created", "running", "exited", "paused", "restarting", "removing", "dead")},
    {"exited", FILTER_EQUAL, "exited", NULL},
    {"health", FILTER_EQUAL, "health", CHOICES(HEALTH_STARTING, HEALTH_GOOD, HEALTH_BAD, "none")},
    {"ancestor", FILTER_EQUAL, "images", NULL},
    {"network", FILTER_EQUAL, "network", NULL},
    {"volume", FILTER_EQUAL, "volumes", NULL},
    {"until", FILTER_BEFORE, "created", NULL},
    {0},
};

/* Every usual way to write its image. */
static void add_spellings(cJSON *spellings, const char *name, const char *id)
{
    AUTO_REFERENCE struct reference parsed = {0};
    json_add_string(spellings, NULL, name);
    if (reference_is_digest(id)) {
        json_add_string(spellings, NULL, id);
        json_add_owned(spellings, NULL, string_format("%.*s", SHORT_ID, reference_id(id)));
    }
    if (reference_parse(name, &parsed, &(struct err){0}) < 0)
        return;
    const char *own = docker_view_familiar(parsed.name);
    json_add_string(spellings, NULL, parsed.name);
    json_add_string(spellings, NULL, own);
    if (text_equal(parsed.tag, "latest"))
        json_add_owned(spellings, NULL, string_copy_n(own, strlen(own) - strlen(":latest")));
}

static bool passes(const struct list_flags *flags, const cJSON *view)
{
    const cJSON *state = json_get(view, "State");
    const cJSON *config = json_get(view, "Config");
    const char *health = json_string(json_get(state, "Health"), "Status");
    const cJSON *mount;
    AUTO_JSON cJSON *facts = json_object();
    json_add_string(facts, "id", json_string(view, "Id"));
    cJSON *names = json_add(facts, "names", json_array());
    json_add_string(names, NULL, json_string(view, "Name"));
    json_add_string(names, NULL, json_string(view, "Name") + 1);
    json_add(facts, "labels", json_copy(json_get(config, "Labels")));
    json_add_string(facts, "status", json_string(state, "Status"));
    if (text_equal(json_string(state, "Status"), "exited"))
        json_add_integer(facts, "exited", json_integer(state, "ExitCode", 0));
    json_add_string(facts, "health", health ? health : "none");
    add_spellings(json_add(facts, "images", json_array()), json_string(config, "Image"),
                  json_string(view, "Image"));
    json_add_string(facts, "network", json_string(json_get(view, "HostConfig"), "NetworkMode"));
    cJSON *volumes = json_add(facts, "volumes", json_array());
    cJSON_ArrayForEach (mount, json_get(view, "Mounts")) {
        json_add_string(volumes, NULL, json_string(mount, "Source"));
        json_add_string(volumes, NULL, json_string(mount, "Destination"));
    }
    json_add_string(facts, "created", json_string(view, "Created"));
    return filter_passes(filters, &flags->filters, facts, &(struct err){0}) > 0;
}

/* Adds "main" if it has a main process that has been started, and returns it. */
static const cJSON *describe_main(cJSON *description, const cJSON *view)
{
    const cJSON *state = json_get(view, "State");
    if (!*json_string(view, "Path") || text_equal(json_string(state, "Status"), "created"))
        return NULL;
    cJSON *own = json_add(description, "main", json_object());
    json_add_bool(own, "running", json_bool(state, "Running"));
    if (!json_bool(state, "Running"))
        json_add_integer(own, "exitCode", json_integer(state, "ExitCode", 0));
    json_add_string(own, "health", json_string(json_get(state, "Health"), "Status"));
    return own;
}

static char *status_cell(const cJSON *row)
{
    const cJSON *own = json_get(row, "main");
    const char *status = json_string(row, "status");
    if (json_get(own, "exitCode"))
        return string_format("exited (%d)", (int)json_integer(own, "exitCode", 0));
    return json_string(own, "health") ? string_format("%s (%s)", status, json_string(own, "health"))
                                      : string_copy(status);
}

static void print_table(cJSON *rows, bool whole_ids)
{
    const struct column columns[] = {
        {"ID", "sandboxId", whole_ids ? COLUMN_TEXT : COLUMN_ID},
        {"NAME", "name", COLUMN_TEXT},
        {"IMAGE", "image", COLUMN_TEXT},
        {"STATUS", "shown", COLUMN_TEXT},
        {"CREATED", "createdAt", COLUMN_TEXT},
        {0},
    };
    cJSON *row;
    cJSON_ArrayForEach (row, rows)
        json_add_owned(row, "shown", status_cell(row));
    output_list(rows, columns, false);
    fflush(stdout);
    cJSON_ArrayForEach (row, rows)
        if (json_string(row, "keptUntil"))
            log_line(LOG_NOTICE, "%.12s is kept until %.10s for its changes to '%s'%s",
                     json_string(row, "sandboxId"), json_string(row, "keptUntil"),
                     json_string(row, "project"),
                     json_bool(row, "hostCrashed")
                         ? "; the host went down while it ran, so its last writes may be incomplete"
                         : "");
}

static bool lists_exited(const struct invocation *invocation)
{
    const struct list_flags *flags = invocation->flags;
    return text_equal(invocation->name, "ls") || flags->all || flags->latest ||
           strv_lookup(&flags->filters, "status") || strv_lookup(&flags->filters, "exited");
}

static int ls(struct invocation *invocation, struct err *err)
{
    const struct list_flags *flags = invocation->flags;
    AUTO_RUNTIME(runtime);
    AUTO(record_list_done) struct record_list records = {0};
    AUTO_JSON cJSON *rows = json_array();
    AUTO_JSON cJSON *dockers = json_array();
    const cJSON *each;
    if (filter_passes(filters, &flags->filters, NULL, err) < 0 ||
        cli_open_runtime(invocation, &runtime, err) < 0 ||
        cli_list_sandboxes(&runtime, &flags->labels, &records, err) < 0)
        return -1;
    AUTO_JSON cJSON *all = sandbox_describe_all(NULL, &runtime, records.items, records.count);
    for (size_t i = 0; i < records.count; i++) {
        AUTO_JSON cJSON *row = cJSON_DetachItemFromArray(all, 0);
        AUTO_JSON cJSON *view = docker_view_sandbox(&runtime.store, &records.items[i], row);
        bool exited = json_get(describe_main(row, view), "exitCode");
        if ((exited && !lists_exited(invocation)) || !passes(flags, view))
            continue;
        if (flags->latest) {
            cJSON_DeleteItemFromArray(rows, 0);
            cJSON_DeleteItemFromArray(dockers, 0);
        }
        cJSON_DeleteItemFromObjectCaseSensitive(row, "connections");
        json_add(rows, NULL, TAKE(row));
        json_add(dockers, NULL, docker_view_sandbox_row(view, flags->whole_ids));
    }
    if (flags->quiet)
        cJSON_ArrayForEach (each, rows)
            output_line("%s", json_string(each, "sandboxId"));
    else if (template_is_given(flags->format))
        return template_print(flags->format, dockers, err);
    else if (flags->json)
        output_json(rows);
    else
        print_table(rows, flags->whole_ids);
    return 0;
}

static void describe_fully(const struct record *record, cJSON *description)
{
    const struct settings *settings = &record->settings;
    json_add_string(description, "imageId", record->image.id);
    json_add_bool(description, "persistent", record->persistent);
    json_add_integer(description, "ttlMs", settings->life.ttl);
    json_add_integer(description, "idleTimeoutMs", settings->life.idle_timeout);
    json_add(description, "hardening", settings_to_json(settings, GROUP_HARDENING));
    json_add(description, "system", settings_to_json(settings, GROUP_SYSTEM));
    net_settings_describe(&settings->network,
                          json_add(description, "networkPolicy", json_object()));
    mount_settings_describe(&settings->mounts, json_add(description, "files", json_object()));
}

static cJSON *inspect_sandbox(struct runtime *runtime, const char *key, bool as_docker,
                              struct err *err)
{
    AUTO_RECORD struct record record = {0};
    AUTO_FREE char *id = record_resolve(&runtime->store, key, true, err);
    if (!id || record_read(&runtime->store, id, &record, err) < 0)
        return NULL;
    AUTO_JSON cJSON *description = sandbox_describe(NULL, runtime, &record);
    AUTO_JSON cJSON *view = docker_view_sandbox(&runtime->store, &record, description);
    if (as_docker)
        return TAKE(view);
    describe_main(description, view);
    describe_fully(&record, description);
    return TAKE(description);
}

static cJSON *inspect_one(struct runtime *runtime, const char *key, const char *type,
                          bool as_docker, struct err *err)
{
    bool image = text_equal(type, "image");
    cJSON *found = image ? NULL : inspect_sandbox(runtime, key, as_docker, err);
    if (found || !(image || (as_docker && !type && err->code == ERR_NOT_FOUND)))
        return found;
    AUTO_JSON cJSON *entry = image_find(&runtime->store, key, image ? err : &(struct err){0});
    return entry ? docker_view_image(&runtime->store, entry, err) : NULL;
}

static int inspect(struct invocation *invocation, struct err *err)
{
    const struct list_flags *flags = invocation->flags;
    const char *type = text_equal(invocation->name, "inspect") ? flags->type : "container";
    bool as_docker = type || flags->format;
    AUTO_RUNTIME(runtime);
    AUTO_JSON cJSON *rows = json_array();
    if (cli_open_runtime(invocation, &runtime, err) < 0)
        return -1;
    STRV_FOREACH (key, &invocation->operands)
        if (!json_add(rows, NULL, inspect_one(&runtime, key, type, as_docker, err)))
            return -1;
    if (flags->format)
        return template_print(flags->format, rows, err);
    output_json(as_docker || invocation->operands.count > 1 ? rows : rows->child);
    return 0;
}

const struct command list_commands[] = {
    {.name = "ls",
     .alias = "ps",
     .summary = "List sandboxes.",
     .flags = ls_args,
     .flags_size = sizeof(struct list_flags),
     .run = ls},
    {.name = "inspect",
     .operands = "SANDBOX...",
     .summary = "Print a sandbox's settings and state, and what is enforced, as JSON.",
     .flags = inspect_args,
     .flags_size = sizeof(struct list_flags),
     .min_operands = 1,
     .max_operands = OPERANDS_ANY,
     .run = inspect},
    {0},
};
