#include "cowfold/rpc/message.h"

#include "cowfold/base/text.h"

#define SALVAGE_MOST ((size_t)1 << 20)

bool rpc_is_id(const cJSON *id)
{
    return id && (cJSON_IsString(id) || cJSON_IsNumber(id));
}

bool rpc_same_id(const cJSON *left, const cJSON *right)
{
    return rpc_is_id(left) && rpc_is_id(right) && left->type == right->type &&
           text_equal(left->valuestring, right->valuestring);
}

/* A number goes back as its source text, which a double might not reproduce. */
cJSON *rpc_echo(const cJSON *id)
{
    if (!rpc_is_id(id))
        return NULL;
    return cJSON_IsNumber(id) ? memory_check(cJSON_CreateRaw(id->valuestring)) : json_copy(id);
}

cJSON *rpc_envelope(const cJSON *id)
{
    cJSON *message = json_object();
    json_add_string(message, "jsonrpc", "2.0");
    json_add(message, "id", rpc_echo(id));
    return message;
}

int rpc_check_request(const cJSON *message, struct err *err)
{
    const cJSON *id = json_get(message, "id");
    if (json_string(message, "method") && text_equal(json_string(message, "jsonrpc"), "2.0") &&
        (!id || rpc_is_id(id)))
        return 0;
    return err_set(
        err, ERR_ARGUMENT,
        "Send an object with jsonrpc \"2.0\", a method, and a string or number as its id.",
        "this is not a JSON-RPC 2.0 request");
}

cJSON *rpc_salvage(const char *text, size_t length)
{
    return length < SALVAGE_MOST ? json_parse_own(text, length, &(struct err){0}) : NULL;
}
