/* network create, ls, inspect and rm. */
#include "command.h"
#include "cowfold/base/log.h"
#include "cowfold/store/private_network.h"
#include "output.h"

struct create_flags {
    bool internal;
    char *driver;
};

static const struct arg create_args[] = {
    {ARG("internal", ARG_BOOL, struct create_flags, internal),
     .help = "Let its members reach nothing but each other."},
    {ARG("driver", ARG_STRING, struct create_flags, driver), .letter = 'd',
     .choices = CHOICES("bridge"), .help = "As in Docker. There is no other kind."},
    {0},
};

struct rm_flags {
    bool force;
};

static const struct arg rm_args[] = {
    {ARG("force", ARG_BOOL, struct rm_flags, force), .letter = 'f',
     .help = "Do not fail for a network that does not exist."},
    {0},
};

static int create(struct invocation *invocation, struct err *err)
{
    const struct create_flags *flags = invocation->flags;
    const char *name = invocation->operands.items[0];
    AUTO_STORE(store);
    if (store_open(invocation->settings.general.store, &store, err) < 0 ||
        private_network_create(&store, name, flags->internal, err) < 0)
        return -1;
    output_line("%s", name);
    return 0;
}

static int describe(const struct store *store, const char *name, cJSON *rows, struct err *err)
{
    struct private_network network = {0};
    AUTO(roster_done) struct roster members = {0};
    if (private_network_read(store, name, &network, err) < 0 ||
        private_network_members(store, name, &members, err) < 0)
        return -1;
    cJSON *row = json_add(rows, NULL, json_object());
    json_add_string(row, "name", name);
    json_add_bool(row, "internal", network.internal);
    json_add_owned(row, "createdAt", clock_iso8601(network.created));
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

static int ls(struct invocation *invocation, struct err *err)
{
    static const struct column columns[] = {
        {"NAME", "name", COLUMN_TEXT},
        {"INTERNAL", "internal", COLUMN_TEXT},
        {"RUNNING", "running", COLUMN_TEXT},
        {"CREATED", "createdAt", COLUMN_TEXT},
        {0},
    };
    const struct listing_flags *flags = invocation->flags;
    AUTO_STORE(store);
    AUTO_STRV struct strv names = {0};
    AUTO_JSON cJSON *rows = json_array();
    if (store_open(invocation->settings.general.store, &store, err) < 0 ||
        private_network_list(&store, &names, err) < 0)
        return -1;
    STRV_FOREACH (name, &names)
        if (describe(&store, name, rows, err) < 0 && err->code != ERR_NOT_FOUND)
            log_line(LOG_WARNING, "%s. %s", err->cause, err->hint);
    output_list(rows, columns, flags->json);
    return 0;
}

static int inspect(struct invocation *invocation, struct err *err)
{
    AUTO_STORE(store);
    AUTO_JSON cJSON *rows = json_array();
    if (store_open(invocation->settings.general.store, &store, err) < 0 ||
        describe(&store, invocation->operands.items[0], rows, err) < 0)
        return -1;
    output_json(rows->child);
    return 0;
}

static int rm(struct invocation *invocation, struct err *err)
{
    const struct rm_flags *flags = invocation->flags;
    AUTO_STORE(store);
    int status = 0;
    if (store_open(invocation->settings.general.store, &store, err) < 0)
        return -1;
    STRV_FOREACH (name, &invocation->operands)
        if (private_network_remove(&store, name, err) < 0 &&
            !(flags->force && err->code == ERR_NOT_FOUND)) {
            log_fatal(err);
            status = 1;
        }
    return status;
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
     .flags = listing_args,
     .flags_size = sizeof(struct listing_flags),
     .run = ls},
    {.name = "network inspect",
     .operands = "NAME",
     .summary = "Print a network's running members, with their names and addresses, as JSON.",
     .min_operands = 1,
     .max_operands = 1,
     .run = inspect},
    {.name = "network rm",
     .alias = "network remove",
     .operands = "NAME...",
     .summary = "Remove networks that have no running member.",
     .flags = rm_args,
     .flags_size = sizeof(struct rm_flags),
     .min_operands = 1,
     .max_operands = OPERANDS_ANY,
     .run = rm},
    {0},
};
