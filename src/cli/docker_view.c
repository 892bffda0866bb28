#include "docker_view.h"

#include <stdio.h>
#include <string.h>
#include <time.h>

#include "cowfold/base/text.h"
#include "cowfold/spec/reference.h"
#include "cowfold/store/main_state.h"
#include "cowfold/store/private_network.h"
#include "template.h"

#define NEVER "0001-01-01T00:00:00Z"
#define NONE "<none>"

static const char *or_empty(const char *text)
{
    return text ? text : "";
}

static cJSON *copy_or(const cJSON *value, cJSON *(*make)(void))
{
    return value && !cJSON_IsNull(value) ? json_copy(value) : make();
}

char *docker_view_size(int64_t bytes)
{
    static const char *const units[] = {"B", "kB", "MB", "GB", "TB"};
    double size = (double)bytes;
    size_t unit = 0;
    for (; size >= 999.5 && unit + 1 < COUNT(units); unit++)
        size /= 1000;
    return string_format("%.3g%s", size, units[unit]);
}

static char *time_since(const char *iso8601, const char *suffix)
{
    static const struct {
        const char *name;
        int64_t seconds;
    } units[] = {{"day", 86400}, {"hour", 3600}, {"minute", 60}, {"second", 1}};
    struct tm parts = {0};
    strptime(or_empty(iso8601), "%Y-%m-%dT%H:%M:%S", &parts);
    int64_t seconds = clock_wall() / 1000 - timegm(&parts);
    for (size_t i = 0; i < COUNT(units); i++)
        if (seconds >= 2 * units[i].seconds)
            return string_format("%lld %ss%s", (long long)(seconds / units[i].seconds),
                                 units[i].name, suffix);
    return string_format("1 second%s", suffix);
}

static void add_time(cJSON *parent, const char *key, int64_t wall)
{
    json_add_owned(parent, key, wall ? clock_iso8601(wall) : string_copy(NEVER));
}

static void add_state(cJSON *state, const struct store *store, const struct record *record,
                      const char *status)
{
    AUTO_MAIN_STATE struct main_state own = {0};
    main_state_read(store, record, &own, &(struct err){0});
    if (record->settings.service.argv.count == 0) {
        own.started = record->created;
        own.running = !text_equal(status, "stopped") && !text_equal(status, "kept");
    }
    json_add_string(state, "Status", own.running ? "running" : own.started ? "exited" : "created");
    json_add_bool(state, "Running", own.running);
    json_add_bool(state, "Paused", false);
    json_add_bool(state, "Restarting", false);
    json_add_bool(state, "OOMKilled", own.killer == KILLER_MEMORY);
    json_add_bool(state, "Dead", false);
    json_add_integer(state, "ExitCode", own.exit_code);
    json_add_string(state, "Error", "");
    add_time(state, "StartedAt", own.started);
    add_time(state, "FinishedAt", own.finished);
    cJSON *health = json_add(state, "Health", own.health ? json_object() : cJSON_CreateNull());
    if (own.health) {
        json_add_string(health, "Status", own.health);
        json_add_integer(health, "FailingStreak", own.failures);
        json_add(health, "Log", copy_or(own.checks, json_array));
    }
}

static void add_config(cJSON *config, const struct record *record, const cJSON *description)
{
    const struct settings *settings = &record->settings;
    const char *user = settings->process.user ? settings->process.user : record->image.user;
    const char *workdir = settings->service.workdir;
    AUTO(service_plan_done) struct service_plan plan = {0};
    service_plan_make(&settings->service, &plan, &(struct err){0});
    json_add_string(config, "Image", or_empty(json_string(description, "image")));
    json_add_string(config, "User", or_empty(user));
    json_add_string(config, "WorkingDir", or_empty(workdir ? workdir : settings->process.workdir));
    json_add_bool(config, "Tty", settings->service.terminal);
    json_add(config, "Labels", copy_or(json_get(description, "labels"), json_object));
    cJSON *check =
        json_add(config, "Healthcheck", plan.check.count ? json_object() : cJSON_CreateNull());
    if (plan.check.count) {
        AUTO_STRV struct strv test = {0};
        strv_add(&test, "CMD");
        strv_add_all(&test, &plan.check);
        json_add_strings(check, "Test", &test);
        json_add_integer(check, "Retries", plan.retries);
    }
}

static void add_ports(cJSON *ports, const cJSON *published)
{
    const cJSON *entry;
    cJSON_ArrayForEach (entry, published) {
        const char *udp = text_after(json_string(entry, "url"), "udp://");
        AUTO_FREE char *key =
            string_format("%d/%s", (int)json_integer(entry, "port", 0), udp ? "udp" : "tcp");
        const char *address =
            udp ? udp : or_empty(text_after(json_string(entry, "url"), "http://"));
        const char *colon = strrchr(address, ':');
        size_t bracket = *address == '[';
        if (!colon)
            continue;
        cJSON *list = json_get(ports, key);
        cJSON *bound =
            json_add(list ? list : json_add(ports, key, json_array()), NULL, json_object());
        json_add_owned(bound, "HostIp",
                       string_copy_n(address + bracket, (size_t)(colon - address) - 2 * bracket));
        json_add_string(bound, "HostPort", colon + 1);
    }
}

static void add_mounts(cJSON *mounts, const struct strv *given, bool named)
{
    STRV_FOREACH (text, given) {
        AUTO_MOUNT_SPEC struct mount_spec spec = {0};
        if ((named ? mount_spec_parse_cache : mount_spec_parse_volume)(text, &spec,
                                                                       &(struct err){0}) < 0)
            continue;
        cJSON *mount = json_add(mounts, NULL, json_object());
        json_add_string(mount, "Type", named ? "volume" : "bind");
        json_add_string(mount, "Name", named ? or_empty(spec.source) : "");
        json_add_string(mount, "Source", or_empty(spec.source));
        json_add_string(mount, "Destination", spec.target);
        json_add_bool(mount, "RW", spec.mode != MODE_RO);
    }
}

static void add_membership(cJSON *networks, const struct store *store, const struct record *record)
{
    const struct net_settings *settings = &record->settings.network;
    AUTO(roster_done) struct roster members = {0};
    char address[ADDRESS_TEXT_SIZE] = "";
    if (!settings->private_network)
        return;
    private_network_members(store, settings->private_network, &members, &(struct err){0});
    for (size_t i = 0; i < members.count; i++) {
        const struct address seated = roster_address(members.items[i].number);
        if (text_equal(members.items[i].id, record->id))
            address_format(&seated, address);
    }
    cJSON *membership = json_add(networks, settings->private_network, json_object());
    json_add_string(membership, "IPAddress", address);
    json_add_strings(membership, "Aliases", &settings->aliases);
}

cJSON *docker_view_sandbox(const struct store *store, const struct record *record,
                           const cJSON *description)
{
    const struct settings *settings = &record->settings;
    const struct strv *argv = &settings->service.argv;
    const char *name = settings->life.name;
    cJSON *view = json_object();
    json_add_string(view, "Id", record->id);
    json_add_string(view, "ID", record->id);
    json_add_owned(view, "Name",
                   name ? string_format("/%s", name)
                        : string_format("/%.*s", SHORT_ID, record->id));
    add_time(view, "Created", record->created);
    json_add_string(view, "Path", argv->count ? argv->items[0] : "");
    cJSON *arguments = json_add(view, "Args", json_array());
    for (size_t i = 1; i < argv->count; i++)
        json_add_string(arguments, NULL, argv->items[i]);
    json_add_string(view, "Image", or_empty(record->image.id));
    json_add_integer(view, "RestartCount", 0);
    add_state(json_add(view, "State", json_object()), store, record,
              json_string(description, "status"));
    add_config(json_add(view, "Config", json_object()), record, description);
    cJSON *host = json_add(view, "HostConfig", json_object());
    json_add_bool(host, "AutoRemove", !record->persistent);
    json_add_integer(host, "Memory", settings->limits.memory);
    json_add_integer(host, "NanoCpus", (int64_t)(settings->limits.cpus * 1e9));
    json_add_integer(host, "PidsLimit", settings->limits.pids);
    const char *joined = settings->network.private_network;
    json_add_string(host, "NetworkMode", joined ? joined : or_empty(settings->network.mode));
    cJSON *mounts = json_add(view, "Mounts", json_array());
    add_mounts(mounts, &settings->mounts.volumes, false);
    add_mounts(mounts, &settings->mounts.caches, true);
    cJSON *network = json_add(view, "NetworkSettings", json_object());
    add_ports(json_add(network, "Ports", json_object()), json_get(description, "ports"));
    add_membership(json_add(network, "Networks", json_object()), store, record);
    return view;
}

static char *status_text(const cJSON *state)
{
    const char *health = json_string(json_get(state, "Health"), "Status");
    if (text_equal(json_string(state, "Status"), "created"))
        return string_copy("Created");
    if (json_bool(state, "Running")) {
        AUTO_FREE char *since = time_since(json_string(state, "StartedAt"), "");
        return health ? string_format("Up %s (%s%s)", since,
                                      text_equal(health, HEALTH_STARTING) ? "health: " : "", health)
                      : string_format("Up %s", since);
    }
    const char *finished = json_string(state, "FinishedAt");
    AUTO_FREE char *since = text_equal(finished, NEVER) ? NULL : time_since(finished, " ago");
    return string_format("Exited (%d)%s%s", (int)json_integer(state, "ExitCode", 0),
                         since ? " " : "", or_empty(since));
}

static void add_joined(cJSON *row, const char *key, struct strv *items, const char *separator)
{
    json_add_owned(row, key, strv_join(items, separator));
    strv_done(items);
}

cJSON *docker_view_sandbox_row(const cJSON *view, bool whole_ids)
{
    const cJSON *config = json_get(view, "Config");
    const cJSON *network = json_get(view, "NetworkSettings");
    const cJSON *each;
    const cJSON *bound;
    struct strv items = {0};
    cJSON *row = json_object();
    json_add_owned(row, "ID",
                   string_format("%.*s", whole_ids ? -1 : SHORT_ID, json_string(view, "Id")));
    json_add_string(row, "Names", json_string(view, "Name") + 1);
    json_add_string(row, "Image", json_string(config, "Image"));
    strv_add(&items, json_string(view, "Path"));
    json_strings(view, "Args", &items);
    add_joined(row, "Command", &items, " ");
    json_add_string(row, "CreatedAt", json_string(view, "Created"));
    json_add_owned(row, "RunningFor", time_since(json_string(view, "Created"), " ago"));
    json_add_string(row, "State", json_string(json_get(view, "State"), "Status"));
    json_add_owned(row, "Status", status_text(json_get(view, "State")));
    cJSON_ArrayForEach (each, json_get(network, "Ports"))
        cJSON_ArrayForEach (bound, each)
            strv_format(&items, "%s:%s->%s", json_string(bound, "HostIp"),
                        json_string(bound, "HostPort"), each->string);
    add_joined(row, "Ports", &items, ", ");
    cJSON_ArrayForEach (each, json_get(network, "Networks"))
        strv_add(&items, each->string);
    add_joined(row, "Networks", &items, ",");
    cJSON_ArrayForEach (each, json_get(view, "Mounts"))
        strv_add(&items, json_string(each, "Source"));
    add_joined(row, "Mounts", &items, ",");
    cJSON_ArrayForEach (each, json_get(config, "Labels"))
        strv_format(&items, "%s=%s", each->string, each->valuestring);
    add_joined(row, "Labels", &items, ",");
    json_add(row, TEMPLATE_LABELS, json_copy(json_get(config, "Labels")));
    return row;
}

const char *docker_view_familiar(const char *name)
{
    const char *rest = text_after(name, REFERENCE_HUB "/");
    const char *official = rest ? text_after(rest, "library/") : NULL;
    return official && !strchr(official, '/') ? official : rest ? rest : name;
}

static char *repository_of(const char *name, const char **tag)
{
    const char *end = strchr(name, '@') ? strchr(name, '@') : strrchr(name, ':');
    *tag = end && *end == ':' ? end + 1 : NULL;
    return end ? string_copy_n(name, (size_t)(end - name)) : string_copy(name);
}

cJSON *docker_view_image_row(const cJSON *entry, bool whole_ids)
{
    const char *name = json_string(entry, "name");
    const char *id = json_string(entry, "id");
    const char *digest = json_string(entry, "digest");
    const char *tag = NULL;
    cJSON *row = json_object();
    json_add_owned(row, "ID",
                   whole_ids ? string_copy(id)
                             : string_format("%.*s", SHORT_ID, id + strlen(DIGEST_PREFIX)));
    json_add_owned(row, "Repository",
                   name ? repository_of(docker_view_familiar(name), &tag) : string_copy(NONE));
    json_add_string(row, "Tag", tag ? tag : NONE);
    json_add_string(row, "Digest", digest ? digest : NONE);
    json_add_string(row, "CreatedAt", or_empty(json_string(entry, "storedAt")));
    json_add_owned(row, "CreatedSince", time_since(json_string(entry, "storedAt"), " ago"));
    json_add_owned(row, "Size", docker_view_size(json_integer(entry, "size", 0)));
    return row;
}

static void add_names(cJSON *view, const cJSON *entries, const char *id)
{
    cJSON *tags = json_add(view, "RepoTags", json_array());
    cJSON *digests = json_add(view, "RepoDigests", json_array());
    const cJSON *entry;
    cJSON_ArrayForEach (entry, entries) {
        const char *name = json_string(entry, "name");
        const char *digest = json_string(entry, "digest");
        const char *tag;
        if (!name || !text_equal(json_string(entry, "id"), id))
            continue;
        AUTO_FREE char *repository = repository_of(docker_view_familiar(name), &tag);
        json_add_string(tags, NULL, tag ? docker_view_familiar(name) : NULL);
        json_add_owned(digests, NULL, digest ? string_format("%s@%s", repository, digest) : NULL);
    }
}

cJSON *docker_view_image(const struct store *store, const cJSON *entry, struct err *err)
{
    static const char *const usual[] = {"Env",     "Cmd",          "Entrypoint",
                                        "Volumes", "ExposedPorts", "Healthcheck"};
    const char *id = json_string(entry, "id");
    AUTO_JSON cJSON *own = image_read_config(store, id, err);
    AUTO_JSON cJSON *entries = own ? image_list(store, err) : NULL;
    if (!entries)
        return NULL;
    cJSON *view = json_object();
    json_add_string(view, "Id", id);
    json_add_string(view, "ID", id);
    add_names(view, entries, id);
    json_add_string(view, "Created", or_empty(json_string(own, "created")));
    json_add_string(view, "Architecture", or_empty(json_string(own, "architecture")));
    json_add_string(view, "Os", or_empty(json_string(own, "os")));
    json_add_integer(view, "Size", json_integer(entry, "size", 0));
    const cJSON *had = json_get(own, "config");
    cJSON *config = json_add(view, "Config", cJSON_IsObject(had) ? json_copy(had) : json_object());
    for (size_t i = 0; i < COUNT(usual); i++)
        json_add(config, usual[i], json_get(config, usual[i]) ? NULL : cJSON_CreateNull());
    json_add(config, "Labels", json_get(config, "Labels") ? NULL : json_object());
    json_add_string(config, "User", json_get(config, "User") ? NULL : "");
    json_add_string(config, "WorkingDir", json_get(config, "WorkingDir") ? NULL : "");
    json_add(json_add(view, "RootFS", json_object()), "Layers",
             copy_or(json_get(json_get(own, "rootfs"), "diff_ids"), json_array));
    return view;
}
