#include "cowfold/client/ask.h"

#include <errno.h>

#include "keeper_process.h"
#include "keeper_start.h"

#define KEEPER_PATIENCE 60000
#define QUICK_RETRY 5
#define SLOW_RETRY 200

int ask_pause(struct task *task, const struct store *store, const char *id, int64_t began,
              struct err *err)
{
    int64_t waited = clock_now() - began;
    if (waited > KEEPER_PATIENCE || (waited > AT_ONCE && keeper_is_suspended(store, id)))
        return call_not_responding(id, err);
    if (task_poll(task, NULL, 0, clock_deadline(waited > AT_ONCE ? SLOW_RETRY : QUICK_RETRY)) < 0)
        return err_errno(err, NULL, "stopped waiting for the sandbox %s", id);
    return 0;
}

static int connect_or_start(struct task *task, struct runtime *runtime, const char *id,
                            bool may_start, struct err *err)
{
    for (int64_t began = clock_now();;) {
        int socket = call_connect(&runtime->store, id);
        if (socket >= 0)
            return socket;
        if (!may_start || (errno != ENOENT && errno != ECONNREFUSED && errno != EAGAIN))
            return err_errno(err, NULL, "cannot connect to the sandbox %s", id);
        bool stopped = !record_is_running(&runtime->store, id);
        int resumed = stopped ? keeper_resume(task, runtime, id, err) : -1;
        if (resumed < 0 && stopped && err->code != ERR_EXISTS)
            return -1;
        if (resumed == 0 && (socket = call_connect(&runtime->store, id)) >= 0)
            return socket;
        if (ask_pause(task, &runtime->store, id, began, err) < 0)
            return -1;
    }
}

int ask_start(struct task *task, struct runtime *runtime, struct call *call, const void *request,
              const int *fds, struct err *err)
{
    int socket = connect_or_start(task, runtime, call->id, call->type->traits & REQUEST_USES, err);
    return socket < 0 ? -1 : call_start(task, call, socket, request, fds, err);
}

int ask_untyped(struct task *task, struct runtime *runtime, const char *id,
                const struct request_type *type, const void *request, const int *fds, void *reply,
                struct err *err)
{
    AUTO_CALL struct call call = CALL(type, &runtime->store, id);
    return ask_start(task, runtime, &call, request, fds, err) < 0
               ? -1
               : call_receive(task, &call, reply, NULL, err);
}

int ask_to_apply(struct task *task, struct runtime *runtime, const char *id,
                 const struct review_request *request, struct apply_reply *reply, struct err *err)
{
    return (request->skip_ignored ? ask_apply_unignored : ask_apply)(task, runtime, id, request,
                                                                     NULL, reply, err);
}

int ask_to_wake(struct task *task, struct runtime *runtime, const char *id, struct err *err)
{
    struct request_type waking = request_describe;
    waking.deadline = PROMPTLY;
    waking.traits = REQUEST_USES;
    return ask_untyped(task, runtime, id, &waking, NULL, NULL, NULL, err);
}
