/* snapshot create, restore, ls and rm. */
#include "command.h"
#include "cowfold/store/snapshot.h"
#include "output.h"
#include "removal.h"

static int create(struct invocation *invocation, struct err *err)
{
    AUTO_RUNTIME(runtime);
    AUTO_RECORD struct record record = {0};
    const struct by_name request = {(char *)snapshot_name(invocation->operands.items[1])};
    if (cli_find_sandbox(invocation, invocation->operands.items[0], &runtime, &record, err) < 0 ||
        ask_snapshot(NULL, &runtime, record.id, &request, NULL, NULL, err) < 0)
        return -1;
    output_line(SNAPSHOT_PREFIX "%s", request.name);
    return 0;
}

static int restore(struct invocation *invocation, struct err *err)
{
    AUTO_RUNTIME(runtime);
    AUTO_RECORD struct record record = {0};
    const struct by_name request = {(char *)snapshot_name(invocation->operands.items[1])};
    if (cli_find_sandbox(invocation, invocation->operands.items[0], &runtime, &record, err) < 0)
        return -1;
    return ask_restore(NULL, &runtime, record.id, &request, NULL, NULL, err);
}

static int ls(struct invocation *invocation, struct err *err)
{
    static const struct column columns[] = {
        {"NAME", "name", COLUMN_TEXT},
        {"IMAGE", "image", COLUMN_TEXT},
        {"CREATED", "createdAt", COLUMN_TEXT},
        {"PROJECT", "project", COLUMN_TEXT},
        {0},
    };
    const struct listing_flags *flags = invocation->flags;
    AUTO_STORE(store);
    AUTO(record_list_done) struct record_list snapshots = {0};
    AUTO_JSON cJSON *rows = json_array();
    if (store_open(invocation->settings.general.store, &store, err) < 0 ||
        snapshot_list(&store, &snapshots, err) < 0)
        return -1;
    for (const struct record *snapshot = snapshots.items;
         snapshot < snapshots.items + snapshots.count; snapshot++) {
        cJSON *row = json_add(rows, NULL, json_object());
        json_add_string(row, "name", snapshot->snapshot);
        json_add_string(row, "image", snapshot->image.name);
        json_add_owned(row, "createdAt", clock_iso8601(snapshot->created));
        json_add_string(row, "project", snapshot->settings.mounts.project);
        json_add_string(row, "sandboxId", snapshot->id);
        json_add_bool(row, "durable", !snapshot->unsynced);
    }
    output_list(rows, columns, flags->json);
    return 0;
}

static int remove_one(const struct store *store, const char *name, struct err *err)
{
    return snapshot_unlink(store, snapshot_name(name), err);
}

static int rm(struct invocation *invocation, struct err *err)
{
    AUTO_RUNTIME(runtime);
    if (cli_open_runtime(invocation, &runtime, err) < 0)
        return -1;
    int status = removal_run(invocation, &runtime.store, remove_one);
    return snapshot_reclaim(&runtime.store, err) < 0 ? -1 : status;
}

const struct command snapshot_commands[] = {
    {.name = "snapshot create",
     .operands = "SANDBOX NAME",
     .summary = "Save a sandbox's files. The image snapshot:NAME forks them.",
     .min_operands = 2,
     .max_operands = 2,
     .run = create},
    {.name = "snapshot restore",
     .operands = "SANDBOX NAME",
     .summary = "Kill a sandbox's processes, and put its files back as they were.",
     .min_operands = 2,
     .max_operands = 2,
     .run = restore},
    {.name = "snapshot ls",
     .summary = "List snapshots.",
     .flags = listing_args,
     .flags_size = sizeof(struct listing_flags),
     .run = ls},
    {.name = "snapshot rm",
     .operands = "NAME...",
     .summary = "Remove snapshots that no sandbox was forked from.",
     REMOVAL,
     .run = rm},
    {0},
};
