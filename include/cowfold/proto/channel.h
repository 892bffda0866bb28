/* Messages between our processes: a 32-bit length and a JSON object, on a non-blocking unix
 * stream socket, with descriptors attached. A failure is {"error": ...}, from json_from_err. */
#pragma once

#include "cowfold/base/json.h"
#include "cowfold/base/task.h"

#define CHANNEL_MESSAGE_MAX ((uint32_t)64 << 20)

int channel_send(struct task *task, int socket, const cJSON *message, const int *fds, size_t count,
                 struct err *err);
int channel_send_error(struct task *task, int socket, const struct err *failure);

/* Fills all `count` slots of `fds`, with -1 where none came. A failure that the peer sent comes
 * back in `err`, and a closed connection is ECONNRESET in err->number. */
cJSON *channel_receive(struct task *task, int socket, int *fds, size_t count, struct err *err);

/* The same two, which fail with ERR_TIMEOUT at a deadline. */
int channel_send_until(struct task *task, int socket, const cJSON *message, const int *fds,
                       size_t count, int64_t deadline, struct err *err);
cJSON *channel_receive_until(struct task *task, int socket, int *fds, size_t count,
                             int64_t deadline, struct err *err);
