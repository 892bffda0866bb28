#pragma once
/* One front's connection, and the handlers that proto/requests.h obliges the keeper to have. */

#include "cowfold/base/fd.h"
#include "cowfold/proto/requests.h"
#include "parts.h"

struct connection {
    struct task *task;
    const struct keeper *keeper;
    int socket;           /* a handler that has answered by itself takes or closes it */
    int fds[FD_PASS_MAX]; /* passed with the request, or -1; closed afterwards unless taken */
    bool again;           /* set by a handler: another request may follow the reply */
    bool bulky;           /* its reply may list any number of files */
};

/* Fails if the front has hung up. It has then told its user that the request failed, and so the
 * request must not begin. */
int connection_check(const struct connection *connection, struct err *err);
/* As processes_lock_gate, and checks that again after the wait. */
int connection_lock_gate(const struct connection *connection, struct err *err);

#define DECLARE_HANDLER(name, op, request, reply, ...)                                             \
    int serve_##name(struct connection *connection, const struct request *, struct reply *,        \
                     struct err *err);
KEEPER_REQUESTS(DECLARE_HANDLER)
