#include "cowfold/client/ask.h"

#include <errno.h>

#include "keeper_start.h"

#define KEEPER_PATIENCE 60000
#define RETRY_INTERVAL 5

int ask_pause(struct task *task, const char *id, int64_t began, struct err *err)
{
    errno = ETIMEDOUT;
    if (clock_now() > began + KEEPER_PATIENCE ||
        task_poll(task, NULL, 0, clock_deadline(RETRY_INTERVAL)) < 0)
        return err_errno(err, NULL, "the sandbox %s is not responding", id);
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
        if (ask_pause(task, id, began, err) < 0)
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

int ask_to_wake(struct task *task, struct runtime *runtime, const char *id, struct err *err)
{
    struct request_type waking = request_describe;
    waking.deadline = PROMPTLY;
    waking.traits = REQUEST_USES;
    return ask_untyped(task, runtime, id, &waking, NULL, NULL, NULL, err);
}
