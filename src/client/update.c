/* Changing a sandbox's rules and limits: through its keeper or, if it has none, in its record. */
#include <sys/file.h>

#include "cowfold/base/fd.h"
#include "cowfold/client/sandbox.h"
#include "cowfold/store/limits.h"

/* The caller holds the sandbox's lock, so no keeper starts meanwhile. */
static int update_stopped(struct runtime *runtime, const char *id, const struct update *update,
                          struct err *err)
{
    AUTO_RECORD struct record record = {0};
    if (record_read(&runtime->store, id, &record, err) < 0)
        return -1;
    if (!record.persistent)
        return err_set(err, ERR_NOT_FOUND, "Make a new one.", "the sandbox %s has ended", id);
    if (update_apply(update, &record.settings, err) < 0 ||
        limits_update(&runtime->cgroups, &runtime->store.map, update, &record, err) < 0)
        return -1;
    return update->trial ? 0 : record_write(&runtime->store, &record, err);
}

int sandbox_update(struct task *task, struct runtime *runtime, const char *id,
                   const struct update *update, struct err *err)
{
    AUTO_FREE char *path = record_path(id, NULL);
    for (int64_t began = clock_now();;) {
        AUTO_CLOSE int lock = store_lock(&runtime->store, path, LOCK_EX | LOCK_NB, err);
        if (lock >= 0)
            return update_stopped(runtime, id, update, err);
        if (err->code != ERR_EXISTS)
            return -1;
        AUTO_CALL struct call call = CALL(&request_update, &runtime->store, id);
        int socket = call_connect(&runtime->store, id);
        if (socket >= 0)
            return call_start(task, &call, socket, update, NULL, err) < 0
                       ? -1
                       : call_receive(task, &call, NULL, NULL, err);
        if (ask_pause(task, &runtime->store, id, began, err) < 0)
            return -1;
    }
}
