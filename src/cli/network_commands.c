/* network create, ls, inspect and rm. */
#include "command.h"
#include "cowfold/base/log.h"
#include "cowfold/base/text.h"
#include "cowfold/spec/gateway_address.h"
#include "cowfold/store/private_network.h"
#include "cowfold/store/record.h"
#include "filter.h"
#include "output.h"
#include "removal.h"
#include "template.h"

struct create_flags {
    bool internal;
    char *driver;
    struct strv labels;
};

static const struct arg create_args[] = {
    {ARG("internal", ARG_BOOL, struct create_flags, internal),
     .help = "Let its members reach nothing but each other."},
    {ARG("driver", ARG_STRING, struct create_flags, driver), .letter = 'd',
     .choices = CHOICES("bridge"), .help = "As in Docker. There is no other kind."},
    {ARG("label", ARG_LIST, struct create_flags, labels), .value = "KEY=VALUE",
     .help = "Attach a label."},
    {0},
};

struct show_flags {
    struct strv filters;
    char *format;
    bool quiet;
    bool json;
};

#define FLAG(key, kind, field) ARG(key, kind, struct show_flags, field)
#define FORMAT_FLAG                                                                                \
    FLAG("format", ARG_STRING, format), .value = "TEMPLATE",                                       \
                                        .help = "Print Docker's fields, such as {{.Name}}."

static const struct arg ls_args[] = {
    {FLAG("filter", ARG_LIST, filters), .letter = 'f', .value = "KEY=VALUE",
     .help = "By name, label or until."},
    {FLAG("quiet", ARG_BOOL, quiet), .letter = 'q', .help = "Print only the names."},
    {FLAG("json", ARG_BOOL, json), .help = "Print JSON."},
    {FORMAT_FLAG},
    {0},
};

static const struct arg inspect_args[] = {{FORMAT_FLAG, .letter = 'f'}, {0}};

static const struct filter filters[] = {
    {"name", FILTER_PATTERN, "name", NULL},
    {"label", FILTER_LABEL, "labels", NULL},
    {"until", FILTER_BEFORE, "createdAt", NULL},
    {0},
};

static int create(struct invocation *invocation, struct err *err)
{
    const struct create_flags *flags = invocation->flags;
    const char *name = invocation->operands.items[0];
    AUTO_STORE(store);
    if (store_open(invocation->settings.general.store, &store, err) < 0 ||
        private_network_create(&store, name, flags->internal, &flags->labels, err) < 0)
        return -1;
    output_line("%s", name);
    return 0;
}

static int describe(const struct store *store, const char *name, cJSON *rows, struct err *err)
{
    AUTO(roster_done) struct roster members = {0};
    AUTO_JSON cJSON *network = private_network_describe(store, name, err);
    if (!network || private_network_members(store, name, &members, err) < 0)
        return -1;
    cJSON *row = json_add(rows, NULL, TAKE(network));
    json_add_integer(row, "running", (int64_t)members.count);
    cJSON *list = json_add(row, "members", json_array());
    for (size_t i = 0; i < members.count; i++) {
        const struct roster_seat *seat = &members.items[i];
        const struct address address = roster_address(seat->number);
        AUTO_STRV struct strv names = {0};
        strv_split(&names, seat->names, " ");
        cJSON *member = json_add(list, NULL, json_object());
        json_add_string(member, "sandboxId", seat->id);
        json_add_string(member, "address", address_format(&address, (char[ADDRESS_TEXT_SIZE]){0}));
        json_add_strings(member, "names", &names);
    }
    return 0;
}

static cJSON *members_as_docker(const struct store *store, const cJSON *row)
{
    cJSON *views = json_object();
    const cJSON *member;
    cJSON_ArrayForEach (member, json_get(row, "members")) {
        const char *id = json_string(member, "sandboxId");
        AUTO_RECORD struct record record = {0};
        if (record_read(store, id, &record, &(struct err){0}) < 0)
            continue;
        const char *name = record.settings.life.name;
        cJSON *view = json_add(views, id, json_object());
        json_add_string(view, "Name", name ? name : id);
        json_add_owned(view, "IPv4Address",
                       string_format("%s/%d", json_string(member, "address"), MEMBER_RANGE_BITS));
    }
    return views;
}

static int print_formatted(const struct store *store, const char *format, const cJSON *rows,
                           struct err *err)
{
    AUTO_JSON cJSON *views = json_array();
    const cJSON *row;
    cJSON_ArrayForEach (row, rows) {
        cJSON *view = json_add(views, NULL, json_object());
        json_add_string(view, "ID", json_string(row, "name"));
        json_add_string(view, "Id", json_string(row, "name"));
        json_add_string(view, "Name", json_string(row, "name"));
        json_add_string(view, "Driver", "bridge");
        json_add_string(view, "Scope", "local");
        json_add_bool(view, "Internal", json_bool(row, "internal"));
        json_add_string(view, "CreatedAt", json_string(row, "createdAt"));
        json_add(view, "Containers", members_as_docker(store, row));
        json_add(view, "Labels", json_copy(json_get(row, "labels")));
        json_add(view, TEMPLATE_LABELS, json_copy(json_get(row, "labels")));
    }
    return template_print(format, views, err);
}

static int ls(struct invocation *invocation, struct err *err)
{
    static const struct column columns[] = {
        {"NAME", "name", COLUMN_TEXT},
        {"INTERNAL", "internal", COLUMN_TEXT},
        {"RUNNING", "running", COLUMN_TEXT},
        {"CREATED", "createdAt", COLUMN_TEXT},
        {0},
    };
    const struct show_flags *flags = invocation->flags;
    const cJSON *row;
    AUTO_STORE(store);
    AUTO_STRV struct strv names = {0};
    AUTO_JSON cJSON *rows = json_array();
    if (store_open(invocation->settings.general.store, &store, err) < 0 ||
        private_network_list(&store, &names, err) < 0)
        return -1;
    STRV_FOREACH (name, &names)
        if (describe(&store, name, rows, err) < 0 && err->code != ERR_NOT_FOUND)
            log_line(LOG_WARNING, "%s. %s", err->cause, err->hint);
    if (filter_rows(filters, &flags->filters, rows, err) < 0)
        return -1;
    if (!flags->quiet && template_is_given(flags->format))
        return print_formatted(&store, flags->format, rows, err);
    if (!flags->quiet)
        output_list(rows, columns, flags->json);
    else
        cJSON_ArrayForEach (row, rows)
            output_line("%s", json_string(row, "name"));
    return 0;
}

static int inspect(struct invocation *invocation, struct err *err)
{
    const struct show_flags *flags = invocation->flags;
    AUTO_STORE(store);
    AUTO_JSON cJSON *rows = json_array();
    if (store_open(invocation->settings.general.store, &store, err) < 0 ||
        describe(&store, invocation->operands.items[0], rows, err) < 0)
        return -1;
    if (template_is_given(flags->format))
        return print_formatted(&store, flags->format, rows, err);
    output_json(rows->child);
    return 0;
}

static int rm(struct invocation *invocation, struct err *err)
{
    AUTO_STORE(store);
    if (store_open(invocation->settings.general.store, &store, err) < 0)
        return -1;
    return removal_run(invocation, &store, private_network_remove);
}

const struct command network_commands[] = {
    {.name = "network create",
     .operands = "NAME",
     .summary = "Make a private network, which sandboxes join with --network NAME.",
     .flags = create_args,
     .flags_size = sizeof(struct create_flags),
     .min_operands = 1,
     .max_operands = 1,
     .run = create},
    {.name = "network ls",
     .alias = "network list",
     .summary = "List private networks.",
     .flags = ls_args,
     .flags_size = sizeof(struct show_flags),
     .run = ls},
    {.name = "network inspect",
     .operands = "NAME",
     .summary = "Print a network's running members, with their names and addresses, as JSON.",
     .flags = inspect_args,
     .flags_size = sizeof(struct show_flags),
     .min_operands = 1,
     .max_operands = 1,
     .run = inspect},
    {.name = "network rm",
     .alias = "network remove",
     .operands = "NAME...",
     .summary = "Remove networks that have no running member.",
     REMOVAL,
     .run = rm},
    {0},
};
