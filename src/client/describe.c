/* What the listings show of a sandbox. */
#include <errno.h>
#include <string.h>

#include "cowfold/base/text.h"
#include "cowfold/client/sandbox.h"
#include "cowfold/store/kept.h"
#include "cowfold/store/snapshot.h"
#include "keeper_process.h"

#define ASKED_TOGETHER 256 /* each takes a descriptor */

static void describe_settings(const struct record *record, cJSON *description)
{
    const struct settings *settings = &record->settings;
    json_add_integer(description, "memoryLimitMb", settings->limits.memory / MIB);
    json_add_number(description, "cpuLimit", settings->limits.cpus);
    json_add_integer(description, "pidsLimit", settings->limits.pids);
    json_add_integer(description, "diskLimitMb", settings->limits.disk / MIB);
    cJSON *enforced = json_add(description, "enforced", json_object());
    json_add_bool(enforced, "memory", record->enforced.memory);
    json_add_bool(enforced, "cpu", record->enforced.cpu);
    json_add_bool(enforced, "pids", record->enforced.pids);
    json_add_bool(enforced, "disk", record->enforced.disk);
    json_add_string(enforced, "diskBy", record->enforced.disk ? "watchdog" : NULL);
    json_add_string(description, "runtime", settings_runtime(settings->hardening.runtime));
    json_add_string(description, "network", settings->network.mode);
    json_add_string(description, "project", settings->mounts.project);
    cJSON *labels = json_add(description, "labels", json_object());
    STRV_FOREACH (pair, &settings->life.labels) {
        AUTO_FREE char *key = string_copy_n(pair, strcspn(pair, "="));
        json_add_string(labels, key, strv_lookup(&settings->life.labels, key));
    }
}

cJSON *sandbox_summary(const struct record *record, const char *status)
{
    cJSON *description = json_object();
    json_add_string(description, "sandboxId", record->id);
    json_add_string(description, "containerId", record->id);
    json_add_string(description, "name", record->settings.life.name);
    json_add_owned(description, "image",
                   record->snapshot ? string_format(SNAPSHOT_PREFIX "%s", record->snapshot)
                                    : string_copy(record->image.name));
    json_add_string(description, "status", status);
    json_add_owned(description, "createdAt", clock_iso8601(record->created));
    if (record->kept)
        json_add_owned(description, "keptUntil", clock_iso8601(kept_until(record)));
    if (record->crashed)
        json_add_bool(description, "hostCrashed", true);
    describe_settings(record, description);
    return description;
}

/* `failure` says why the call could not be started, if it was not. */
static cJSON *hear_description(struct task *task, struct call *call, const struct record *record,
                               int failure)
{
    AUTO(description_done) struct description live = {0};
    struct err err = {.number = failure};
    if (!failure && call_receive(task, call, &live, NULL, &err) == 0) {
        cJSON *description = sandbox_summary(record, "running");
        args_to_json(description_fields, &live, description);
        return description;
    }
    /* EAGAIN is a queue of connections that has filled up. */
    if (err.number != ETIMEDOUT && err.number != EAGAIN &&
        !keeper_is_suspended(call->store, record->id))
        return sandbox_summary(record, record->kept ? "kept" : "stopped");
    cJSON *description = sandbox_summary(record, SANDBOX_NOT_RESPONDING);
    json_add_integer(description, "idleMs", -1);
    return description;
}

cJSON *sandbox_describe_all(struct task *task, struct runtime *runtime,
                            const struct record *records, size_t count)
{
    cJSON *rows = json_array();
    struct call calls[ASKED_TOGETHER];
    int failures[ASKED_TOGETHER];
    for (size_t batch; count > 0; records += batch, count -= batch) {
        batch = count < ASKED_TOGETHER ? count : ASKED_TOGETHER;
        for (size_t i = 0; i < batch; i++) {
            struct err err;
            calls[i] = CALL(&request_describe, &runtime->store, records[i].id);
            failures[i] =
                ask_start(task, runtime, &calls[i], NULL, NULL, &err) < 0 ? err.number : 0;
        }
        for (size_t i = 0; i < batch; i++) {
            json_add(rows, NULL, hear_description(task, &calls[i], &records[i], failures[i]));
            call_close(&calls[i]);
        }
    }
    return rows;
}

cJSON *sandbox_describe(struct task *task, struct runtime *runtime, const struct record *record)
{
    AUTO_JSON cJSON *rows = sandbox_describe_all(task, runtime, record, 1);
    return cJSON_DetachItemFromArray(rows, 0);
}
