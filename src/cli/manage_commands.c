/* Removing sandboxes. */
#include "command.h"
#include "cowfold/base/log.h"
#include "cowfold/store/collect.h"
#include "output.h"

struct gc_flags {
    struct strv labels;
    int64_t older_than;
    bool idle;
};

static const struct arg gc_args[] = {
    {ARG("label", ARG_MAP, struct gc_flags, labels), .value = "KEY=VALUE",
     .help = "Only sandboxes with this label."},
    {ARG("older-than", ARG_DURATION, struct gc_flags, older_than), .value = "DURATION", .min = 1,
     .max = 1e15, .help = "Only sandboxes made at least this long ago."},
    {ARG("idle", ARG_BOOL, struct gc_flags, idle),
     .help = "Only sandboxes with no process running."},
    {0},
};

struct rm_flags {
    bool force;
    bool volumes;
};

static const struct arg rm_args[] = {
    {ARG("force", ARG_BOOL, struct rm_flags, force), .letter = 'f',
     .help = "Say nothing of a sandbox that does not exist."},
    {ARG("volumes", ARG_BOOL, struct rm_flags, volumes), .letter = 'v',
     .help = "Accepted for Docker's sake: anonymous volumes always go, and named ones stay."},
    {0},
};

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
        if (id ? sandbox_destroy_among_many(&runtime, id, err) < 0
               : !flags->force || err->code != ERR_NOT_FOUND) {
            log_fatal(err);
            status = 1;
        }
    }
    collect_owed(&runtime.store);
    return status;
}

static int gc(struct invocation *invocation, struct err *err)
{
    const struct gc_flags *filter = invocation->flags;
    AUTO_RUNTIME(runtime);
    if (cli_open_runtime(invocation, &runtime, err) < 0)
        return -1;
    /* With no filter, only what has crashed or expired goes, so nobody's work is lost. */
    if (!filter->labels.count && !filter->older_than && !filter->idle)
        return 0;
    AUTO(record_list_done) struct record_list records = {0};
    if (cli_list_sandboxes(&runtime, &filter->labels, &records, err) < 0)
        return -1;
    for (size_t i = records.count; i-- > 0;)
        if (clock_wall() - records.items[i].created < filter->older_than)
            record_list_remove(&records, i);
    AUTO_JSON cJSON *rows = sandbox_describe_all(NULL, &runtime, records.items, records.count);
    const cJSON *row;
    cJSON_ArrayForEach (row, rows) {
        if (filter->idle && json_integer(row, "idleMs", 0) < 0)
            continue;
        if (sandbox_destroy_among_many(&runtime, json_string(row, "sandboxId"), err) < 0)
            return -1;
        output_line("%s", json_string(row, "sandboxId"));
    }
    collect_owed(&runtime.store);
    return 0;
}

const struct command manage_commands[] = {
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
     .flags_size = sizeof(struct gc_flags),
     .run = gc},
    {0},
};
