/* Talking to a sandbox's keeper. */
#include "cowfold/client/sandbox.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/text.h"
#include "cowfold/proto/channel.h"
#include "cowfold/store/snapshot.h"

/* For a keeper that holds the lock but has no socket, because it is starting or ending. */
#define KEEPER_PATIENCE 60000
#define RETRY_INTERVAL 5

/* Through the store's descriptor, because a socket's path may have only 107 bytes. Sets errno. */
static int try_connect(const struct store *store, const char *id)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/sandboxes/%s/socket",
             store->fd, id);
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof address) < 0)
        return -1;
    return fd_take(&fd);
}

static int pause_for_keeper(struct task *task, const char *id, int64_t deadline, struct err *err)
{
    errno = ETIMEDOUT;
    if (clock_now() > deadline || task_poll(task, NULL, 0, clock_deadline(RETRY_INTERVAL)) < 0)
        return err_errno(err, NULL, "the keeper of sandbox %s does not answer", id);
    return 0;
}

int sandbox_connect(struct task *task, struct runtime *runtime, const char *id, struct err *err)
{
    for (int64_t deadline = clock_deadline(KEEPER_PATIENCE);;) {
        int fd = try_connect(&runtime->store, id);
        if (fd >= 0)
            return fd;
        if (errno != ENOENT && errno != ECONNREFUSED && errno != EAGAIN)
            return err_errno(err, NULL, "cannot connect to the sandbox %s", id);
        if (!record_is_running(&runtime->store, id)) {
            if (sandbox_resume(task, runtime, id, err) == 0 && clock_now() < deadline)
                continue;
            if (err->code != ERR_EXISTS)
                return -1;
        }
        if (pause_for_keeper(task, id, deadline, err) < 0)
            return -1;
    }
}

static cJSON *exchange(struct task *task, int socket, const cJSON *request, const int *fds,
                       size_t count, struct err *err)
{
    if (socket < 0 || channel_send(task, socket, request, fds, count, err) < 0)
        return NULL;
    return channel_receive(task, socket, NULL, 0, err);
}

cJSON *sandbox_request(struct task *task, struct runtime *runtime, const char *id,
                       const cJSON *request, const int *fds, size_t count, struct err *err)
{
    AUTO_CLOSE int socket = sandbox_connect(task, runtime, id, err);
    return exchange(task, socket, request, fds, count, err);
}

/* Returns once the sandbox has no keeper, or its directory has gone. */
static int end_keeper(struct task *task, const struct store *store, const char *id, bool discard,
                      struct err *err)
{
    AUTO_JSON cJSON *request = channel_request("end");
    json_add_bool(request, "discard", discard);
    for (int64_t deadline = clock_deadline(KEEPER_PATIENCE);;) {
        AUTO_CLOSE int socket = try_connect(store, id);
        cJSON_Delete(exchange(task, socket, request, NULL, 0, err));
        if (!record_is_running(store, id))
            return 0;
        if (pause_for_keeper(task, id, deadline, err) < 0)
            return -1;
    }
}

int sandbox_stop(struct task *task, struct runtime *runtime, const char *id, struct err *err)
{
    return end_keeper(task, &runtime->store, id, false, err);
}

int sandbox_destroy(struct task *task, struct runtime *runtime, const char *id, struct err *err)
{
    for (int64_t deadline = clock_deadline(KEEPER_PATIENCE);;) {
        if (end_keeper(task, &runtime->store, id, true, err) < 0)
            return -1;
        if (sandbox_remove_stopped(&runtime->store, id, err) == 0)
            return 0;
        /* Someone has started it again, or is looking at its lock. */
        if (err->code != ERR_EXISTS || pause_for_keeper(task, id, deadline, err) < 0)
            return -1;
    }
}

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
    describe_settings(record, description);
    return description;
}

cJSON *sandbox_describe(struct task *task, struct runtime *runtime, const struct record *record)
{
    AUTO_JSON cJSON *request = channel_request("describe");
    AUTO_CLOSE int socket = try_connect(&runtime->store, record->id);
    AUTO_JSON cJSON *live = exchange(task, socket, request, NULL, 0, &(struct err){0});
    cJSON *description = sandbox_summary(record, live ? "running" : "stopped");
    while (live && live->child)
        json_move(description, live, live->child->string);
    return description;
}
