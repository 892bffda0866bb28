#include "make.h"

#include <stdlib.h>
#include <string.h>

#include "cowfold/base/text.h"
#include "cowfold/base/uuid.h"
#include "cowfold/store/collect.h"
#include "cowfold/store/net_secret.h"
#include "cowfold/store/snapshot.h"
#include "options.h"

static const struct field port_fields[] = {
    {"port", FIELD_INTEGER, false, NULL}, {"url", FIELD_STRING, false, NULL}, {0}};

static const struct field enforced_fields[] = {
    {"memory", FIELD_BOOL, false, NULL},
    {"cpu", FIELD_BOOL, false, NULL},
    {"pids", FIELD_BOOL, false, NULL},
    {"disk", FIELD_BOOL, false, NULL},
    {0},
};

const struct field make_info_fields[] = {
    {"id", FIELD_STRING, false, NULL},
    {"name", FIELD_STRING, true, NULL},
    {"image", FIELD_STRING, false, NULL},
    {"status", FIELD_STRING, false, NULL},
    {"createdAt", FIELD_STRING, false, NULL},
    {"network", FIELD_STRING, false, NULL},
    {"project", FIELD_STRING, true, NULL},
    {"labels", FIELD_OBJECT, false, NULL},
    {"persistent", FIELD_BOOL, false, NULL},
    {"reused", FIELD_BOOL, false, NULL},
    {"ports", FIELD_OBJECTS, false, port_fields},
    {"memoryLimitMb", FIELD_INTEGER, true, NULL},
    {"cpuLimit", FIELD_NUMBER, true, NULL},
    {"pidsLimit", FIELD_INTEGER, true, NULL},
    {"diskLimitMb", FIELD_INTEGER, true, NULL},
    {"enforced", FIELD_OBJECT, false, enforced_fields},
    {"warnings", FIELD_STRINGS, false, NULL},
    {0},
};

static cJSON *info_of(const struct record *record, cJSON *description, bool reused,
                      const struct strv *warnings)
{
    cJSON *info = json_object();
    json_add_string(info, "id", record->id);
    json_add_bool(info, "persistent", record->persistent);
    json_add_bool(info, "reused", reused);
    json_add_strings(info, "warnings", warnings);
    for (const struct field *field = make_info_fields; field->name; field++)
        if (!json_get(info, field->name))
            json_move(info, description, field->name);
    if (!json_get(info, "ports"))
        json_add(info, "ports", json_array());
    return info;
}

cJSON *make_info(const struct record *record, cJSON *description)
{
    return info_of(record, description, false, &(struct strv){0});
}

static cJSON *reconnect(const struct making *making, struct err *err)
{
    struct runtime *runtime = &making->api->runtime;
    const struct make_args *args = making->args;
    AUTO_RECORD struct record record = {0};
    AUTO_STRV struct strv warnings = {0};
    AUTO_FREE char *id = record_resolve(&runtime->store, args->key, false, err);
    if (!id || record_read(&runtime->store, id, &record, err) < 0)
        return NULL;
    if (!record.persistent || making->source) {
        err_set(err, ERR_EXISTS, "Choose another key.", "a sandbox %s has the name '%s'",
                making->source ? "already" : "that ends with its creator", args->key);
        return NULL;
    }
    if (ask_to_wake(making->task, runtime, id, err) < 0)
        return NULL;
    AUTO_JSON cJSON *description = sandbox_describe(making->task, runtime, &record);
    if (args->image || making->options->child)
        strv_format(&warnings,
                    "'%s' exists, and keeps the image and options that it was made with.",
                    args->key);
    return info_of(&record, description, true, &warnings);
}

/* All but what only one sandbox can have, and the limits that were never in force. */
static int inherit(const struct record *source, struct settings *settings, struct err *err)
{
    AUTO_JSON cJSON *inherited = settings_to_json(&source->settings, GROUPS_SANDBOX);
    const char *const dropped[] = {"name", "network-alias", "publish",
                                   source->enforced.pids ? "" : "pids-limit"};
    for (size_t i = 0; i < COUNT(dropped); i++)
        cJSON_DeleteItemFromObjectCaseSensitive(inherited, dropped[i]);
    return settings_apply(settings, GROUPS_SANDBOX, inherited, ARGS_FROM_CALL, err);
}

static int read_settings(const struct making *making, struct settings *settings,
                         struct strv *warnings, struct err *err)
{
    const struct make_args *args = making->args;
    unsigned configured = making->source ? 0 : GROUPS_CREATE | GROUP_SERVER;
    if (options_load(making->api, configured, settings, err) < 0 ||
        (making->source && inherit(making->source, settings, err) < 0) ||
        settings_apply(settings, GROUPS_CREATE, making->options, ARGS_FROM_CALL, err) < 0 ||
        snapshot_inherit_mounts(settings, args->image, warnings, err) < 0)
        return -1;
    /* Of a server's settings only the default image is wanted, and this one would add a project. */
    string_set(&settings->server.tools, NULL);
    if (args->key)
        string_set(&settings->life.name, args->key);
    return making->api->config->resolve(settings, warnings, err);
}

static int shield(const struct making *making, struct err *err)
{
    if (task_cancelled(making->task))
        return err_set(err, ERR_CANCELLED, "", "the call was cancelled");
    if (making->shielded)
        *making->shielded = true;
    return 0;
}

static int start(const struct making *making, const char *image, struct new_sandbox *sandbox,
                 struct err *err)
{
    struct runtime *runtime = &making->api->runtime;
    AUTO(settings_done) struct settings settings = {0};
    int read = read_settings(making, &settings, &sandbox->warnings, err);
    /* They are in our environment now, where the next call's would replace them. */
    net_secret_take_literals(&sandbox->secrets);
    if (read < 0)
        return -1;
    image = image ? image : settings.server.default_image;
    const struct sandbox_order order = {
        .settings = &settings,
        .image = {.reference = image ? image : IMAGE_HOST, .settings = &settings.pull},
        .persistent = making->args->key != NULL};
    if (sandbox_plan(making->task, runtime, &order, sandbox, err) < 0 || shield(making, err) < 0)
        return -1;
    /* A fork's record names the layers that it needs, and its snapshot is about to go. */
    if (making->source)
        string_set(&sandbox->record.snapshot, NULL);
    return sandbox_create(making->task, runtime, sandbox, false, err);
}

static int start_fork(const struct making *making, struct new_sandbox *sandbox, struct err *err)
{
    struct runtime *runtime = &making->api->runtime;
    char unique[UUID_SIZE];
    uuid_generate(unique);
    AUTO_FREE char *image = string_format(SNAPSHOT_PREFIX "fork-%s", unique);
    const struct by_name snapshot = {(char *)snapshot_name(image)};
    if (shield(making, err) < 0)
        return -1;
    int result =
        ask_snapshot(making->task, runtime, making->source->id, &snapshot, NULL, NULL, err) < 0
            ? -1
            : start(making, image, sandbox, err);
    snapshot_remove(&runtime->store, snapshot.name, &(struct err){0});
    return result;
}

static int check_key(const struct making *making, struct err *err)
{
    if (json_string(making->options, "name"))
        return err_set(err, ERR_ARGUMENT, "Leave out the name: the key is its name.",
                       "key cannot go with name");
    return settings_check_name("sandbox", making->args->key, err);
}

cJSON *make_sandbox(const struct making *making, struct err *err)
{
    struct api *api = making->api;
    const char *key = making->args->key;
    AUTO_NEW_SANDBOX(sandbox);
    if (key && check_key(making, err) < 0)
        return NULL;
    bool first = !api->prepared;
    api->prepared = true;
    if (first)
        cgroup_host_step_aside();
    /* A sandbox that has crashed may still have the name. */
    if (first || key || json_get(making->options, "name"))
        collect_all(making->task, &api->runtime.store);
    cJSON *found = key ? reconnect(making, err) : NULL;
    if (key && (found || err->code != ERR_NOT_FOUND))
        return found;
    if ((making->source ? start_fork(making, &sandbox, err)
                        : start(making, making->args->image, &sandbox, err)) < 0)
        /* Of two that race for a key, the loser joins the winner. */
        return key && err->code == ERR_EXISTS ? reconnect(making, &(struct err){0}) : NULL;
    AUTO_JSON cJSON *description = sandbox_summary(&sandbox.record, "running");
    json_add(description, "ports", TAKE(sandbox.description.ports));
    return info_of(&sandbox.record, description, false, &sandbox.warnings);
}

int make_deliver(struct api_call *call, cJSON *info, struct err *err)
{
    if (!info)
        return -1;
    json_release(&call->result);
    call->result = info;
    if (call->cancelled && !json_bool(info, "persistent"))
        sandbox_destroy(call->task, &call->api->runtime, json_string(info, "id"), err);
    return api_call_check(call, err);
}
