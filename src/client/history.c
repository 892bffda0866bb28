#include "cowfold/client/history.h"

#include <sys/param.h>

#include "cowfold/base/text.h"
#include "cowfold/store/step_log.h"

void history_done(struct history *history)
{
    json_release(&history->steps);
    json_release(&history->connections);
}

static cJSON *find_connection(const cJSON *connections, const cJSON *like)
{
    cJSON *each;
    cJSON_ArrayForEach (each, connections)
        if (json_bool(each, "allowed") == json_bool(like, "allowed") &&
            text_equal(json_string(each, "destination"), json_string(like, "destination")))
            return each;
    return NULL;
}

/* A denial that a step was told of has no count, and adds nothing to an entry that is there. */
static void add_connections(struct history *history, const cJSON *connections)
{
    const cJSON *entry;
    cJSON_ArrayForEach (entry, connections) {
        cJSON *earlier = find_connection(history->connections, entry);
        if (earlier && !json_get(entry, "count"))
            continue;
        cJSON *latest = json_add(history->connections, NULL, json_copy(entry));
        if (!earlier)
            continue;
        cJSON_DeleteItemFromObjectCaseSensitive(latest, "count");
        json_add_integer(latest, "count",
                         json_integer(entry, "count", 0) + json_integer(earlier, "count", 0));
        cJSON_Delete(cJSON_DetachItemViaPointer(history->connections, earlier));
    }
}

static void add_description(struct history *history, const struct description *description)
{
    struct usage *usage = &history->usage;
    add_connections(history, description->connections);
    usage->memory_peak = MAX(usage->memory_peak, description->usage.memory_peak);
    usage->oom_kills = MAX(usage->oom_kills, description->usage.oom_kills);
    usage->throttled = MAX(usage->throttled, description->usage.throttled);
    usage->forks_refused = MAX(usage->forks_refused, description->usage.forks_refused);
}

static int add_step(struct history *history, const cJSON *entry, struct err *err)
{
    AUTO(job_result_done) struct job_result result = {0};
    struct job_result *worst = &history->worst;
    if (message_from_json(job_result_fields, json_get(entry, "result"), &result, err) < 0)
        return -1;
    json_add(history->steps, NULL, json_copy(json_get(entry, "step")));
    add_connections(history, result.denials);
    worst->exit_code = worst->exit_code ? worst->exit_code : result.exit_code;
    worst->resident = MAX(worst->resident, result.resident);
    worst->timed_out |= result.timed_out;
    worst->oom_killed |= result.oom_killed;
    worst->disk_exceeded |= result.disk_exceeded;
    return 0;
}

static int add_end(struct history *history, const cJSON *entry, struct err *err)
{
    AUTO(description_done) struct description last = {0};
    if (message_from_json(description_fields, json_get(entry, "end"), &last, err) < 0)
        return -1;
    add_description(history, &last);
    add_connections(history, json_get(entry, "denials"));
    return 0;
}

int history_read(struct runtime *runtime, const char *id, struct history *history, struct err *err)
{
    AUTO(description_done) struct description now = {0};
    const cJSON *entry;
    bool running = false;
    history->steps = json_array();
    history->connections = json_array();
    if (ask_to_wake(NULL, runtime, id, err) < 0 ||
        ask_describe(NULL, runtime, id, NULL, NULL, &now, err) < 0)
        return -1;
    AUTO_JSON cJSON *entries = step_log_read(&runtime->store, id, &history->whole, err);
    cJSON_ArrayForEach (entry, entries) {
        bool starts = json_bool(entry, "start");
        bool ends = json_get(entry, "end") != NULL;
        history->whole &= starts != running;
        running = !ends;
        if (!starts && (ends ? add_end : add_step)(history, entry, err) < 0)
            return -1;
    }
    history->whole &= running;
    add_description(history, &now);
    return entries ? 0 : -1;
}
