/* create_sandbox, destroy_sandbox and list_sandboxes. */
#include "cowfold/base/text.h"
#include "cowfold/store/collect.h"
#include "cowfold/tools/policy.h"
#include "cowfold/tools/result.h"

#define LONG_TIME (365 * 86400e3)

struct create_args {
    char *image;
    int64_t memory_mb;
    int64_t disk_mb;
    double cpus;
    struct limit_settings limits;
    struct life_settings life;
    struct strv env;
    char *runtime;
    char *network;
    struct strv allow;
    struct strv ports;
};

static const struct arg create_args[] = {
    {ARG("image", ARG_STRING, struct create_args, image), .fallback = POLICY_DEFAULT_IMAGE,
     .flags = ARG_DEFAULT_LATER,
     .help = "An OCI image such as python:3.12-slim, `host` for this machine's own programs, or "
             "snapshot:NAME."},
    {ARG("memoryLimitMb", ARG_INTEGER, struct create_args, memory_mb), .fallback = "512",
     .flags = ARG_DEFAULT_LATER, .min = 128, .max = 1e9, .help = "Memory in MiB."},
    {ARG("cpuLimit", ARG_NUMBER, struct create_args, cpus), .fallback = "1",
     .flags = ARG_DEFAULT_LATER, .min = 0.2, .max = 1e9, .help = "CPU cores."},
    {ARG("env", ARG_MAP, struct create_args, env),
     .help = "Environment variables for every command."},
    {ARG("pidsLimit", ARG_INTEGER, struct create_args, limits.pids), .fallback = "256",
     .flags = ARG_DEFAULT_LATER, .min = 1, .max = 1e9, .help = "Most processes and threads."},
    {ARG("diskLimitMb", ARG_INTEGER, struct create_args, disk_mb), .fallback = "10240",
     .flags = ARG_DEFAULT_LATER, .min = 1, .max = 1e9, .help = "Most MiB written."},
    {ARG("size", ARG_STRING, struct create_args, limits.size),
     .choices = CHOICES("small", "medium", "large"),
     .help = "1 CPU and 1 GiB, 2 and 4, or 4 and 8."},
    {ARG("runtime", ARG_STRING, struct create_args, runtime), .choices = RUNTIME_NAMES,
     .help = "gvisor: a kernel of its own, for untrusted code; slower."},
    {ARG("network", ARG_STRING, struct create_args, network),
     .choices = CHOICES("none", "allowlist", "public", "bridge"),
     .help = "Narrows the server's network."},
    {ARG("allow", ARG_LIST, struct create_args, allow),
     .help = "Reach only these: host, host:port, *.domain, URL prefix, or @npm @pypi @crates @go "
             "@maven @rubygems @conda @apt @apk @github."},
    {ARG("ports", ARG_LIST, struct create_args, ports), .flags = ARG_INTEGERS,
     .help = "Ports to publish on the host's loopback."},
    {ARG("name", ARG_STRING, struct create_args, life.name),
     .help = "Keep the sandbox after this server exits. An existing name reconnects."},
    {ARG("labels", ARG_MAP, struct create_args, life.labels), .help = "Labels to find it by."},
    {ARG("ttlMs", ARG_INTEGER, struct create_args, life.ttl), .min = 1, .max = LONG_TIME,
     .help = "Destroy it after this long."},
    {ARG("idleTimeoutMs", ARG_INTEGER, struct create_args, life.idle_timeout), .min = 1,
     .max = LONG_TIME, .help = "Destroy it after this long unused."},
    {0},
};

static const struct field enforced_fields[] = {
    {"memory", FIELD_BOOL, false, NULL},  {"cpu", FIELD_BOOL, false, NULL},
    {"pids", FIELD_BOOL, false, NULL},    {"disk", FIELD_BOOL, false, NULL},
    {"diskBy", FIELD_STRING, true, NULL}, {0},
};

static const struct field port_fields[] = {
    {"port", FIELD_INTEGER, false, NULL}, {"url", FIELD_STRING, false, NULL}, {0}};

static const struct field create_result[] = {
    {"status", FIELD_STRING, false, NULL},
    {"sandboxId", FIELD_STRING, false, NULL},
    {"name", FIELD_STRING, true, NULL},
    {"image", FIELD_STRING, false, NULL},
    {"memoryLimitMb", FIELD_INTEGER, false, NULL},
    {"workspace", FIELD_STRING, false, NULL},
    {"createdAt", FIELD_STRING, false, NULL},
    {"enforced", FIELD_OBJECT, false, enforced_fields},
    {"runtime", FIELD_STRING, false, NULL},
    {"network", FIELD_STRING, false, NULL},
    {"ports", FIELD_OBJECTS, true, port_fields},
    {"reused", FIELD_BOOL, false, NULL},
    {"warnings", FIELD_STRINGS, false, NULL},
    {0},
};

static void move_fields(cJSON *to, cJSON *from, const struct field *fields)
{
    for (; fields->name; fields++)
        if (!json_get(to, fields->name))
            json_move(to, from, fields->name);
}

static bool has_all(const struct strv *list, const struct strv *wanted)
{
    STRV_FOREACH (item, wanted)
        if (!strv_contains(list, item))
            return false;
    return true;
}

/* `asked` is what a new sandbox would have had. */
static void warn_of_reuse(struct tool_call *call, const struct create_args *args,
                          const struct settings *asked, const char *id)
{
    AUTO_RECORD struct record record = {0};
    AUTO_STRV struct strv ignored = {0};
    if (record_read(&call->session->runtime.store, id, &record, &(struct err){0}) < 0)
        return;
    const struct settings *own = &record.settings;
    const struct limit_settings *limits = &args->limits;
    bool other_memory = limits->memory && limits->memory != own->limits.memory;
    bool other_cpus = limits->cpus > 0 && limits->cpus != own->limits.cpus;
    const struct strv *rules =
        own->network.operator_mode ? &own->network.call_allow : &own->network.allow;
    bool other_rules = !text_equal(own->network.mode, "allowlist") ||
                       !has_all(rules, &args->allow) || !has_all(&args->allow, rules);
    const struct {
        const char *name;
        bool differs;
    } checks[] = {
        {args->memory_mb ? "memoryLimitMb" : "size's memory", other_memory},
        {args->cpus > 0 ? "cpuLimit" : "size's CPUs", other_cpus},
        {"pidsLimit", limits->pids && limits->pids != own->limits.pids},
        {"diskLimitMb", limits->disk && limits->disk != own->limits.disk},
        {"env", !has_all(&own->process.env, &args->env)},
        {"runtime",
         args->runtime && !settings_runtime_reaches(args->runtime, own->hardening.runtime)},
        {"network", args->network && !text_equal(asked->network.mode, own->network.mode)},
        {"allow", args->allow.items && other_rules},
        {"ports", !has_all(&own->network.ports, &args->ports)},
        {"labels", !record_has_labels(&record, &args->life.labels)},
        {"ttlMs", args->life.ttl && args->life.ttl != own->life.ttl},
        {"idleTimeoutMs",
         args->life.idle_timeout && args->life.idle_timeout != own->life.idle_timeout},
    };
    for (size_t i = 0; i < COUNT(checks); i++)
        if (checks[i].differs)
            strv_add(&ignored, checks[i].name);
    AUTO_FREE char *names = strv_join(&ignored, ", ");
    if (ignored.count)
        result_warn(call,
                    "'%s' exists and keeps its settings, so this was ignored: %s. Choose another "
                    "name, or destroy it to start afresh.",
                    asked->life.name, names);
}

static void warn_of_overruled(struct tool_call *call, const struct create_args *args,
                              const struct settings *settings, bool sized)
{
    if (args->allow.items && !text_equal(settings->network.mode, "allowlist"))
        result_warn(call, "allow was ignored, because the network is %s and not allowlist.",
                    settings->network.mode);
    if (sized && args->memory_mb && args->cpus > 0)
        result_warn(call, "size was ignored, because memoryLimitMb and cpuLimit are both given.");
    STRV_FOREACH (label, &args->life.labels)
        if (!strv_contains(&settings->life.labels, label))
            result_warn(call, "The label '%.100s' was ignored, because the server sets that key.",
                        label);
}

static int create_sandbox(struct tool_call *call, void *opaque, struct err *err)
{
    struct create_args *args = opaque;
    AUTO(settings_done) struct settings settings = {0};
    settings_copy(call->session->settings, &settings);
    strv_put_all(&settings.process.env, &args->env);
    strv_put_all(&settings.process.call_env, &args->env);
    args->limits.memory = args->memory_mb * MIB;
    args->limits.disk = args->disk_mb * MIB;
    args->limits.cpus = args->cpus;
    bool sized = args->limits.size != NULL;
    if ((args->life.name && settings_check_name("sandbox", args->life.name, err) < 0) ||
        policy_choose(&settings, &args->limits, &args->life, err) < 0 ||
        policy_choose_runtime(&settings, args->runtime, err) < 0 ||
        net_settings_narrow(&settings.network, args->network, &args->allow, &args->ports, err) < 0)
        return -1;
    AUTO_JSON cJSON *description = session_create(call, &settings, args->image, err);
    if (!description)
        return -1;
    json_add_string(call->result, "status", "created");
    json_add_string(description, "workspace", WORKSPACE);
    move_fields(call->result, description, create_result);
    if (json_bool(call->result, "reused"))
        warn_of_reuse(call, args, &settings, json_string(call->result, "sandboxId"));
    else
        warn_of_overruled(call, args, &settings, sized);
    return 0;
}

struct destroy_args {
    char *sandbox;
};

static const struct arg destroy_args[] = {
    {ARG("sandboxId", ARG_STRING, struct destroy_args, sandbox), .flags = ARG_REQUIRED,
     .help = "Id or name."},
    {0},
};

static const struct field destroy_result[] = {
    {"success", FIELD_BOOL, false, NULL}, {"message", FIELD_STRING, false, NULL}, {0}};

static int destroy_sandbox(struct tool_call *call, void *opaque, struct err *err)
{
    const struct destroy_args *args = opaque;
    AUTO_FREE char *id = session_sandbox(call, args->sandbox, err);
    if (!id || sandbox_destroy(call->task, &call->session->runtime, id, err) < 0)
        return -1;
    strv_remove(&call->session->sandboxes, id);
    json_add_bool(call->result, "success", true);
    json_add_owned(call->result, "message", string_format("Sandbox %s destroyed.", id));
    return 0;
}

struct list_args {
    struct strv labels;
};

static const struct arg list_args[] = {
    {ARG("labels", ARG_MAP, struct list_args, labels),
     .help = "Only sandboxes with all of these labels."},
    {0},
};

static const struct field listed_fields[] = {
    {"sandboxId", FIELD_STRING, false, NULL},
    {"containerId", FIELD_STRING, false, NULL},
    {"name", FIELD_STRING, true, NULL},
    {"image", FIELD_STRING, false, NULL},
    {"status", FIELD_STRING, false, NULL},
    {"createdAt", FIELD_STRING, false, NULL},
    {"memoryLimitMb", FIELD_INTEGER, false, NULL},
    {"runtime", FIELD_STRING, false, NULL},
    {"labels", FIELD_OBJECT, false, NULL},
    {"usage", FIELD_OBJECT, true, NULL},
    {"ports", FIELD_OBJECTS, true, port_fields},
    {0},
};

static const struct field list_result[] = {{"activeSandboxes", FIELD_OBJECTS, false, listed_fields},
                                           {0}};

static int list_sandboxes(struct tool_call *call, void *opaque, struct err *err)
{
    const struct list_args *args = opaque;
    struct runtime *runtime = &call->session->runtime;
    AUTO(record_list_done) struct record_list records = {0};
    collect_all(call->task, &runtime->store);
    if (record_list_read(&runtime->store, &records, err) < 0)
        return -1;
    cJSON *rows = json_add(call->result, "activeSandboxes", json_array());
    for (size_t i = records.count; i-- > 0;)
        if (!session_sees(call->session, &records.items[i]) ||
            !record_has_labels(&records.items[i], &args->labels))
            record_list_remove(&records, i);
    AUTO_JSON cJSON *descriptions =
        sandbox_describe_all(call->task, runtime, records.items, records.count);
    cJSON *description;
    cJSON_ArrayForEach (description, descriptions)
        move_fields(json_add(rows, NULL, json_object()), description, listed_fields);
    return 0;
}

const struct tool lifecycle_tools[] = {
    {"create_sandbox",
     "Make an isolated Linux sandbox with a /workspace directory, and return its sandboxId. It "
     "takes milliseconds, "
     "plus a download on first use of an image. It lives until destroy_sandbox or until this "
     "server exits; a named "
     "one outlives the server, and unapplied changes to a project are kept for 14 days. Other "
     "tools make a default sandbox if there is none.",
     TOOL_CORE | TOOL_OPEN_WORLD, create_args, sizeof(struct create_args), create_result,
     create_sandbox},
    {"destroy_sandbox", "Kill a sandbox's processes and delete its files for good.",
     TOOL_CORE | TOOL_DESTRUCTIVE, destroy_args, sizeof(struct destroy_args), destroy_result,
     destroy_sandbox},
    {"list_sandboxes", "List the sandboxes that this server can use, with their status and usage.",
     TOOL_CORE | TOOL_READ_ONLY, list_args, sizeof(struct list_args), list_result, list_sandboxes},
    {0},
};
