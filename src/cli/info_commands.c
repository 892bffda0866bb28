/* info and version, with which scripts find out whether they have an engine. */
#include <sched.h>
#include <stdio.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "command.h"
#include "cowfold/base/text.h"
#include "cowfold/spec/platform.h"
#include "output.h"
#include "template.h"

struct info_flags {
    bool json;
    char *format;
};

static const struct arg info_args[] = {
    {ARG("json", ARG_BOOL, struct info_flags, json), .help = "Print JSON."},
    {ARG("format", ARG_STRING, struct info_flags, format), .letter = 'f', .value = "TEMPLATE",
     .help = "Print some of those fields."},
    {0},
};

static int version(struct invocation *invocation, struct err *err)
{
    const struct info_flags *flags = invocation->flags;
    AUTO_FREE char *platform = platform_parse(NULL, err);
    AUTO_STRV struct strv parts = {0};
    AUTO_JSON cJSON *view = json_object();
    if (!platform)
        return -1;
    strv_split(&parts, platform, "/");
    cJSON *client = json_add(view, "Client", json_object());
    json_add_string(client, "Version", COWFOLD_VERSION);
    json_add_string(client, "Os", parts.items[0]);
    json_add_string(client, "Arch", parts.items[1]);
    json_add_string(json_add(client, "Platform", json_object()), "Name", "cowfold");
    json_add(view, "Server", json_copy(client));
    if (flags->format)
        return template_print_one(flags->format, view, err);
    if (flags->json)
        output_json(view);
    else
        puts("cowfold " COWFOLD_VERSION);
    return 0;
}

static int describe_store(const struct store *store, cJSON *view, struct err *err)
{
    AUTO(record_list_done) struct record_list records = {0};
    AUTO_JSON cJSON *images = image_list(store, err);
    int64_t running = 0;
    if (!images || record_list_read(store, &records, err) < 0)
        return -1;
    for (size_t i = 0; i < records.count; i++)
        running += record_is_running(store, records.items[i].id);
    json_add_string(view, "DockerRootDir", store->path);
    json_add_string(view, "Driver", "overlayfs");
    json_add_integer(view, "Containers", (int64_t)records.count);
    json_add_integer(view, "ContainersRunning", running);
    json_add_integer(view, "ContainersStopped", (int64_t)records.count - running);
    json_add_integer(view, "Images", cJSON_GetArraySize(images));
    return 0;
}

static void describe_host(cJSON *view)
{
    struct utsname system = {0};
    cpu_set_t allowed;
    uname(&system);
    json_add_string(view, "Name", system.nodename);
    json_add_string(view, "OSType", "linux");
    json_add_string(view, "KernelVersion", system.release);
    json_add_string(view, "Architecture", system.machine);
    json_add_integer(view, "NCPU",
                     sched_getaffinity(0, sizeof allowed, &allowed) == 0
                         ? CPU_COUNT(&allowed)
                         : sysconf(_SC_NPROCESSORS_ONLN));
    json_add_integer(view, "MemTotal", (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
    json_add_string(view, "CgroupVersion",
                    access("/sys/fs/cgroup/cgroup.controllers", F_OK) == 0 ? "2" : "1");
    cJSON *security = json_add(view, "SecurityOptions", json_array());
    json_add_string(security, NULL, "name=seccomp");
    json_add_string(security, NULL, geteuid() == 0 ? "name=userns" : "name=rootless");
}

static int info(struct invocation *invocation, struct err *err)
{
    const struct info_flags *flags = invocation->flags;
    AUTO_RUNTIME(runtime);
    AUTO_JSON cJSON *view = json_object();
    const cJSON *field;
    json_add_string(view, "ServerVersion", COWFOLD_VERSION);
    if (cli_open_runtime(invocation, &runtime, err) < 0 ||
        describe_store(&runtime.store, view, err) < 0)
        return -1;
    describe_host(view);
    if (flags->format)
        return template_print_one(flags->format, view, err);
    if (flags->json) {
        output_json(view);
        return 0;
    }
    cJSON_ArrayForEach (field, view) {
        AUTO_FREE char *json = json_print(field);
        output_line("%s: %s", field->string, cJSON_IsString(field) ? field->valuestring : json);
    }
    return 0;
}

const struct command info_commands[] = {
    {.name = "info",
     .alias = "system info",
     .summary = "Describe the store and the host, under Docker's names.",
     .flags = info_args,
     .flags_size = sizeof(struct info_flags),
     .run = info},
    {.name = "version",
     .summary = "Print the version.",
     .flags = info_args,
     .flags_size = sizeof(struct info_flags),
     .run = version},
    {0},
};
