/* MCP's methods, in both eras: the handshake one, and 2026-07-28, where each request names its
 * version. Framing and concurrency are server.h's. */
#pragma once

#include "cowfold/rpc/message.h"
#include "elicitation.h"

struct protocol {
    struct session session;
    struct elicitation elicitation;
    bool batches; /* only 2025-03-26 has them */
    /* Sends a notification, if the client is keeping up. */
    void (*notify)(struct protocol *protocol, const cJSON *message);
};

/* A response that carries an error. Without a usable `id` it has none. */
cJSON *protocol_error(const cJSON *id, enum rpc_error code, const struct err *err);

/* The response to a well-formed request. */
cJSON *protocol_answer(struct task *task, struct protocol *protocol, const cJSON *request);
