#include "call.h"

#include <string.h>

#include "cowfold/base/text.h"
#include "cowfold/rpc/message.h"

#define ENCODED_MOST (((size_t)API_CHUNK + 2) / 3 * 4)

void piece_done(struct piece *piece)
{
    buf_done(&piece->bytes);
    json_release(&piece->entry);
}

static const char *judge_input(const struct api_call *call, const cJSON *params)
{
    const char *data = json_string(params, "data");
    if (cJSON_GetArraySize(call->inbox) >= API_WINDOW)
        return "more input came than the window has room for";
    if (!data && json_get(params, "data"))
        return "the data of an input is not a string";
    return data && strlen(data) > ENCODED_MOST ? "a piece of input is over 64 KiB" : NULL;
}

void api_call_notice(struct api_call *call, const char *method, cJSON *params)
{
    if (text_equal(method, "ack") && call->unacknowledged > 0)
        call->unacknowledged--;
    if (text_equal(method, "input") && !call->cancelled &&
        !(call->fault = judge_input(call, params))) {
        cJSON *piece = json_add(call->inbox, NULL, json_object());
        json_move(piece, params, "data");
        json_move(piece, params, "entry");
        json_move(piece, params, "end");
    }
    call->cancelled |= call->fault || text_equal(method, "cancel");
    if (call->cancelled && !call->shielded)
        task_cancel(call->task);
    task_notify(&call->changed);
}

int api_call_check(const struct api_call *call, struct err *err)
{
    if (call->fault)
        return err_set(err, ERR_ARGUMENT, "See STREAMS in cowfold-api(7).", "%s", call->fault);
    if (call->cancelled || task_cancelled(call->task))
        return err_set(err, ERR_CANCELLED, "", "the call was cancelled");
    return 0;
}

/* Returns the message, and its parameters in *params. */
static cJSON *notification(const struct api_call *call, const char *method, cJSON **params)
{
    cJSON *message = rpc_envelope(NULL);
    json_add_string(message, "method", method);
    *params = json_add(message, "params", json_object());
    json_add(*params, "id", rpc_echo(json_get(call->request, "id")));
    return message;
}

int api_call_input(struct api_call *call, struct piece *piece, struct err *err)
{
    while (api_call_check(call, err) == 0 && !call->inbox->child)
        task_await(call->task, &call->changed, NULL, 0, NO_DEADLINE);
    if (api_call_check(call, err) < 0)
        return -1;
    AUTO_JSON cJSON *taken = cJSON_DetachItemFromArray(call->inbox, 0);
    const char *data = json_string(taken, "data");
    piece_done(piece);
    *piece = (struct piece){.entry = json_copy(json_get(taken, "entry")),
                            .end = json_bool(taken, "end")};
    if (data &&
        (!text_base64_decode(&piece->bytes, data, strlen(data)) || piece->bytes.length > API_CHUNK))
        return err_set(err, ERR_ARGUMENT, "See STREAMS in cowfold-api(7).",
                       "a piece of input is not the base64 of at most 64 KiB");
    AUTO_JSON cJSON *ack = notification(call, "ack", &(cJSON *){NULL});
    outbox_send(&call->api->peer.outbox, ack);
    return 0;
}

int api_call_output(struct api_call *call, const char *stream, const cJSON *entry, const char *data,
                    size_t length, struct err *err)
{
    while (api_call_check(call, err) == 0 && call->unacknowledged >= API_WINDOW)
        task_await(call->task, &call->changed, NULL, 0, NO_DEADLINE);
    if (api_call_check(call, err) < 0)
        return -1;
    cJSON *params;
    AUTO_JSON cJSON *message = notification(call, "output", &params);
    AUTO_BUF struct buf encoded = {0};
    text_base64_encode(&encoded, data, length);
    json_add_string(params, "stream", stream);
    json_add(params, "entry", json_copy(entry));
    json_add_string(params, "data", length ? encoded.data : NULL);
    call->unacknowledged++;
    outbox_send(&call->api->peer.outbox, message);
    return 0;
}
