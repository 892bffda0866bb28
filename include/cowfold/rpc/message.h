/* The parts of a JSON-RPC 2.0 message. */
#pragma once

#include "cowfold/base/json.h"

enum rpc_error {
    RPC_PARSE_ERROR = -32700,
    RPC_INVALID_REQUEST = -32600,
    RPC_UNKNOWN_METHOD = -32601,
    RPC_INVALID_PARAMS = -32602,
    RPC_INTERNAL_ERROR = -32603,
    RPC_FAILED = -32000,
    /* MCP's own. */
    RPC_NO_RESOURCE = -32002,
    RPC_UNKNOWN_VERSION = -32022,
};

/* Whether this is a string or a number, as ids and progress tokens are. */
bool rpc_is_id(const cJSON *id);
bool rpc_same_id(const cJSON *left, const cJSON *right);

/* A copy to send back, or NULL if it is no id. */
cJSON *rpc_echo(const cJSON *id);

/* The start of a message. Without a usable `id` it has none. */
cJSON *rpc_envelope(const cJSON *id);

/* Fails unless this is a request or a notification. */
int rpc_check_request(const cJSON *message, struct err *err);

/* What can still be read of a line that json_parse refused, or NULL. With its id, the client learns
 * of the failure at once instead of at its timeout. */
cJSON *rpc_salvage(const char *text, size_t length);
