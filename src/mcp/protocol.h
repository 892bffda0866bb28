/* MCP's methods, in both eras: the handshake one, and 2026-07-28, where each request names its
 * version. Framing and concurrency are server.h's. */
#pragma once

#include "cowfold/tools/tool.h"

enum rpc_error {
    RPC_PARSE_ERROR = -32700,
    RPC_INVALID_REQUEST = -32600,
    RPC_UNKNOWN_METHOD = -32601,
    RPC_INVALID_PARAMS = -32602,
    RPC_INTERNAL_ERROR = -32603,
    RPC_NO_RESOURCE = -32002,
    RPC_UNKNOWN_VERSION = -32022,
};

struct protocol {
    struct session session;
    bool batches; /* only 2025-03-26 has them */
    /* Sends a notification, if the client is keeping up. */
    void (*notify)(struct protocol *protocol, const cJSON *message);
};

/* Whether this is a string or a number, as ids and progress tokens are. */
bool protocol_is_id(const cJSON *id);
bool protocol_same_id(const cJSON *left, const cJSON *right);

/* A response that carries an error. Without a usable `id` it has none. */
cJSON *protocol_error(const cJSON *id, enum rpc_error code, const struct err *err);

/* The response to a well-formed request. */
cJSON *protocol_answer(struct task *task, struct protocol *protocol, const cJSON *request);
