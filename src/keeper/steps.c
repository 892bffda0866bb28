#include "steps.h"

#include <string.h>

#include "cowfold/base/log.h"
#include "cowfold/store/step_log.h"

#define COMMAND_MOST 4096

static bool has_log(const struct keeper *keeper)
{
    return !record_has_lifeline(keeper->record);
}

static void add(const struct keeper *keeper, const cJSON *entry, bool first)
{
    struct err err;
    if (step_log_add(keeper->store, keeper->record->id, entry, first, &err) < 0)
        log_err(&err);
}

void steps_note_start(const struct keeper *keeper, bool first)
{
    if (!has_log(keeper))
        return;
    AUTO_JSON cJSON *entry = json_object();
    json_add_bool(entry, "start", true);
    add(keeper, entry, first);
}

static void add_command(cJSON *step, const struct strv *argv)
{
    cJSON *words = json_add(step, "command", json_array());
    size_t size = 0;
    STRV_FOREACH (word, argv) {
        json_add_owned(words, NULL, string_copy_n(word, strnlen(word, COMMAND_MOST - size)));
        size += strlen(word) + 1;
        if (size > COMMAND_MOST) {
            json_add_bool(step, "commandTruncated", true);
            return;
        }
    }
}

void steps_note_job(const struct keeper *keeper, const struct job *job,
                    const struct job_result *result, int64_t started)
{
    if (!has_log(keeper) || job->file_helper)
        return;
    int64_t finished = clock_wall();
    AUTO_JSON cJSON *entry = json_object();
    cJSON *step = json_add(entry, "step", json_object());
    add_command(step, &job->argv);
    json_add_integer(step, "exitCode", result->exit_code);
    json_add_bool(step, "timedOut", result->timed_out);
    json_add_owned(step, "startedAt", clock_iso8601(started));
    json_add_owned(step, "finishedAt", clock_iso8601(finished));
    json_add_integer(step, "durationMs", finished > started ? finished - started : 0);
    json_add(entry, "result", message_to_json(job_result_fields, result));
    add(keeper, entry, false);
}

void steps_note_end(const struct keeper *keeper)
{
    AUTO(description_done) struct description last = {0};
    if (!has_log(keeper))
        return;
    AUTO_JSON cJSON *entry = json_object();
    json_add(entry, "denials",
             network_denials(NULL, keeper->network, keeper->processes, (struct network_mark){0}));
    network_describe(keeper->network, &last);
    struct cgroup_usage used;
    cgroup_read_usage(keeper->cgroup, &used);
    last.usage = (struct usage){.memory_peak = used.memory_peak,
                                .oom_kills = cgroup_oom_kills(keeper->cgroup),
                                .throttled = used.throttled,
                                .forks_refused = used.forks_refused};
    json_add(entry, "end", message_to_json(description_fields, &last));
    add(keeper, entry, false);
}
