#include "cowfold/base/worker.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/log.h"
#include "cowfold/base/spawn.h"

#define CHUNK 65536

static int run(const struct worker *worker, pid_t parent, int output, struct err *err)
{
    const int kept[] = {output,          worker->keep[0], worker->keep[1], worker->keep[2],
                        worker->keep[3], worker->keep[4], log_file_fd()};
    if (worker->user_namespace > 0 && setns(worker->user_namespace, CLONE_NEWUSER) < 0)
        return err_errno(err, NULL, "cannot join the sandbox's user namespace");
    /* After the change of ids, which would undo it. Above all, a worker must not keep its parent's
     * locks or mounts alive. */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent ||
        fd_close_others(kept, COUNT(kept)) < 0)
        return err_errno(err, NULL, "cannot start a helper process");
    umask(0);
    return worker->run(worker->argument, err);
}

__attribute__((noreturn)) static void work(const struct worker *worker, pid_t parent, int output)
{
    struct err err;
    bool failed = run(worker, parent, output, &err) < 0;
    cJSON *reply = !failed && worker->reply ? worker->reply(worker->argument) : json_object();
    if (failed)
        json_add(reply, "error", json_from_err(&err));
    const char *text = json_print(reply);
    _exit(fd_write_all(output, text, strlen(text)) < 0);
}

/* Returns once the child has exited, and so closed `input`. */
static int read_to_end(struct task *task, const struct worker *worker, int input, struct buf *text,
                       struct err *err)
{
    struct pollfd fds[] = {{input, POLLIN, 0},
                           {worker->client > 0 ? worker->client : -1, POLLRDHUP, 0}};
    for (int64_t deadline = clock_deadline(worker->timeout);;) {
        int ready = task_poll(task, fds, COUNT(fds), deadline);
        if (ready == 0)
            return err_set(err, ERR_TIMEOUT, "Try again.", "a helper process took too long");
        if (ready < 0 || !fds[0].revents)
            return err_set(err, ERR_CANCELLED, "Try again.", "the request was interrupted");
        ssize_t got = read(input, buf_reserve(text, CHUNK), CHUNK);
        if (got <= 0)
            return got < 0 ? err_errno(err, NULL, "cannot hear from a helper process") : 0;
        buf_commit(text, (size_t)got);
    }
}

static int take_reply(const struct buf *text, cJSON **reply, struct err *err)
{
    AUTO_JSON cJSON *message = json_parse_own(buf_text(text), text->length, err);
    if (!message)
        return err_set(err, ERR_SYSTEM, "Try again.", "a helper process was killed");
    if (json_get(message, "error"))
        return json_to_err(json_get(message, "error"), err);
    if (reply)
        *reply = TAKE(message);
    return 0;
}

int worker_call(struct task *task, const struct worker *worker, cJSON **reply, struct err *err)
{
    AUTO_BUF struct buf text = {0};
    AUTO_CLOSE int input = -1;
    AUTO_CLOSE int output = -1;
    pid_t parent = getpid();
    pid_t pid = fd_pipe(&input, &output) < 0 ? -1 : fork();
    if (pid < 0)
        return err_errno(err, NULL, "cannot start a helper process");
    if (pid == 0)
        work(worker, parent, output);
    fd_close(&output);
    int result = read_to_end(task, worker, input, &text, err);
    /* A loop may have reaped it already. Until then, the number is its own. */
    if (result < 0 && waitpid(pid, NULL, WNOHANG) == 0) {
        kill(pid, SIGKILL);
        task_wait(task, input, POLLRDHUP, NO_DEADLINE);
    }
    spawn_wait(pid);
    return result < 0 ? -1 : take_reply(&text, reply, err);
}
