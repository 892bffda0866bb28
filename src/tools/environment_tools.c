/* describe_environment, which is also the resource cowfold://permissions. */
#include "cowfold/base/text.h"
#include "cowfold/tools/policy.h"
#include "cowfold/tools/tool.h"

static const struct field environment_result[] = {
    {"defaultImage", FIELD_STRING, false, NULL},
    {"images", FIELD_STRINGS, false, NULL},
    {"allowedImages", FIELD_STRINGS, true, NULL},
    {"snapshots", FIELD_STRINGS, false, NULL},
    {"limits", FIELD_OBJECT, false, NULL},
    {"mounts", FIELD_OBJECT, false, NULL},
    {"network", FIELD_OBJECT, false, NULL},
    {"hardening", FIELD_OBJECT, false, NULL},
    {"canApply", FIELD_BOOL, false, NULL},
    {"warnings", FIELD_STRINGS, false, NULL},
    {0},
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

static void add_limit_set(cJSON *parent, const char *key, const struct limit_settings *given,
                          const struct limit_settings *otherwise)
{
    cJSON *set = json_add(parent, key, json_object());
    json_add_integer(set, "memoryLimitMb",
                     (given->memory ? given->memory : otherwise->memory) / MIB);
    json_add_number(set, "cpuLimit", given->cpus > 0 ? given->cpus : otherwise->cpus);
    json_add_integer(set, "pidsLimit", given->pids ? given->pids : otherwise->pids);
    if (given->disk || otherwise->disk)
        json_add_integer(set, "diskLimitMb", (given->disk ? given->disk : otherwise->disk) / MIB);
}

static void add_limits(const struct settings *policy, cJSON *limits)
{
    const struct limit_settings usual = policy_default_limits(policy);
    const struct limit_settings most = policy_most_limits(policy);
    add_limit_set(limits, "default", &policy->limits, &usual);
    add_limit_set(limits, "maximum", &most, &most);
    json_add_integer(limits, "maxSandboxes", policy_most_sandboxes(policy));
    json_add_integer(limits, "maxSnapshots", policy_most_snapshots(policy));
    if (policy->process.timeout)
        json_add_integer(limits, "maxTimeoutMs", policy->process.timeout);
    if (policy->life.ttl)
        json_add_integer(limits, "maxTtlMs", policy->life.ttl);
    if (policy->life.idle_timeout)
        json_add_integer(limits, "maxIdleTimeoutMs", policy->life.idle_timeout);
}

static int describe_environment(struct tool_call *call, void *unused, struct err *err)
{
    const struct settings *policy = call->session->settings;
    AUTO_STRV struct strv snapshots = {0};
    (void)unused;
    if (add_images(call->session, call->result, err) < 0 ||
        session_list_snapshots(call->session, &snapshots, err) < 0)
        return -1;
    json_add_strings(call->result, "snapshots", &snapshots);
    add_limits(policy, json_add(call->result, "limits", json_object()));
    mount_settings_describe(&policy->mounts, json_add(call->result, "mounts", json_object()));
    net_settings_describe(&policy->network, json_add(call->result, "network", json_object()));
    json_add(call->result, "hardening", settings_to_json(policy, GROUP_HARDENING));
    json_add_bool(call->result, "canApply", policy->server.allow_apply);
    json_add_strings(call->result, "warnings", &call->session->warnings);
    return 0;
}

const struct tool environment_tools[] = {
    {"describe_environment",
     "Show what this server permits: stored images and snapshots, default and maximum limits, the "
     "host directories "
     "that sandboxes see, and the network rules.",
     TOOL_READ_ONLY, NULL, 0, environment_result, describe_environment},
    {0},
};
