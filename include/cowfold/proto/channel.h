/* Messages between a front and a keeper: a 32-bit length and a JSON object, on a non-blocking unix
 * stream socket, with descriptors attached. A failure is {"error": ...}, from json_from_err. */
#pragma once

#include "cowfold/base/json.h"
#include "cowfold/base/task.h"

#define CHANNEL_MESSAGE_MAX ((uint32_t)64 << 20)

/* An object whose "op" is `op`. */
cJSON *channel_request(const char *op);

int channel_send(struct task *task, int socket, const cJSON *message, const int *fds, size_t count,
                 struct err *err);
int channel_send_error(struct task *task, int socket, const struct err *failure);

/* Fills all `count` slots of `fds`, with -1 where none came. A failure that the peer sent comes
 * back in `err`, and a closed connection is ECONNRESET in err->number. */
cJSON *channel_receive(struct task *task, int socket, int *fds, size_t count, struct err *err);
