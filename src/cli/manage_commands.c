/* Looking at sandboxes, stopping them and removing them. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "command.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/log.h"
#include "cowfold/base/text.h"
#include "output.h"

struct filter_flags {
    bool json;
    bool quiet;
    struct strv labels;
    int64_t older_than;
    bool idle;
};

#define LABEL_FILTER                                                                               \
    {                                                                                              \
        ARG("label", ARG_MAP, struct filter_flags, labels),                                        \
            .value = "KEY=VALUE", .help = "Only sandboxes with this label."                        \
    }

static const struct arg ls_args[] = {
    {ARG("json", ARG_BOOL, struct filter_flags, json), .help = "Print JSON."},
    {ARG("quiet", ARG_BOOL, struct filter_flags, quiet), .letter = 'q', .help = "Print only ids."},
    LABEL_FILTER,
    {0},
};

static const struct arg gc_args[] = {
    LABEL_FILTER,
    {ARG("older-than", ARG_DURATION, struct filter_flags, older_than), .value = "DURATION",
     .min = 1, .max = 1e15, .help = "Only sandboxes made at least this long ago."},
    {ARG("idle", ARG_BOOL, struct filter_flags, idle),
     .help = "Only sandboxes with no process running."},
    {0},
};

struct rm_flags {
    bool force;
};

static const struct arg rm_args[] = {
    {ARG("force", ARG_BOOL, struct rm_flags, force), .letter = 'f',
     .help = "Say nothing of a sandbox that does not exist."},
    {0},
};

static bool passes(const struct filter_flags *filter, const struct record *record)
{
    return record_has_labels(record, &filter->labels) &&
           clock_wall() - record->created >= filter->older_than;
}

/* Oldest first. With `ids`, only those sandboxes. */
static cJSON *describe_all(struct runtime *runtime, const struct filter_flags *filter,
                           const struct strv *ids, struct err *err)
{
    AUTO(record_list_done) struct record_list records = {0};
    if (record_list_read(&runtime->store, &records, err) < 0)
        return NULL;
    for (size_t i = records.count; i-- > 0;)
        if (!passes(filter, &records.items[i]) ||
            (ids && ids->count && !strv_contains(ids, records.items[i].id)))
            record_list_remove(&records, i);
    return sandbox_describe_all(NULL, runtime, records.items, records.count);
}

static int ls(struct invocation *invocation, struct err *err)
{
    static const struct column columns[] = {
        {"ID", "sandboxId", COLUMN_ID},        {"NAME", "name", COLUMN_TEXT},
        {"IMAGE", "image", COLUMN_TEXT},       {"STATUS", "status", COLUMN_TEXT},
        {"CREATED", "createdAt", COLUMN_TEXT}, {0},
    };
    const struct filter_flags *flags = invocation->flags;
    AUTO_RUNTIME(runtime);
    if (cli_open_runtime(invocation, &runtime, err) < 0)
        return -1;
    AUTO_JSON cJSON *rows = describe_all(&runtime, flags, NULL, err);
    cJSON *row;
    if (!rows)
        return -1;
    cJSON_ArrayForEach (row, rows) {
        cJSON_DeleteItemFromObjectCaseSensitive(row, "connections");
        if (flags->quiet)
            output_line("%s", json_string(row, "sandboxId"));
    }
    if (!flags->quiet)
        output_list(rows, columns, flags->json);
    fflush(stdout);
    cJSON_ArrayForEach (row, rows)
        if (!flags->quiet && !flags->json && json_string(row, "keptUntil"))
            log_line(LOG_NOTICE, "%.12s is kept until %.10s for its changes to '%s'%s",
                     json_string(row, "sandboxId"), json_string(row, "keptUntil"),
                     json_string(row, "project"),
                     json_bool(row, "hostCrashed")
                         ? "; the host went down while it ran, so its last writes may be incomplete"
                         : "");
    return 0;
}

static int stats(struct invocation *invocation, struct err *err)
{
    static const struct column columns[] = {
        {"ID", "sandboxId", COLUMN_ID},
        {"NAME", "name", COLUMN_TEXT},
        {"PROCESSES", "processes", COLUMN_TEXT},
        {"MEMORY", "memoryBytes", COLUMN_SIZE},
        {"PEAK", "peakMemoryBytes", COLUMN_SIZE},
        {"OOM KILLS", "oomKills", COLUMN_TEXT},
        {"THROTTLED", "throttledPeriods", COLUMN_TEXT},
        {0},
    };
    const struct listing_flags *flags = invocation->flags;
    AUTO_RUNTIME(runtime);

    AUTO_JSON cJSON *rows = json_array();
    cJSON *sandbox;
    AUTO_STRV struct strv chosen = {0};
    if (cli_open_runtime(invocation, &runtime, err) < 0)
        return -1;
    STRV_FOREACH (key, &invocation->operands) {
        char *id = record_resolve(&runtime.store, key, true, err);
        if (!id)
            return -1;
        strv_add_owned(&chosen, id);
    }
    AUTO_JSON cJSON *all = describe_all(&runtime, &(struct filter_flags){0}, &chosen, err);
    if (!all)
        return -1;
    cJSON_ArrayForEach (sandbox, all) {
        if (text_equal(json_string(sandbox, "status"), SANDBOX_NOT_RESPONDING))
            log_line(LOG_WARNING, "the sandbox %s is not responding",
                     json_string(sandbox, "sandboxId"));
        cJSON *row = json_add(rows, NULL, json_copy(json_get(sandbox, "usage")));
        if (row) {
            json_move(row, sandbox, "sandboxId");
            json_move(row, sandbox, "name");
        }
    }
    output_list(rows, columns, flags->json);
    return 0;
}

static int inspect(struct invocation *invocation, struct err *err)
{
    AUTO_RUNTIME(runtime);
    AUTO_RECORD struct record record = {0};
    if (cli_find_sandbox(invocation, invocation->operands.items[0], &runtime, &record, err) < 0)
        return -1;
    AUTO_JSON cJSON *description = sandbox_describe(NULL, &runtime, &record);
    json_add_string(description, "imageId", record.image.id);
    json_add_bool(description, "persistent", record.persistent);
    json_add_integer(description, "ttlMs", record.settings.life.ttl);
    json_add_integer(description, "idleTimeoutMs", record.settings.life.idle_timeout);
    json_add(description, "hardening", settings_to_json(&record.settings, GROUP_HARDENING));
    json_add(description, "system", settings_to_json(&record.settings, GROUP_SYSTEM));
    net_settings_describe(&record.settings.network,
                          json_add(description, "networkPolicy", json_object()));
    mount_settings_describe(&record.settings.mounts, json_add(description, "files", json_object()));
    output_json(description);
    return 0;
}

/* Goes on after a failure, so that one bad name does not spare the rest. */
static int rm(struct invocation *invocation, struct err *err)
{
    const struct rm_flags *flags = invocation->flags;
    AUTO_RUNTIME(runtime);
    int status = 0;
    if (cli_open_runtime(invocation, &runtime, err) < 0)
        return -1;
    STRV_FOREACH (key, &invocation->operands) {
        AUTO_FREE char *id = record_resolve(&runtime.store, key, true, err);
        if (id ? sandbox_destroy(NULL, &runtime, id, err) < 0
               : !flags->force || err->code != ERR_NOT_FOUND) {
            log_fatal(err);
            status = 1;
        }
    }
    return status;
}

static int gc(struct invocation *invocation, struct err *err)
{
    const struct filter_flags *filter = invocation->flags;
    AUTO_RUNTIME(runtime);
    if (cli_open_runtime(invocation, &runtime, err) < 0)
        return -1;
    /* With no filter, only what has crashed or expired goes, so nobody's work is lost. */
    if (!filter->labels.count && !filter->older_than && !filter->idle)
        return 0;
    AUTO_JSON cJSON *rows = describe_all(&runtime, filter, NULL, err);
    const cJSON *row;
    cJSON_ArrayForEach (row, rows) {
        if (filter->idle && json_integer(row, "idleMs", 0) < 0)
            continue;
        if (sandbox_destroy(NULL, &runtime, json_string(row, "sandboxId"), err) < 0)
            return -1;
        output_line("%s", json_string(row, "sandboxId"));
    }
    return rows ? 0 : -1;
}

const struct command manage_commands[] = {
    {.name = "ls",
     .alias = "ps",
     .summary = "List sandboxes.",
     .flags = ls_args,
     .flags_size = sizeof(struct filter_flags),
     .run = ls},
    {.name = "inspect",
     .operands = "SANDBOX",
     .summary = "Print a sandbox's settings and state, and what is enforced, as JSON.",
     .flags = listing_args,
     .flags_size = sizeof(struct listing_flags),
     .min_operands = 1,
     .max_operands = 1,
     .run = inspect},
    {.name = "stats",
     .operands = "[SANDBOX...]",
     .summary = "Show what running sandboxes use.",
     .max_operands = OPERANDS_ANY,
     .flags = listing_args,
     .flags_size = sizeof(struct listing_flags),
     .run = stats},
    {.name = "rm",
     .operands = "SANDBOX...",
     .summary = "Kill a sandbox's processes and delete its files.",
     .flags = rm_args,
     .flags_size = sizeof(struct rm_flags),
     .min_operands = 1,
     .max_operands = OPERANDS_ANY,
     .run = rm},
    {.name = "gc",
     .summary = "Clear up after crashes, and remove the sandboxes that match every filter given.",
     .flags = gc_args,
     .flags_size = sizeof(struct filter_flags),
     .run = gc},
    {0},
};
