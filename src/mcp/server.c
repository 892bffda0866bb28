#include "cowfold/mcp/server.h"

#include <stdlib.h>

#include "cowfold/base/log.h"
#include "cowfold/base/text.h"
#include "cowfold/rpc/peer.h"
#include "cowfold/tools/pool.h"
#include "protocol.h"

#define CALLS_MOST 128
#define CALL_BYTES_MOST ((size_t)256 << 20) /* of all the requests being served */

/* The responses to one line. A batch's are sent together, when the last is ready. */
struct line {
    cJSON *responses;
    bool batch;
    size_t size;
    size_t holders;
};

struct rpc_call {
    struct rpc_call *next;
    struct server *server;
    struct line *line;
    struct task *task;
    cJSON *request;
};

struct server {
    struct protocol protocol; /* first, so that its callback can find the rest */
    struct peer peer;
    struct rpc_call *calls;
    size_t call_count;
    size_t call_bytes;
};

static void notify(struct protocol *protocol, const cJSON *message)
{
    struct outbox *outbox = &((struct server *)protocol)->peer.outbox;
    if (outbox_backlog(outbox) == 0)
        outbox_send(outbox, message);
}

static void release_line(struct server *server, struct line *line)
{
    if (--line->holders > 0)
        return;
    if (line->responses->child)
        outbox_send(&server->peer.outbox, line->batch ? line->responses : line->responses->child);
    server->call_bytes -= line->size;
    json_release(&line->responses);
    free(line);
}

static void serve_call(struct task *task, void *opaque)
{
    AUTO_FREE struct rpc_call *call = opaque;
    struct server *server = call->server;
    AUTO_JSON cJSON *response =
        task_cancelled(task) ? NULL : protocol_answer(task, &server->protocol, call->request);
    if (!task_cancelled(task))
        json_add(call->line->responses, NULL, TAKE(response));
    struct rpc_call **link = &server->calls;
    while (*link != call)
        link = &(*link)->next;
    *link = call->next;
    server->call_count--;
    json_release(&call->request);
    release_line(server, call->line);
}

static void refuse(struct line *line, const cJSON *id, enum rpc_error code, const char *cause,
                   const char *hint)
{
    struct err err;
    err_set(&err, ERR_ARGUMENT, hint, "%s", cause);
    json_add(line->responses, NULL, protocol_error(id, code, &err));
}

static void cancel(const struct server *server, const cJSON *id)
{
    for (const struct rpc_call *call = server->calls; call; call = call->next)
        if (rpc_same_id(json_get(call->request, "id"), id))
            task_cancel(call->task);
}

static void take_message(struct server *server, struct line *line, cJSON *owned)
{
    struct err err;
    AUTO_JSON cJSON *message = owned;
    const cJSON *id = json_get(message, "id");
    const char *method = json_string(message, "method");
    if (!json_get(message, "method") &&
        (json_get(message, "result") || json_get(message, "error"))) {
        elicitation_take(&server->protocol.elicitation, message);
    } else if (rpc_check_request(message, &err) < 0) {
        json_add(line->responses, NULL, protocol_error(id, RPC_INVALID_REQUEST, &err));
    } else if (!id) {
        if (text_equal(method, "notifications/cancelled"))
            cancel(server, json_get(json_get(message, "params"), "requestId"));
    } else if (server->call_count >= CALLS_MOST || server->call_bytes > CALL_BYTES_MOST) {
        refuse(line, id, RPC_INTERNAL_ERROR,
               "too many calls are running: the limit is 128, or 256 MiB of them",
               "Wait for some to finish, or cancel them.");
    } else {
        struct rpc_call *call = memory_new(sizeof *call);
        *call = (struct rpc_call){server->calls, server, line,
                                  task_start(server->peer.outbox.loop, serve_call, call),
                                  TAKE(message)};
        server->calls = call;
        server->call_count++;
        line->holders++;
    }
}

static void refuse_malformed(struct line *line, const char *text, size_t length,
                             const struct err *err)
{
    AUTO_JSON cJSON *loose = rpc_salvage(text, length);
    json_add(line->responses, NULL, protocol_error(json_get(loose, "id"), RPC_PARSE_ERROR, err));
}

static void take_line(void *owner, const char *text, size_t length)
{
    struct server *server = owner;
    struct err err;
    struct line *line = memory_new(sizeof *line);
    *line = (struct line){.responses = json_array(), .size = length, .holders = 1};
    server->call_bytes += length;
    AUTO_JSON cJSON *message = text ? json_parse(text, length, &err) : NULL;
    int members = cJSON_GetArraySize(message);
    line->batch =
        cJSON_IsArray(message) && server->protocol.batches && members > 0 && members <= CALLS_MOST;
    if (!text)
        refuse(line, NULL, RPC_INVALID_REQUEST, "a message is over the limit of 64 MiB",
               "Send a large file in parts, with append.");
    else if (!message)
        refuse_malformed(line, text, length, &err);
    else if (!line->batch)
        take_message(server, line, TAKE(message));
    while (message && line->batch && message->child)
        take_message(server, line, cJSON_DetachItemViaPointer(message, message->child));
    release_line(server, line);
}

static bool is_busy(const void *owner)
{
    return ((const struct server *)owner)->calls != NULL;
}

int server_run(const struct settings *settings, const struct strv *warnings, struct err *err)
{
    struct server server = {.protocol.notify = notify,
                            .peer = {.take_line = take_line, .is_busy = is_busy, .owner = &server}};
    if (peer_open(&server.peer, err) < 0)
        return -1;
    server.protocol.elicitation.outbox = &server.peer.outbox;
    session_start(&server.protocol.session, settings, warnings);
    log_line(LOG_INFO, "serving MCP on standard input and output");
    pool_fill(&server.protocol.session, server.peer.outbox.loop);
    loop_run(server.peer.outbox.loop);
    elicitation_done(&server.protocol.elicitation);
    session_end(&server.protocol.session);
    return peer_close(&server.peer, err);
}
