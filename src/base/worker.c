#include "cowfold/keeper/worker.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cowfold/base/spawn.h"
#include "cowfold/proto/channel.h"

__attribute__((noreturn)) static void work(const struct keeper *keeper, const struct worker *worker,
                                           pid_t parent, int socket)
{
    struct err err;
    cJSON *reply = json_object();
    int result = 0;
    if (geteuid() != 0 && setns(keeper->user_namespace, CLONE_NEWUSER) < 0)
        result = err_errno(&err, NULL, "cannot join the sandbox's user namespace");
    /* Above all, it must not keep the sandbox's lock or its old mounts alive. */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent ||
        fd_close_others((int[]){socket, keeper->store->fd, worker->keep}, 3) < 0)
        _exit(1);
    umask(0);
    if (result < 0 || worker->run(worker->argument, reply, &err) < 0 ||
        channel_send(NULL, socket, reply, NULL, 0, &err) < 0)
        channel_send_error(NULL, socket, &err);
    _exit(0);
}

static cJSON *await_reply(struct task *task, int socket, int client, struct err *err)
{
    struct pollfd fds[] = {{.fd = socket, .events = POLLIN}, {.fd = client, .events = POLLRDHUP}};
    if (task_poll(task, fds, COUNT(fds), NO_DEADLINE) < 0 || !fds[0].revents) {
        err_set(err, ERR_CANCELLED, "Try again.", "the request was interrupted");
        return NULL;
    }
    cJSON *reply = channel_receive(task, socket, NULL, 0, err);
    if (!reply && err->number == ECONNRESET)
        err_set(err, ERR_SYSTEM, "Try again.", "a worker of the keeper was killed");
    return reply;
}

cJSON *worker_call(struct task *task, const struct keeper *keeper, const struct worker *worker,
                   struct err *err)
{
    AUTO_CLOSE int socket = -1;
    AUTO_CLOSE int child_end = -1;
    pid_t parent = getpid();
    pid_t pid = fd_pair(SOCK_STREAM | SOCK_NONBLOCK, &socket, &child_end) < 0 ? -1 : fork();
    if (pid < 0) {
        err_errno(err, NULL, "cannot start a worker");
        return NULL;
    }
    if (pid == 0)
        work(keeper, worker, parent, child_end);
    fd_close(&child_end);
    cJSON *reply = await_reply(task, socket, worker->client, err);
    kill(pid, SIGKILL);
    spawn_wait(pid);
    return reply;
}
