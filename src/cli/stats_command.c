/* cowfold stats. */
#include <unistd.h>

#include "command.h"
#include "cowfold/base/log.h"
#include "cowfold/base/text.h"
#include "cowfold/store/usage.h"
#include "docker_view.h"
#include "output.h"
#include "template.h"

#define SAMPLE_TIME 400

struct stats_flags {
    bool json;
    bool once;
    bool whole_ids;
    char *format;
};

#define FLAG(key, kind, field) ARG(key, kind, struct stats_flags, field)

static const struct arg stats_args[] = {
    {FLAG("json", ARG_BOOL, json), .help = "Print JSON."},
    {FLAG("format", ARG_STRING, format), .value = "TEMPLATE",
     .help = "Print Docker's fields, such as {{.CPUPerc}}."},
    {FLAG("no-stream", ARG_BOOL, once), .help = "Accepted for Docker's sake: it prints once."},
    {FLAG("no-trunc", ARG_BOOL, whole_ids), .help = "Print whole ids."},
    {0},
};

/* A row for each chosen sandbox that is running. */
static cJSON *describe_running(const struct invocation *invocation, struct runtime *runtime,
                               struct err *err)
{
    AUTO(record_list_done) struct record_list records = {0};
    AUTO_STRV struct strv chosen = {0};
    STRV_FOREACH (key, &invocation->operands) {
        char *id = record_resolve(&runtime->store, key, true, err);
        if (!id)
            return NULL;
        strv_add_owned(&chosen, id);
    }
    if (record_list_read(&runtime->store, &records, err) < 0)
        return NULL;
    for (size_t i = records.count; i-- > 0;)
        if (chosen.count && !strv_contains(&chosen, records.items[i].id))
            record_list_remove(&records, i);
    AUTO_JSON cJSON *all = sandbox_describe_all(NULL, runtime, records.items, records.count);
    cJSON *rows = json_array();
    cJSON *sandbox;
    cJSON_ArrayForEach (sandbox, all) {
        if (text_equal(json_string(sandbox, "status"), SANDBOX_NOT_RESPONDING))
            log_line(LOG_WARNING, "the sandbox %s is not responding",
                     json_string(sandbox, "sandboxId"));
        cJSON *row = json_add(rows, NULL, json_copy(json_get(sandbox, "usage")));
        if (!row)
            continue;
        json_move(row, sandbox, "sandboxId");
        json_move(row, sandbox, "name");
        if (json_bool(json_get(sandbox, "enforced"), "memory"))
            json_move(row, sandbox, "memoryLimitMb");
    }
    return rows;
}

struct sample {
    struct measurement found;
    int64_t time; /* 0 if its keeper has ended, or is too old to know the request */
};

static struct sample take_sample(struct runtime *runtime, const cJSON *row)
{
    struct sample sample = {0};
    if (ask_measure(NULL, runtime, json_string(row, "sandboxId"), NULL, NULL, &sample.found,
                    &(struct err){0}) == 0)
        sample.time = clock_now();
    return sample;
}

static void add_samples(cJSON *row, const struct sample *first, const struct sample *last)
{
    int64_t spent = last->found.cpu - first->found.cpu;
    int64_t tenths =
        spent > 0 && last->time > first->time ? 1000 * spent / (last->time - first->time) : 0;
    if (!first->time || !last->time)
        return;
    json_add_integer(row, "cpuMs", last->found.cpu);
    json_add_number(row, "cpuPercent", (double)tenths / 10);
    json_add_string(row, "memoryBy", json_get(row, "memoryBytes") ? "cgroup" : "processes");
    if (!json_get(row, "memoryBytes"))
        json_add_integer(row, "memoryBytes", last->found.memory);
}

/* The disk is measured while the processors' time passes. */
static int measure(struct runtime *runtime, cJSON *rows, struct err *err)
{
    AUTO_FREE struct sample *samples =
        memory_new(((size_t)cJSON_GetArraySize(rows) + 1) * sizeof *samples);
    AUTO_STRV struct strv paths = {0};
    bool busy = false;
    cJSON *row;
    cJSON_ArrayForEach (row, rows) {
        samples[paths.count] = take_sample(runtime, row);
        strv_add_owned(&paths, record_path(json_string(row, "sandboxId"), "state"));
        busy |= json_integer(row, "processes", 0) > 0;
    }
    int64_t deadline = clock_deadline(SAMPLE_TIME);
    AUTO_FREE int64_t *sizes = usage_measure(&runtime->store, &paths, USAGE_WRITTEN, err);
    if (!sizes)
        return -1;
    if (busy)
        task_poll(NULL, NULL, 0, deadline);
    size_t i = 0;
    cJSON_ArrayForEach (row, rows) {
        const struct sample last = busy && samples[i].time ? take_sample(runtime, row) : samples[i];
        add_samples(row, &samples[i], &last);
        json_add_integer(row, "diskBytes", sizes[i++]);
    }
    return 0;
}

static cJSON *as_docker(const cJSON *row, bool whole_ids)
{
    const char *name = json_string(row, "name");
    int64_t used = json_integer(row, "memoryBytes", 0);
    int64_t limit = json_integer(row, "memoryLimitMb", 0) * MIB;
    limit = limit ? limit : (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    AUTO_FREE char *id =
        string_format("%.*s", whole_ids ? -1 : SHORT_ID, json_string(row, "sandboxId"));
    const cJSON *cpu = json_get(row, "cpuPercent");
    cJSON *view = json_object();
    json_add_string(view, "ID", id);
    json_add_string(view, "Container", name ? name : id);
    json_add_string(view, "Name", name ? name : id);
    json_add_owned(view, "CPUPerc",
                   cpu ? string_format("%.2f%%", cpu->valuedouble) : string_copy("--"));
    json_add_owned(view, "MemUsage",
                   string_format("%.2fMiB / %.0fMiB", (double)used / MIB, (double)limit / MIB));
    json_add_owned(view, "MemPerc", string_format("%.2f%%", 100 * (double)used / (double)limit));
    json_add_integer(view, "PIDs", json_integer(row, "processes", 0));
    json_add_owned(view, "Disk", docker_view_size(json_integer(row, "diskBytes", 0)));
    return view;
}

static int stats(struct invocation *invocation, struct err *err)
{
    const struct stats_flags *flags = invocation->flags;
    const struct column columns[] = {
        {"ID", "sandboxId", flags->whole_ids ? COLUMN_TEXT : COLUMN_ID},
        {"NAME", "name", COLUMN_TEXT},
        {"PROCESSES", "processes", COLUMN_TEXT},
        {"MEMORY", "memoryBytes", COLUMN_SIZE},
        {"PEAK", "peakMemoryBytes", COLUMN_SIZE},
        {"OOM KILLS", "oomKills", COLUMN_TEXT},
        {"THROTTLED", "throttledPeriods", COLUMN_TEXT},
        {"CPU %", "cpuPercent", COLUMN_TEXT},
        {"DISK", "diskBytes", COLUMN_SIZE},
        {0},
    };
    AUTO_RUNTIME(runtime);
    AUTO_JSON cJSON *rows = cli_open_runtime(invocation, &runtime, err) < 0
                                ? NULL
                                : describe_running(invocation, &runtime, err);
    if (!rows || measure(&runtime, rows, err) < 0)
        return -1;
    if (!template_is_given(flags->format)) {
        output_list(rows, columns, flags->json);
        return 0;
    }
    AUTO_JSON cJSON *views = json_array();
    const cJSON *row;
    cJSON_ArrayForEach (row, rows)
        json_add(views, NULL, as_docker(row, flags->whole_ids));
    return template_print(flags->format, views, err);
}

const struct command stats_commands[] = {
    {.name = "stats",
     .operands = "[SANDBOX...]",
     .summary = "Show the processors, memory and disk that running sandboxes use.",
     .max_operands = OPERANDS_ANY,
     .flags = stats_args,
     .flags_size = sizeof(struct stats_flags),
     .run = stats},
    {0},
};
