#pragma once
/* One request to a keeper, from its sending to its reply. No wait here is unbounded: the keeper
 * must meet the request's deadline (proto/requests.h), and during work that lasts it must go on
 * answering a second connection. If it does not, the call fails with ERR_TIMEOUT and ETIMEDOUT. */

#include "cowfold/proto/requests.h"
#include "cowfold/store/store.h"

struct call {
    const struct request_type *type;
    const struct store *store;
    const char *id; /* borrowed */
    int64_t next_check;
    int socket;
    bool taken; /* the keeper is known to have read the request */
    int probe;
    int silences;
};

#define CALL(kind, in, sandbox) ((struct call){kind, in, sandbox, .socket = -1, .probe = -1})
#define AUTO_CALL AUTO(call_close)

/* Connects to a keeper that listens now. Sets errno. */
int call_connect(const struct store *store, const char *id);

/* Takes over a connected socket, and sends the request with those of its type's descriptors that
 * come before the first -1. */
int call_start(struct task *task, struct call *call, int socket, const void *request,
               const int *fds, struct err *err);
/* A further message, about a request that lasts. */
int call_send(struct call *call, const struct arg *fields, const void *message, struct err *err);

/* For a caller that polls call->socket itself, until call->next_check: due after each wait. */
int call_check(struct call *call, struct err *err);
/* Waits for the keeper's next message. `reply` and `fd` may be NULL. */
int call_receive(struct task *task, struct call *call, void *reply, int *fd, struct err *err);

void call_close(struct call *call);

/* Fails as a call to that sandbox would. */
int call_not_responding(const char *id, struct err *err);
