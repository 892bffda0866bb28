/* Starting a keeper. It is a fork of the front and not a new program, which saves a millisecond. */
#include <sys/socket.h>
#include <unistd.h>

#include "cowfold/backend/root.h"
#include "cowfold/base/text.h"
#include "cowfold/base/uuid.h"
#include "cowfold/client/sandbox.h"
#include "cowfold/keeper/keeper.h"
#include "cowfold/proto/channel.h"
#include "cowfold/store/limits.h"
#include "cowfold/store/snapshot.h"

int runtime_open(struct runtime *runtime, const struct settings *settings, struct err *err)
{
    return runtime->store.fd >= 0 ? 0 : store_open(settings->general.store, &runtime->store, err);
}

void runtime_close(struct runtime *runtime)
{
    store_close(&runtime->store);
    cgroup_host_done(&runtime->cgroups);
    fd_close(&runtime->program);
    fd_close(&runtime->launching);
    fd_close(&runtime->lifeline);
    fd_close(&runtime->lifeline_hold);
}

void runtime_end_sandboxes(struct runtime *runtime, int64_t deadline)
{
    fd_close(&runtime->lifeline);
    /* They see the end of file now, and we see it when the last of them has exited. */
    if (shutdown(runtime->lifeline_hold, SHUT_WR) == 0)
        task_wait(NULL, runtime->lifeline_hold, POLLIN, deadline);
}

static bool is_root(const char *user)
{
    return !*user || text_equal(user, "0") || text_equal(user, "root") || text_equal(user, "0:0") ||
           text_equal(user, "root:root");
}

/* A fork has its snapshot's variables and user, beneath its own. All else is its own policy. */
static int fork_snapshot(const struct store *store, const char *name, struct record *record,
                         struct err *err)
{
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
    return 0;
}

int sandbox_choose_image(struct task *task, struct runtime *runtime,
                         const struct pull_request *request, struct record *record,
                         struct strv *warnings, struct err *err)
{
    struct image *image = &record->image;
    if (text_after(request->reference, SNAPSHOT_PREFIX))
        return fork_snapshot(&runtime->store, snapshot_name(request->reference), record, err);
    if (text_equal(request->reference, IMAGE_HOST))
        root_host_image(image);
    else if (pull_obtain(task, &runtime->store, request, image, err) < 0)
        return -1;
    if (!image->user || (!is_root(image->user) && !idmap_is_single(&runtime->store.map)))
        return 0;
    if (!is_root(image->user) && !record->settings.process.user)
        strv_format(
            warnings,
            "the image's user '%s' cannot exist without a range in /etc/subuid, so commands "
            "run as the sandbox's root. See `cowfold doctor`.",
            image->user);
    string_set(&image->user, NULL);
    return 0;
}

/* Returns the socket that the keeper reports on. */
static int start_keeper(struct runtime *runtime, struct record *record, bool resume,
                        struct err *err)
{
    AUTO_CLOSE int ours = -1;
    AUTO_CLOSE int theirs = -1;
    if (runtime->program < 0 && (runtime->program = launch_load_program(err)) < 0)
        return -1;
    bool needs_lifeline = !record->persistent && runtime->lifeline < 0;
    pid_t pid =
        (needs_lifeline && fd_pair(SOCK_STREAM, &runtime->lifeline, &runtime->lifeline_hold) < 0) ||
                fd_pair(SOCK_STREAM | SOCK_NONBLOCK, &ours, &theirs) < 0
            ? -1
            : fork();
    if (pid < 0)
        return err_errno(err, NULL, "cannot start the sandbox's keeper");
    if (pid == 0)
        keeper_main(&(struct keeper_start){.store = &runtime->store,
                                           .cgroups = &runtime->cgroups,
                                           .record = record,
                                           .resume = resume,
                                           .program = runtime->program,
                                           .lifeline = record->persistent ? -1 : runtime->lifeline,
                                           .creator = theirs});
    return fd_take(&ours);
}

static int await_init(struct task *task, int keeper, struct err *err)
{
    AUTO_JSON cJSON *ready = channel_receive(task, keeper, NULL, 0, err);
    return ready ? 0 : -1;
}

static cJSON *await_launch(struct task *task, int keeper, struct err *err)
{
    AUTO_JSON cJSON *description = keeper < 0 ? NULL : channel_receive(task, keeper, NULL, 0, err);
    return description && await_init(task, keeper, err) == 0 ? TAKE(description) : NULL;
}

static int start_new(struct runtime *runtime, struct record *record, struct err *err)
{
    char id[UUID_SIZE];
    const char *name = record->settings.life.name;
    if (name && settings_check_name("sandbox", name, err) < 0)
        return -1;
    uuid_generate(id);
    string_set(&record->id, id);
    record->created = clock_wall();
    return start_keeper(runtime, record, false, err);
}

cJSON *sandbox_create(struct task *task, struct runtime *runtime, struct record *record,
                      struct err *err)
{
    AUTO_CLOSE int keeper = start_new(runtime, record, err);
    cJSON *description = await_launch(task, keeper, err);
    if (description || keeper < 0 || record->settings.life.name)
        return description;
    /* If it was we who failed, the keeper may have started a sandbox that nobody can find. */
    fd_close(&keeper);
    sandbox_destroy(task, runtime, record->id, &(struct err){0});
    return NULL;
}

cJSON *sandbox_begin(struct runtime *runtime, struct record *record, struct err *err)
{
    runtime->launching = start_new(runtime, record, err);
    return runtime->launching < 0 ? NULL : channel_receive(NULL, runtime->launching, NULL, 0, err);
}

int sandbox_await(struct runtime *runtime, struct err *err)
{
    AUTO_CLOSE int keeper = fd_take(&runtime->launching);
    return keeper < 0 ? 0 : await_init(NULL, keeper, err);
}

int sandbox_resume(struct task *task, struct runtime *runtime, const char *id, struct err *err)
{
    AUTO_RECORD struct record record = {0};
    if (record_read(&runtime->store, id, &record, err) < 0)
        return -1;
    if (!record.persistent)
        return err_set(err, ERR_NOT_FOUND, "Make a new one. Only a named sandbox starts again.",
                       "the sandbox %s has ended", id);
    if (limits_renew(&runtime->cgroups, &runtime->store.map, &record, err) < 0)
        return -1;
    AUTO_CLOSE int keeper = start_keeper(runtime, &record, true, err);
    AUTO_JSON cJSON *description = await_launch(task, keeper, err);
    return description ? 0 : -1;
}
