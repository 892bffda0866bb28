/* Accepting fronts, and the table of what they may ask. */
#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "cowfold/base/text.h"
#include "cowfold/keeper/fs_diff.h"
#include "cowfold/keeper/keeper.h"
#include "cowfold/keeper/process.h"
#include "cowfold/keeper/workspace.h"
#include "cowfold/proto/channel.h"
#include "network.h"
#include "snapshots.h"

struct connection {
    struct keeper *keeper;
    int socket;
};

static void add_known(cJSON *object, const char *key, int64_t value)
{
    if (value >= 0)
        json_add_integer(object, key, value);
}

cJSON *keeper_describe(const struct keeper *keeper)
{
    cJSON *description = json_object();
    network_describe(keeper, description);
    return description;
}

static int serve_describe(struct keeper_request *request, struct err *err)
{
    const struct keeper *keeper = request->keeper;
    struct cgroup_usage used;
    (void)err;
    cgroup_read_usage(&keeper->cgroup, &used);
    network_describe(keeper, request->reply);
    json_add_integer(request->reply, "idleMs",
                     keeper_is_idle(keeper) ? clock_now() - keeper->last_used : -1);
    cJSON *usage = json_add(request->reply, "usage", json_object());
    add_known(usage, "processes", process_count(keeper, SIZE_MAX));
    add_known(usage, "memoryBytes", used.memory);
    add_known(usage, "peakMemoryBytes", used.memory_peak);
    add_known(usage, "oomKills", cgroup_oom_kills(&keeper->cgroup));
    add_known(usage, "throttledPeriods", used.throttled);
    add_known(usage, "forksRefused", used.forks_refused);
    return 0;
}

/* There is no reply: the connection closes when the sandbox is gone. */
static int serve_end(struct keeper_request *request, struct err *err)
{
    bool discard = json_bool(request->body, "discard");
    (void)err;
    buf_add(&request->keeper->mourners, &(int){fd_take(&request->socket)}, sizeof(int));
    keeper_end(request->keeper, discard, discard ? "was removed" : "was stopped");
    return 0;
}

/* The reply has every denial there has been, a survivor's last included. */
static int serve_kill_all(struct keeper_request *request, struct err *err)
{
    process_kill(request->task, request->keeper, NULL);
    if (process_signal(request->keeper, NULL, 0, true) > 0)
        return err_set(err, ERR_TIMEOUT, "Remove the sandbox.",
                       "some of the sandbox's processes would not die");
    network_report(request->task, request->keeper, (struct network_mark){0}, request->reply);
    return 0;
}

static const struct keeper_handler own_handlers[] = {
    {"kill-all", serve_kill_all},
    {"describe", serve_describe},
    {"end", serve_end},
    {0},
};

static int dispatch(struct keeper_request *request, struct err *err)
{
    static const struct keeper_handler *const tables[] = {
        process_run_handlers, own_handlers,     process_background_handlers,
        workspace_handlers,   fs_diff_handlers, seal_handlers,
    };
    const char *op = json_string(request->body, "op");
    for (size_t i = 0; i < COUNT(tables); i++)
        for (const struct keeper_handler *handler = tables[i]; handler->op; handler++) {
            if (!text_equal(handler->op, op))
                continue;
            /* Looking at a sandbox does not keep it alive. */
            if (handler->serve != serve_describe)
                request->keeper->last_used = clock_now();
            return handler->serve(request, err);
        }
    return err_set(err, ERR_SYSTEM, "Stop the sandbox, so that this cowfold starts it afresh.",
                   "the sandbox's keeper is older than this cowfold, and cannot '%.40s'",
                   op ? op : "");
}

static void serve_connection(struct task *task, void *opaque)
{
    AUTO_FREE struct connection *connection = opaque;
    AUTO_JSON cJSON *reply = json_object();
    struct keeper_request request = {
        .task = task, .keeper = connection->keeper, .socket = connection->socket, .reply = reply};
    struct err err;
    AUTO_JSON cJSON *body = channel_receive(task, request.socket, request.fds, FD_PASS_MAX, &err);
    request.body = body;
    /* A handler that answers by itself takes the socket. */
    if (body &&
        (dispatch(&request, &err) < 0 ||
         (request.socket >= 0 && channel_send(task, request.socket, reply, NULL, 0, &err) < 0)))
        channel_send_error(task, request.socket, &err);
    fd_close(&request.socket);
    for (size_t i = 0; i < FD_PASS_MAX; i++)
        fd_close(&request.fds[i]);
}

static void start_connection(struct keeper *keeper, int socket, task_function *function)
{
    struct connection *connection = memory_new(sizeof *connection);
    *connection = (struct connection){keeper, socket};
    task_start(keeper->loop, function, connection);
}

static void accept_fronts(struct task *task, void *opaque)
{
    AUTO_FREE struct connection *listening = opaque;
    AUTO_CLOSE int listener = listening->socket;
    for (int socket; (socket = task_accept(task, listener)) >= 0;)
        start_connection(listening->keeper, socket, serve_connection);
}

void keeper_listen(struct keeper *keeper, int listener)
{
    start_connection(keeper, listener, accept_fronts);
}
