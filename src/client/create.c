/* The one way to make a sandbox. */
#include <string.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/text.h"
#include "cowfold/base/uuid.h"
#include "cowfold/client/sandbox.h"
#include "cowfold/store/limits.h"
#include "cowfold/store/net_secret.h"
#include "cowfold/store/snapshot.h"
#include "keeper_start.h"

void new_sandbox_done(struct new_sandbox *sandbox)
{
    call_close(&sandbox->launch);
    fd_close(&sandbox->image_hold);
    description_done(&sandbox->description);
    strv_done(&sandbox->warnings);
    strv_done(&sandbox->secrets);
    record_done(&sandbox->record);
}

/* A fork has its snapshot's variables and user, beneath its own. All else is its own policy. */
static int fork_snapshot(const struct store *store, const char *name, struct new_sandbox *sandbox,
                         struct err *err)
{
    struct record *record = &sandbox->record;
    AUTO_RECORD struct record snapshot = {0};
    struct process_settings *own = &record->settings.process;
    struct process_settings *inherited = &snapshot.settings.process;
    if (snapshot_read(store, name, &snapshot, err) < 0 ||
        snapshot_adopt(&snapshot, record, err) < 0)
        return -1;
    record->snapshot = string_copy(name);
    /* What one operator set may be a secret, which another's tool calls must not get. */
    strv_put_beneath(&own->env, record->server ? &inherited->call_env : &inherited->env);
    strv_put_beneath(&own->call_env, &inherited->call_env);
    if (!own->user)
        own->user = TAKE(inherited->user);
    const struct runtime_traits *then =
        settings_runtime_traits(snapshot.settings.hardening.runtime);
    if (!record->settings.hardening.runtime && then->isolation > 0)
        strv_format(&sandbox->warnings,
                    "the snapshot '%s' was taken under --runtime %s, but this fork runs on the "
                    "host's kernel. Give --runtime to choose.",
                    name, then->name);
    return 0;
}

static bool is_root(const char *user)
{
    return !*user || text_equal(user, "0") || text_equal(user, "root") || text_equal(user, "0:0") ||
           text_equal(user, "root:root");
}

static void check_user(const struct store *store, struct new_sandbox *sandbox)
{
    char **user = &sandbox->record.image.user;
    if (!*user || (!is_root(*user) && !idmap_is_single(&store->map)))
        return;
    if (!is_root(*user) && !sandbox->record.settings.process.user)
        strv_format(&sandbox->warnings,
                    "the image's user '%s' cannot exist without a range in /etc/subuid, so "
                    "commands run as the sandbox's root. See `cowfold doctor`.",
                    *user);
    string_set(user, NULL);
}

/* The hold comes first, and lasts until a record in the store names what was chosen. */
static int choose_image(struct task *task, const struct store *store,
                        const struct pull_request *request, struct new_sandbox *sandbox,
                        struct err *err)
{
    if (text_equal(request->reference, IMAGE_HOST)) {
        image_host(&sandbox->record.image);
        return 0;
    }
    bool forks = text_after(request->reference, SNAPSHOT_PREFIX);
    sandbox->image_hold = (forks ? snapshot_hold : image_hold)(task, store, err);
    if (sandbox->image_hold < 0)
        return -1;
    if (forks)
        return fork_snapshot(store, snapshot_name(request->reference), sandbox, err);
    if (pull_obtain(task, store, request, &sandbox->record.image, err) < 0)
        return -1;
    check_user(store, sandbox);
    return 0;
}

static int take_order(struct runtime *runtime, const struct sandbox_order *order,
                      struct new_sandbox *sandbox, struct err *err)
{
    struct record *record = &sandbox->record;
    const char *name = order->settings->life.name;
    string_set(&record->server, order->server);
    string_set(&record->step_output, order->step_output);
    record->persistent = order->persistent;
    record->keeps_work = order->keeps_work && !order->persistent &&
                         mount_settings_holds_changes(&order->settings->mounts);
    record->as_served = order->as_served;
    settings_copy(order->settings, &record->settings);
    if ((name && settings_check_name("sandbox", name, err) < 0) ||
        (record->keeps_work && !(record->unsynced = snapshot_boot_id(err))))
        return -1;
    return limits_settle(&runtime->cgroups, &runtime->store.map, &order->defaults, record,
                         &sandbox->warnings, err);
}

/* They are built for the host's libraries. */
static void check_toolchains(struct new_sandbox *sandbox)
{
    struct mount_settings *mounts = &sandbox->record.settings.mounts;
    if (!mount_settings_has_toolchains(mounts) || text_equal(sandbox->record.image.id, IMAGE_HOST))
        return;
    strv_format(&sandbox->warnings, "only the image `host` shows the host's toolchains, not '%s'.",
                sandbox->record.image.name);
    mount_settings_drop_toolchains(mounts);
}

static bool is_published(const struct strv *ports, const struct net_publish *one)
{
    struct net_publish publish;
    STRV_FOREACH (text, ports)
        if (net_publish_parse(text, &publish, &(struct err){0}) == 0 && publish.udp == one->udp &&
            one->port >= publish.port && one->port < publish.port + publish.count)
            return true;
    return false;
}

/* An image names ports of the sandbox, and never the host's port or address. */
static int publish_exposed(const struct store *store, struct new_sandbox *sandbox, struct err *err)
{
    struct net_settings *network = &sandbox->record.settings.network;
    AUTO_STRV struct strv exposed = {0};
    const cJSON *item;
    bool udp = settings_runtime_traits(sandbox->record.settings.hardening.runtime)->publishes_udp;
    if (!network->publish_all)
        return 0;
    AUTO_JSON cJSON *config = image_read_config(store, sandbox->record.image.id, err);
    if (!config)
        return -1;
    strv_add_all(&exposed, &network->exposed);
    cJSON_ArrayForEach (item, json_get(json_get(config, "config"), "ExposedPorts"))
        STRV_ADD(&exposed, item->string);
    if (exposed.count > NET_PORTS_MAX)
        return err_set(err, ERR_ARGUMENT, "Publish those that you need with -p.",
                       "more than %d ports are exposed", NET_PORTS_MAX);
    STRV_FOREACH (text, &exposed) {
        struct net_publish publish;
        if (strchr(text, ':') || net_publish_parse(text, &publish, &(struct err){0}) < 0 ||
            (publish.udp && !udp))
            strv_format(&sandbox->warnings, "-P passes over '%.100s', which cannot be published.",
                        text);
        else if (publish.count > 1 || !is_published(&network->ports, &publish))
            strv_add(&network->ports, text);
    }
    return 0;
}

int sandbox_plan(struct task *task, struct runtime *runtime, const struct sandbox_order *order,
                 struct new_sandbox *sandbox, struct err *err)
{
    /* Limits come first: a refusal should not follow a long pull, and on cgroup v2 we must still be
     * alone in our cgroup. */
    sandbox->bad_order = take_order(runtime, order, sandbox, err) < 0;
    if (sandbox->bad_order)
        return -1;
    if (order->ready)
        args_copy(image_fields, order->ready, &sandbox->record.image);
    else if (choose_image(task, &runtime->store, &order->image, sandbox, err) < 0)
        return -1;
    check_toolchains(sandbox);
    return publish_exposed(&runtime->store, sandbox, err);
}

int sandbox_await(struct task *task, struct new_sandbox *sandbox, struct err *err)
{
    AUTO(description_done) struct description ready = {0};
    int result =
        sandbox->launch.socket < 0 ? 0 : call_receive(task, &sandbox->launch, &ready, NULL, err);
    strv_add_all(&sandbox->warnings, &ready.warnings);
    call_close(&sandbox->launch);
    return result;
}

int sandbox_create(struct task *task, struct runtime *runtime, struct new_sandbox *sandbox,
                   bool early, struct err *err)
{
    struct record *record = &sandbox->record;
    char id[UUID_SIZE];
    uuid_generate(id);
    string_set(&record->id, id);
    record->created = clock_wall();
    net_secret_lend_literals(&sandbox->secrets, true);
    int started = keeper_start(task, runtime, record, false, &sandbox->launch, err);
    net_secret_lend_literals(&sandbox->secrets, false);
    bool listens =
        started == 0 && call_receive(task, &sandbox->launch, &sandbox->description, NULL, err) == 0;
    fd_close(&sandbox->image_hold);
    if (listens && (early || sandbox_await(task, sandbox, err) == 0))
        return 0;
    /* If it was we who failed, the keeper may have started a sandbox that nobody can find. */
    call_close(&sandbox->launch);
    if (!record->settings.life.name)
        sandbox_destroy(task, runtime, id, &(struct err){0});
    return -1;
}

int sandbox_resume(struct task *task, struct runtime *runtime, const struct sandbox_order *order,
                   const struct record *kept, struct new_sandbox *sandbox, struct err *err)
{
    struct record *record = &sandbox->record;
    /* The keeper reads all else from the store, once it has the lock. */
    record->id = string_copy(kept->id);
    args_copy(image_fields, &kept->image, &record->image);
    if (take_order(runtime, order, sandbox, err) < 0)
        return -1;
    check_toolchains(sandbox);
    if (keeper_start(task, runtime, record, true, &sandbox->launch, err) < 0 ||
        call_receive(task, &sandbox->launch, &sandbox->description, NULL, err) < 0)
        return -1;
    return sandbox_await(task, sandbox, err);
}
