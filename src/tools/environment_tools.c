/* describe_environment, which is also the resource cowfold://permissions. */
#include "cowfold/base/text.h"
#include "cowfold/tools/policy.h"
#include "cowfold/tools/result.h"

struct environment_args {
    char *sandbox;
};

static const struct arg environment_args[] = {
    {ARG("sandboxId", ARG_STRING, struct environment_args, sandbox),
     .help = "Id or name. Omit for the only sandbox, if any."},
    {0},
};

static const struct field sandbox_fields[] = {
    {"sandboxId", FIELD_STRING, false, NULL}, {"image", FIELD_STRING, false, NULL},
    {"limits", FIELD_OBJECT, false, NULL},    {"enforced", FIELD_OBJECT, false, NULL},
    {"mounts", FIELD_OBJECT, false, NULL},    {"network", FIELD_OBJECT, false, NULL},
    {"hardening", FIELD_OBJECT, false, NULL}, {0},
};

static const struct field environment_result[] = {
    {"sandbox", FIELD_OBJECT, true, sandbox_fields}, {"defaultImage", FIELD_STRING, false, NULL},
    {"images", FIELD_STRINGS, false, NULL},          {"allowedImages", FIELD_STRINGS, true, NULL},
    {"snapshots", FIELD_STRINGS, false, NULL},       {"limits", FIELD_OBJECT, false, NULL},
    {"mounts", FIELD_OBJECT, false, NULL},           {"network", FIELD_OBJECT, false, NULL},
    {"hardening", FIELD_OBJECT, false, NULL},        {"canApply", FIELD_BOOL, false, NULL},
    {"warnings", FIELD_STRINGS, false, NULL},        {0},
};

static int add_images(const struct session *session, cJSON *result, struct err *err)
{
    const struct settings *policy = session->settings;
    AUTO_JSON cJSON *stored = image_list(&session->runtime.store, err);
    const cJSON *entry;
    if (!stored)
        return -1;
    json_add_string(result, "defaultImage", policy_default_image(policy));
    cJSON *images = json_add(result, "images", json_array());
    if (policy_allows_image(policy, IMAGE_HOST))
        json_add_string(images, NULL, IMAGE_HOST);
    cJSON_ArrayForEach (entry, stored) {
        const char *name = json_string(entry, json_string(entry, "name") ? "name" : "id");
        if (name && policy_allows_image(policy, name))
            json_add_string(images, NULL, name);
    }
    if (policy->server.allow_images.count)
        json_add_strings(result, "allowedImages", &policy->server.allow_images);
    return 0;
}

static void add_limit_set(cJSON *parent, const char *key, struct limit_settings limits)
{
    cJSON *set = json_add(parent, key, json_object());
    json_add_integer(set, "memoryLimitMb", limits.memory / MIB);
    json_add_number(set, "cpuLimit", limits.cpus);
    json_add_integer(set, "pidsLimit", limits.pids);
    if (limits.disk)
        json_add_integer(set, "diskLimitMb", limits.disk / MIB);
}

static void add_limits(const struct settings *policy, cJSON *limits)
{
    add_limit_set(limits, "default", policy_usual_limits(policy));
    add_limit_set(limits, "maximum", policy_most_limits(policy));
    json_add_integer(limits, "maxSandboxes", policy_most_sandboxes(policy));
    json_add_integer(limits, "maxSnapshots", policy_most_snapshots(policy));
    if (policy->process.timeout)
        json_add_integer(limits, "maxTimeoutMs", policy->process.timeout);
    if (policy->life.ttl)
        json_add_integer(limits, "maxTtlMs", policy->life.ttl);
    if (policy->life.idle_timeout)
        json_add_integer(limits, "maxIdleTimeoutMs", policy->life.idle_timeout);
}

static void add_rules(const struct settings *settings, cJSON *object)
{
    mount_settings_describe(&settings->mounts, json_add(object, "mounts", json_object()));
    net_settings_describe(&settings->network, json_add(object, "network", json_object()));
    json_add(object, "hardening", settings_to_json(settings, GROUP_HARDENING));
}

/* A call may have narrowed its rules, and a person widened them. Looking makes no sandbox. */
static int add_sandbox(struct tool_call *call, const char *key, struct err *err)
{
    struct session *session = call->session;
    AUTO_RECORD struct record record = {0};
    session_forget_gone(session);
    const char *only =
        session->sandboxes.count == 1 ? session->sandboxes.items[0] : session->settings->life.name;
    if (!key && session->sandboxes.count > 1) {
        result_warn(call, "There are several sandboxes. Pass sandboxId for the rules of one.");
        return 0;
    }
    if ((!key && !only) || session_find(session, key ? key : only, &record, err) < 0)
        return key ? -1 : 0;
    AUTO_JSON cJSON *summary = sandbox_summary(&record, NULL);
    cJSON *sandbox = json_add(call->result, "sandbox", json_object());
    json_move(sandbox, summary, "sandboxId");
    json_move(sandbox, summary, "image");
    add_limit_set(sandbox, "limits", record.settings.limits);
    json_move(sandbox, summary, "enforced");
    add_rules(&record.settings, sandbox);
    return 0;
}

static int describe_environment(struct tool_call *call, void *opaque, struct err *err)
{
    const struct environment_args *args = opaque;
    const struct settings *policy = call->session->settings;
    AUTO_STRV struct strv snapshots = {0};
    json_add_strings(call->result, "warnings", &call->session->warnings);
    if (add_sandbox(call, args->sandbox, err) < 0 ||
        add_images(call->session, call->result, err) < 0 ||
        session_list_snapshots(call->session, &snapshots, err) < 0)
        return -1;
    json_add_strings(call->result, "snapshots", &snapshots);
    add_limits(policy, json_add(call->result, "limits", json_object()));
    add_rules(policy, call->result);
    json_add_bool(call->result, "canApply", policy->server.allow_apply);
    return 0;
}

const struct tool environment_tools[] = {
    {"describe_environment",
     "Show the limits, host directories and network rules: under `sandbox` those in force there "
     "now, and beside it those for new sandboxes, with the stored images and snapshots.",
     TOOL_READ_ONLY, environment_args, sizeof(struct environment_args), environment_result,
     describe_environment},
    {0},
};
