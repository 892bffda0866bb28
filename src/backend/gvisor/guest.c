/* Setting a guest's init up, and asking it for processes. */
#include "guest.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "cowfold/base/fd.h"
#include "cowfold/linux/filter.h"
#include "cowfold/store/limits.h"

#define TERMINAL_ROOM (1 << 20) /* for all that a terminal holds when its command exits */

int guest_set_up(struct backend *backend, struct err *err)
{
    struct guest *guest = guest_of(backend);
    const struct backend_setup *ours = &guest->native.setup;
    const struct launch launch = {.store = ours->store,
                                  .record = ours->record,
                                  .cgroup = ours->cgroup,
                                  .owners = &guest->native.owners};
    struct init_setup setup;
    AUTO_BUF struct buf message = {0};
    AUTO_CLOSE int theirs = -1;
    if (launch_describe(&launch, &setup, err) < 0)
        return -1;
    setup.filter_traits = (setup.filter_traits & ~(unsigned)FILTER_CLONE3) | FILTER_GUEST;
    /* Modes are judged on the host, around gVisor's file server, which may allow one. */
    if (!ours->record->settings.hardening.no_supervisor)
        setup.filter_traits &= ~(unsigned)FILTER_NO_SETID;
    const struct sock_fprog *filter = &filter_for_init[setup.filter_traits];
    setup.filter_length = filter->len;
    setup.join_count = 0;
    /* The host's limit would take the whole guest down, and gVisor's own pids cgroup checks only
     * some forks. This one counts init too. */
    if (ours->record->settings.limits.pids)
        setup.process_limit = (uint64_t)ours->record->settings.limits.pids + 1;
    buf_add(&message, &setup, sizeof setup);
    buf_add(&message, filter->filter, filter->len * sizeof *filter->filter);
    fd_close(&guest->questions);
    /* One that has died may have left its reason, which guest_await reads. */
    if (fd_pair(SOCK_SEQPACKET | SOCK_NONBLOCK, &guest->questions, &theirs) < 0 ||
        (fd_send(guest->control, message.data, message.length, &theirs, 1) < 0 && errno != EPIPE &&
         errno != ECONNRESET) ||
        fd_set_nonblocking(guest->control) < 0)
        return err_errno(err, NULL, "cannot talk to init");
    return 0;
}

int guest_await(struct task *task, struct backend *backend, struct err *err)
{
    struct init_launched launched;
    int control = guest_of(backend)->control;
    if (task_wait(task, control, POLLIN, NO_DEADLINE) < 0)
        return err_errno(err, NULL, "the sandbox was stopped as it started");
    if (fd_receive(control, &launched, sizeof launched, NULL, 0) != sizeof launched)
        return err_set(err, ERR_SYSTEM, "Run `cowfold doctor`.", "gVisor died as it started");
    if (!launched.error)
        return 0;
    errno = launched.error;
    return err_errno(err, "Run `cowfold doctor`.", "cannot %.*s %.*s under gVisor",
                     (int)sizeof launched.action, launched.action, (int)sizeof launched.object,
                     launched.object);
}

void guest_forget(struct backend *backend)
{
    fd_close(&guest_of(backend)->control);
    fd_close(&guest_of(backend)->questions);
}

static bool is_one_file(int one, int other)
{
    struct stat first, second;
    return fstat(one, &first) == 0 && fstat(other, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

struct backend_process *guest_spawn(struct task *task, struct backend *backend,
                                    const struct job *job, uint32_t flags, const int stdio[3],
                                    struct err *err)
{
    AUTO_CLOSE int terminal = -1;
    AUTO_CLOSE int theirs = -1;
    if (job->terminal &&
        (fd_pair(SOCK_STREAM | SOCK_NONBLOCK, &terminal, &theirs) < 0 ||
         setsockopt(theirs, SOL_SOCKET, SO_SNDBUF, &(int){TERMINAL_ROOM}, sizeof(int)) < 0)) {
        err_errno(err, NULL, "cannot make a socket for the terminal");
        return NULL;
    }
    flags |= is_one_file(stdio[1], stdio[2]) ? INIT_ONE_OUTPUT : 0U;
    const int streams[] = {job->terminal ? theirs : stdio[0], stdio[1], stdio[2]};
    struct backend_process *process = native_spawn_on(
        task, native_of(backend), guest_of(backend)->control, job, flags, streams, err);
    if (!process)
        return NULL;
    ((struct native_process *)process)->in_guest = true;
    process->terminal = fd_take(&terminal);
    return process;
}
