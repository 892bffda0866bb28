#pragma once
/* Asking a keeper: a typed function for each row of proto/requests.h, such as
 *
 *   int ask_snapshot(task, runtime, id, const struct by_name *request, const int *fds,
 *                    struct snapshot_reply *reply, struct err *err);
 *
 * `fds` is as call_start takes it. It, an empty request and an unwanted reply may be NULL. */

#include "cowfold/client/call.h"
#include "cowfold/client/runtime.h"

/* Connects and sends. For a request that uses the sandbox, first starts one that is stopped. */
int ask_start(struct task *task, struct runtime *runtime, struct call *call, const void *request,
              const int *fds, struct err *err);

int ask_untyped(struct task *task, struct runtime *runtime, const char *id,
                const struct request_type *type, const void *request, const int *fds, void *reply,
                struct err *err);

#define DEFINE_ASK(name, op, request, reply, ...)                                                  \
    static inline int ask_##name(struct task *task, struct runtime *runtime, const char *id,       \
                                 const struct request *asked, const int *fds,                      \
                                 struct reply *answer, struct err *err)                            \
    {                                                                                              \
        return ask_untyped(task, runtime, id, &request_##name, asked, fds, answer, err);           \
    }
KEEPER_REQUESTS(DEFINE_ASK)

/* Whichever of the two requests to apply suits `request`. */
int ask_to_apply(struct task *task, struct runtime *runtime, const char *id,
                 const struct review_request *request, struct apply_reply *reply, struct err *err);

/* Starts the sandbox if it is stopped, and fails if it is not responding. */
int ask_to_wake(struct task *task, struct runtime *runtime, const char *id, struct err *err);

/* A pause for a keeper that holds its lock but has no socket, because it is starting or ending.
 * Fails once that has gone on for too long since `began`, or sooner if it is suspended. */
int ask_pause(struct task *task, const struct store *store, const char *id, int64_t began,
              struct err *err);
