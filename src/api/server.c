/* From a line to a call, and from its outcome to a response. */
#include "cowfold/api/server.h"

#include <stdlib.h>

#include "cowfold/base/text.h"
#include "cowfold/rpc/message.h"
#include "methods.h"
#include "tools.h"

#define CALLS_MOST 1024
#define END_PATIENCE 1500
#define SEE_MANUAL "See cowfold-api(7)."

static void refuse(struct api *api, const cJSON *id, enum rpc_error code, const struct err *err)
{
    AUTO_JSON cJSON *response = rpc_envelope(id);
    cJSON *error = json_add(response, "error", json_object());
    json_add_integer(error, "code", code);
    json_add_string(error, "message", err->cause);
    cJSON *data = json_add(error, "data", json_object());
    json_add_string(data, "code", method_error_names[err->code]);
    json_add_string(data, "hint", err->hint);
    outbox_send(&api->peer.outbox, response);
}

/* Returns 0, or the code of the error. */
static int answer(struct api_call *call, struct err *err)
{
    const char *name = json_string(call->request, "method");
    cJSON *params = json_get(call->request, "params");
    const struct method *method = method_next(NULL);
    while (method && !text_equal(method->name, name))
        method = method_next(method);
    if (!method) {
        err_set(err, ERR_UNSUPPORTED, "Check the name, or install a newer cowfold.",
                "there is no method '%.100s'", name);
        return RPC_UNKNOWN_METHOD;
    }
    if (params && !cJSON_IsObject(params))
        err_set(err, ERR_ARGUMENT, SEE_MANUAL, "the parameters are not an object");
    else if (api_call_check(call, err) == 0 && method_invoke(method, call, params, err) == 0)
        return 0;
    /* However a wait came to fail, this is why. */
    api_call_check(call, err);
    return err->code == ERR_ARGUMENT ? RPC_INVALID_PARAMS : RPC_FAILED;
}

static void serve_call(struct task *task, void *opaque)
{
    AUTO_FREE struct api_call *call = opaque;
    struct api *api = call->api;
    const cJSON *id = json_get(call->request, "id");
    struct err err;
    (void)task;
    int code = answer(call, &err);
    if (code) {
        refuse(api, id, code, &err);
    } else {
        AUTO_JSON cJSON *response = rpc_envelope(id);
        json_add(response, "result", TAKE(call->result));
        outbox_send(&api->peer.outbox, response);
    }
    struct api_call **link = &api->calls;
    while (*link != call)
        link = &(*link)->next;
    *link = call->next;
    api->call_count--;
    record_done(&call->record);
    json_release(&call->request);
    json_release(&call->options);
    json_release(&call->result);
    json_release(&call->inbox);
}

static struct api_call *find_call(const struct api *api, const cJSON *id)
{
    struct api_call *call = api->calls;
    while (call && !rpc_same_id(json_get(call->request, "id"), id))
        call = call->next;
    return call;
}

static int admit(const struct api *api, const cJSON *id, struct err *err)
{
    if (find_call(api, id))
        return err_set(err, ERR_ARGUMENT, "Give each call an id of its own.",
                       "a call with that id is in progress");
    if (api->call_count >= CALLS_MOST)
        return err_set(err, ERR_POLICY, "Wait for some to finish, or cancel them.",
                       "%d calls are in progress, which is the limit", CALLS_MOST);
    return 0;
}

static void take_line(void *owner, const char *text, size_t length)
{
    struct api *api = owner;
    struct err err;
    if (!text)
        err_set(&err, ERR_ARGUMENT, "Send bulk as input.", "a message is over 64 MiB");
    AUTO_JSON cJSON *message = text ? json_parse(text, length, &err) : NULL;
    const cJSON *id = json_get(message, "id");
    if (!message) {
        AUTO_JSON cJSON *loose = text ? rpc_salvage(text, length) : NULL;
        refuse(api, json_get(loose, "id"), RPC_PARSE_ERROR, &err);
    } else if (rpc_check_request(message, &err) < 0 || (id && admit(api, id, &err) < 0)) {
        refuse(api, id, RPC_INVALID_REQUEST, &err);
    } else if (id) {
        struct api_call *call = memory_new(sizeof *call);
        *call = (struct api_call){.next = api->calls,
                                  .api = api,
                                  .task = task_start(api->peer.outbox.loop, serve_call, call),
                                  .request = TAKE(message),
                                  .options = json_object(),
                                  .result = json_object(),
                                  .inbox = json_array()};
        api->calls = call;
        api->call_count++;
    } else {
        /* One that crosses its call's response on the way is dropped. */
        cJSON *params = json_get(message, "params");
        struct api_call *call = find_call(api, json_get(params, "id"));
        if (call)
            api_call_notice(call, json_string(message, "method"), params);
    }
}

/* The end of the input may be the client's death, so no call is given time to finish. */
int api_serve(const struct api_config *config, struct err *err)
{
    struct api api = {
        .peer = {.take_line = take_line, .owner = &api}, .config = config, .runtime = RUNTIME_NONE};
    if (peer_open(&api.peer, err) < 0)
        return -1;
    loop_run(api.peer.outbox.loop);
    api_tools_forget(&api, NULL);
    runtime_end_sandboxes(&api.runtime, clock_deadline(END_PATIENCE));
    runtime_close(&api.runtime);
    json_release(&api.general);
    return peer_close(&api.peer, err);
}
