#include "serve.h"

#include "connection.h"
#include "cowfold/base/text.h"
#include "cowfold/proto/channel.h"

/* Each reads the request, calls the handler, and writes the reply. */
#define DEFINE_ADAPTER(name, op, request, reply, ...)                                              \
    static cJSON *adapt_##name(struct connection *connection, const cJSON *body, struct err *err)  \
    {                                                                                              \
        AUTO(request##_done) struct request asked = {0};                                           \
        AUTO(reply##_done) struct reply answer = {0};                                              \
        if (message_from_json(request##_fields, body, &asked, err) < 0 ||                          \
            serve_##name(connection, &asked, &answer, err) < 0)                                    \
            return NULL;                                                                           \
        return message_to_json(reply##_fields, &answer);                                           \
    }
KEEPER_REQUESTS(DEFINE_ADAPTER)

#define LIST_ADAPTER(name, ...) {&request_##name, adapt_##name},
static const struct {
    const struct request_type *type;
    cJSON *(*adapt)(struct connection *connection, const cJSON *body, struct err *err);
} adapters[] = {KEEPER_REQUESTS(LIST_ADAPTER)};

static cJSON *dispatch(struct connection *connection, const cJSON *body, struct err *err)
{
    const char *op = json_string(body, "op");
    for (size_t i = 0; i < COUNT(adapters); i++) {
        if (!text_equal(adapters[i].type->op, op))
            continue;
        bool uses = adapters[i].type->traits & REQUEST_USES;
        if (uses && connection_check(connection, err) < 0)
            return NULL;
        if (uses) {
            processes_note_use(connection->keeper->processes);
            disk_watch_make_room(connection->keeper->disk);
        }
        return adapters[i].adapt(connection, body, err);
    }
    err_set(err, ERR_UNSUPPORTED, "Stop the sandbox, so that this cowfold starts it afresh.",
            "the sandbox was started by an older cowfold, which cannot '%.40s'", op ? op : "");
    return NULL;
}

/* Returns whether another may follow. */
static bool serve_request(struct connection *connection)
{
    struct task *task = connection->task;
    struct err err;
    connection->again = false;
    AUTO_JSON cJSON *body =
        channel_receive(task, connection->socket, connection->fds, FD_PASS_MAX, &err);
    AUTO_JSON cJSON *reply = body ? dispatch(connection, body, &err) : NULL;
    if (body && connection->socket >= 0 &&
        (!reply || channel_send(task, connection->socket, reply, NULL, 0, &err) < 0))
        channel_send_error(task, connection->socket, &err);
    for (size_t i = 0; i < FD_PASS_MAX; i++)
        fd_close(&connection->fds[i]);
    return connection->again;
}

static void serve_connection(struct task *task, void *opaque)
{
    AUTO_FREE struct connection *connection = opaque;
    connection->task = task;
    while (serve_request(connection) &&
           task_wait(task, connection->socket, POLLIN, NO_DEADLINE) == 0)
        continue;
    fd_close(&connection->socket);
    /* Or the keeper would stay that large, and be slow to fork. */
    if (connection->bulky)
        memory_give_back();
}

static void start_task(const struct keeper *keeper, int socket, task_function *function)
{
    struct connection *connection = memory_new(sizeof *connection);
    *connection = (struct connection){.keeper = keeper, .socket = socket};
    task_start(keeper->loop, function, connection);
}

static void accept_fronts(struct task *task, void *opaque)
{
    AUTO_FREE struct connection *listening = opaque;
    AUTO_CLOSE int listener = listening->socket;
    for (int socket; (socket = task_accept(task, listener)) >= 0;)
        start_task(listening->keeper, socket, serve_connection);
}

void serve_fronts(const struct keeper *keeper, int listener)
{
    start_task(keeper, listener, accept_fronts);
}
