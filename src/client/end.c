/* Stopping and removing a sandbox. */
#include <errno.h>

#include "cowfold/client/sandbox.h"
#include "cowfold/store/collect.h"
#include "keeper_process.h"

/* Returns once the sandbox has no keeper, or its directory has gone. */
static int end_keeper(struct task *task, struct runtime *runtime, const char *id, bool discard,
                      struct err *err)
{
    const struct store *store = &runtime->store;
    for (int64_t began = clock_now();;) {
        AUTO_CALL struct call call = CALL(&request_end, store, id);
        bool hangs = ask_start(task, runtime, &call, &(struct end_request){.discard = discard},
                               NULL, err) == 0 &&
                     call_receive(task, &call, NULL, NULL, err) < 0 && err->number == ETIMEDOUT;
        if (!record_is_running(store, id))
            return 0;
        if (!hangs && ask_pause(task, store, id, began, err) == 0)
            continue;
        if (err->number != ETIMEDOUT ||
            (!keeper_kill(task, store, id) && record_is_running(store, id)))
            return -1;
        collect_all(task, store);
    }
}

int sandbox_stop(struct task *task, struct runtime *runtime, const char *id, struct err *err)
{
    return end_keeper(task, runtime, id, false, err);
}

int sandbox_destroy(struct task *task, struct runtime *runtime, const char *id, struct err *err)
{
    for (int64_t began = clock_now();;) {
        if (end_keeper(task, runtime, id, true, err) < 0)
            return -1;
        if (collect_stopped(task, &runtime->store, id, err) == 0)
            return 0;
        /* Someone has started it again, or is looking at its lock. */
        if (err->code != ERR_EXISTS || ask_pause(task, &runtime->store, id, began, err) < 0)
            return -1;
    }
}
