/* Stopping and removing a sandbox. */
#include <errno.h>
#include <signal.h>
#include <sys/socket.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/spawn.h"
#include "cowfold/client/sandbox.h"
#include "cowfold/store/collect.h"

/* That is a crash like any other: its init and its helpers end with it, and the files are safe. */
static void kill_keeper(struct task *task, int socket)
{
    struct ucred peer = {0};
    getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    AUTO_CLOSE int keeper = peer.pid > 0 ? spawn_open(peer.pid) : -1;
    /* While the connection is open the keeper lives, and so the number was still its own. */
    if (keeper >= 0 && task_poll(NULL, &(struct pollfd){socket, POLLRDHUP, 0}, 1, 0) == 0 &&
        spawn_signal(keeper, SIGKILL) == 0)
        task_wait(task, keeper, POLLIN, clock_deadline(PROMPTLY));
}

/* Returns once the sandbox has no keeper, or its directory has gone. */
static int end_keeper(struct task *task, struct runtime *runtime, const char *id, bool discard,
                      struct err *err)
{
    for (int64_t began = clock_now();;) {
        AUTO_CALL struct call call = CALL(&request_end, &runtime->store, id);
        bool hangs =
            ask_start(task, runtime, &call, &(struct end_request){discard}, NULL, err) == 0 &&
            call_receive(task, &call, NULL, NULL, err) < 0 && err->number == ETIMEDOUT;
        if (hangs) {
            kill_keeper(task, call.socket);
            collect_all(task, &runtime->store);
        }
        if (!record_is_running(&runtime->store, id))
            return 0;
        if (ask_pause(task, id, began, err) < 0)
            return -1;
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
        if (err->code != ERR_EXISTS || ask_pause(task, id, began, err) < 0)
            return -1;
    }
}
