#include "cowfold/client/service.h"

int service_start(struct task *task, struct runtime *runtime, const struct record *record,
                  const struct main_request *request, struct main_reply *reply, struct err *err)
{
    AUTO_MAIN_STATE struct main_state state = {0};
    /* A keeper runs it only once, and may be ending. */
    if (main_state_read(&runtime->store, record, &state, err) < 0 ||
        (state.started && !state.running && service_await_end(task, runtime, record->id, err) < 0))
        return -1;
    return ask_start_main(task, runtime, record->id, request, NULL, reply, err);
}

int service_await_end(struct task *task, struct runtime *runtime, const char *id, struct err *err)
{
    for (int64_t began = clock_now(); record_is_running(&runtime->store, id);) {
        AUTO_CALL struct call call = CALL(&request_await_main, &runtime->store, id);
        bool asked = ask_start(task, runtime, &call, NULL, NULL, err) == 0;
        if (asked && call_receive(task, &call, NULL, NULL, err) == 0)
            return 0;
        /* The connection closes with no reply when the sandbox has ended. */
        if (asked && err->number != ECONNRESET)
            return -1;
        began = asked ? clock_now() : began;
        if (record_is_running(&runtime->store, id) &&
            ask_pause(task, &runtime->store, id, began, err) < 0)
            return -1;
    }
    return 0;
}
