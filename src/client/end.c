/* Stopping and removing a sandbox. */
#include <errno.h>
#include <sys/socket.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/spawn.h"
#include "cowfold/client/sandbox.h"
#include "cowfold/store/collect.h"
#include "keeper_process.h"

#define EXIT_PATIENCE 500

static int open_peer(int socket)
{
    struct ucred peer = {0};
    getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    return peer.pid > 0 ? spawn_open(peer.pid) : -1;
}

int sandbox_end(struct task *task, struct runtime *runtime, const char *id,
                const struct end_request *request, struct err *err)
{
    const struct store *store = &runtime->store;
    for (int64_t began = clock_now();;) {
        AUTO_CALL struct call call = CALL(&request_end, store, id);
        bool asked = ask_start(task, runtime, &call, request, NULL, err) == 0;
        AUTO_CLOSE int keeper = asked && !request->discard ? open_peer(call.socket) : -1;
        bool hangs =
            asked && call_receive(task, &call, NULL, NULL, err) < 0 && err->number == ETIMEDOUT;
        if (!record_is_running(store, id)) {
            /* With no files to delete it has only to exit, which frees its network. */
            if (keeper >= 0)
                task_wait(task, keeper, POLLIN, clock_deadline(EXIT_PATIENCE));
            return 0;
        }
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
    return sandbox_end(task, runtime, id, &(struct end_request){0}, err);
}

static int destroy(struct task *task, struct runtime *runtime, const char *id, enum sweep sweep,
                   struct err *err)
{
    for (int64_t began = clock_now();;) {
        if (sandbox_end(task, runtime, id, &(struct end_request){.discard = true}, err) < 0)
            return -1;
        if (collect_stopped(task, &runtime->store, id, sweep, err) == 0)
            return 0;
        /* Someone has started it again, or is looking at its lock. */
        if (err->code != ERR_EXISTS || ask_pause(task, &runtime->store, id, began, err) < 0)
            return -1;
    }
}

int sandbox_destroy(struct task *task, struct runtime *runtime, const char *id, struct err *err)
{
    return destroy(task, runtime, id, SWEEP_NOW, err);
}

int sandbox_destroy_among_many(struct runtime *runtime, const char *id, struct err *err)
{
    return destroy(NULL, runtime, id, SWEEP_LATER, err);
}
