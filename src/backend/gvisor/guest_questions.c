/* What a guest's init finds out or does for us, since we cannot see its processes and sockets. */
#include <errno.h>
#include <signal.h>
#include <sys/socket.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/spawn.h"
#include "guest.h"

#define BLOCKING_PATIENCE 1000 /* of a caller that holds up the event loop */
#define PATIENCE 10000

/* Each question has a socket of its own, so a late answer is never taken for a later one's. */
static int pose(struct task *task, struct backend *backend, struct init_question question,
                int64_t deadline)
{
    AUTO_CLOSE int ours = -1;
    AUTO_CLOSE int theirs = -1;
    const int *questions = &guest_of(backend)->questions;
    if (fd_pair(SOCK_STREAM | SOCK_NONBLOCK, &ours, &theirs) < 0)
        return -1;
    errno = EPIPE;
    while (*questions < 0 || fd_send(*questions, &question, sizeof question, &theirs, 1) < 0)
        if (errno != EAGAIN || task_wait(task, *questions, POLLOUT, deadline) < 0)
            return -1;
    return fd_take(&ours);
}

static int hear(struct task *task, int socket, int64_t deadline)
{
    int32_t answer;
    ssize_t got = socket < 0 ? -1 : task_read(task, socket, &answer, sizeof answer, deadline);
    if (got == sizeof answer && answer >= 0)
        return answer;
    if (got >= 0)
        errno = got != sizeof answer ? EPIPE : answer > -4096 ? -answer : EPROTO;
    return -1;
}

static int ask(struct task *task, struct backend *backend, enum init_topic topic, int32_t subject,
               int32_t value)
{
    errno = EBUSY;
    if (!task && guest_of(backend)->paused)
        return -1;
    int64_t deadline = clock_deadline(task ? PATIENCE : BLOCKING_PATIENCE);
    AUTO_CLOSE int socket =
        pose(task, backend, (struct init_question){topic, subject, value}, deadline);
    return hear(task, socket, deadline);
}

/* After a question has failed: whether that is because the guest has died, with all in it. */
static bool has_gone(void)
{
    return errno == EPIPE || errno == ECONNRESET;
}

size_t guest_signal(struct task *task, struct backend *backend,
                    const struct backend_process *process, int signal, bool tree)
{
    const struct native_process *own = (const struct native_process *)process;
    native_of(backend)->era++;
    /* The numbers of a lost process may be in use again, in a later guest. */
    if (process && process->lost)
        return 0;
    int found = !process            ? ask(task, backend, ASK_SIGNAL_TREE, 0, signal)
                : tree && own->mark ? ask(task, backend, ASK_SIGNAL_TREE, own->mark, signal)
                : process->exited   ? 0
                                    : ask(task, backend, ASK_SIGNAL_PROCESS, own->pid, signal);
    /* Its exit may be waiting for a reader of its output, and then it is in no tree. */
    if (found >= 0 && process && tree && signal == SIGKILL && !process->exited)
        ask(task, backend, ASK_SIGNAL_PROCESS, own->pid, signal);
    /* No limit of time may depend on the guest's good will. */
    if (found < 0 && errno == ETIMEDOUT && !guest_of(backend)->paused &&
        (signal == SIGKILL || signal == SIGSTOP))
        spawn_signal(guest_of(backend)->kernel.pidfd, SIGKILL);
    /* Silence is no proof that they are dead. */
    return found < 0 ? !has_gone() : (size_t)found;
}

void guest_resize(struct task *task, struct backend *backend, const struct backend_process *process,
                  uint16_t rows, uint16_t columns)
{
    const struct native_process *own = (const struct native_process *)process;
    int32_t size = (int32_t)((uint32_t)rows << 16 | columns);
    /* gVisor tells nobody of the change, and tells init not who is in the foreground. */
    if (process->started && !process->exited && ask(task, backend, ASK_RESIZE, own->pid, size) > 0)
        guest_signal(task, backend, process, SIGWINCH, true);
}

bool guest_has_gone(struct task *task, struct backend *backend)
{
    return ask(task, backend, ASK_COUNT, 0, 0) < 0 && has_gone();
}

ssize_t guest_count(struct backend *backend, size_t most)
{
    int waiting = (int)native_count_waiting(native_of(backend));
    int count =
        ask(NULL, backend, ASK_COUNT, 0, most < INT32_MAX ? (int32_t)most + waiting : INT32_MAX);
    return count > 0 ? count - waiting : count < 0 && has_gone() ? 0 : count;
}

int guest_flush(struct task *task, struct backend *backend, struct err *err)
{
    if (ask(task, backend, ASK_FLUSH, 0, 0) < 0 && !has_gone())
        return err_errno(err, "Try again.", "gVisor would not write the sandbox's files back");
    return 0;
}

void guest_close_files(struct task *task, struct backend *backend)
{
    if (!guest_of(backend)->paused)
        ask(task, backend, ASK_CLOSE_FILES, 0, 0);
}

bool guest_holds_memory(struct backend *backend, const struct root_plan *plan)
{
    (void)plan;
    int holds = ask(NULL, backend, ASK_HOLDS_MEMORY, 0, 0);
    return holds < 0 ? !has_gone() : holds;
}

/* A guest that uses the host's TCP stack has its listeners in our network namespace. */
uint16_t guest_next_listener(struct backend *backend, uint16_t from)
{
    uint16_t ours = native_next_listener(backend, from);
    int theirs = ask(NULL, backend, ASK_LISTENING, 0, from);
    return theirs >= from && theirs <= (ours ? ours : UINT16_MAX) ? (uint16_t)theirs : ours;
}

int guest_dial(struct task *task, struct backend *backend, const struct address *address,
               uint16_t port)
{
    if (net_settings_connects(&native_of(backend)->setup.record->settings.network))
        return native_dial(task, backend, address, port);
    int64_t deadline = clock_deadline(PATIENCE);
    const struct init_question question = {ASK_DIAL, address_is_v4(address) ? AF_INET : AF_INET6,
                                           port};
    AUTO_CLOSE int socket = pose(task, backend, question, deadline);
    return hear(task, socket, deadline) < 0 ? -1 : fd_take(&socket);
}
