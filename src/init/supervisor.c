/* The supervisor's thread: takes calls from the listener, and runs workers. */
#include "supervisor.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#define WAITING_MAX 4096
#define STACK_SIZE ((size_t)8 << 20)
/* Linux 6.6: caller and supervisor hand the processor straight to each other. */
#define LISTENER_SET_FLAGS SECCOMP_IOW(4, uint64_t)
#define LISTENER_SYNC_WAKE_UP 1

struct supervisor {
    struct cgroups cgroups;
    enum caller_kind kind;
    int proc;
    /* The first of the waiting calls is the worker's job. */
    struct seccomp_notif waiting[WAITING_MAX];
    size_t first, count;
    pid_t worker;
    int worker_pidfd, worker_socket;
    int answer;
    struct move move;
};

static bool is_rename(const struct seccomp_notif *call)
{
#ifdef SYS_rename
    if (call->data.nr == SYS_rename)
        return true;
#endif
    return call->data.nr == SYS_renameat || call->data.nr == SYS_renameat2;
}

/* This fails only if the caller has died. */
static void respond(struct seccomp_notif_resp response)
{
    listener_control(SECCOMP_IOCTL_NOTIF_SEND, &response);
}

static void let_go_on(const struct seccomp_notif *call)
{
    respond((struct seccomp_notif_resp){.id = call->id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE});
}

static void answer(const struct seccomp_notif *call, int value)
{
    if (value == ANSWER_AS_USUAL && is_rename(call))
        let_go_on(call);
    else
        respond((struct seccomp_notif_resp){.id = call->id,
                                            .error = value == ANSWER_AS_USUAL ? -EPERM : -value});
}

static bool receive(struct seccomp_notif *call)
{
    *call = (struct seccomp_notif){0};
    return listener_control(SECCOMP_IOCTL_NOTIF_RECV, call) == 0;
}

__attribute__((noreturn)) static void work(const struct supervisor *self, int socket)
{
    struct caller caller = {.call = self->waiting[self->first], self->proc, socket, self->kind};
    struct rlimit files;
    if (prctl(PR_SET_NAME, "cowfold-worker", 0, 0, 0) < 0 || init_join(&self->cgroups) < 0 ||
        fd_close_others((int[]){INIT_LISTENER_FD, self->proc, socket}, 3) < 0 ||
        getrlimit(RLIMIT_NOFILE, &files) < 0 ||
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max}) < 0)
        _exit(1);
    struct worker_message last = {.answer = is_rename(&caller.call) ? supervisor_rename(&caller)
                                                                    : supervisor_chmod(&caller)};
    _exit(fd_send(socket, &last, sizeof last, NULL, 0) < 0);
}

static void forget_move(struct move *move)
{
    fd_close(&move->parent);
    fd_close(&move->old);
    fd_close(&move->fresh);
}

static void hear_worker(struct supervisor *self)
{
    struct worker_message message;
    int fds[3];
    while (fd_receive(self->worker_socket, &message, sizeof message, fds, 3) == sizeof message) {
        forget_move(&self->move);
        self->move = (struct move){.parent = fds[0], .old = fds[1], .fresh = fds[2]};
        memcpy(self->move.spare, message.spare, sizeof message.spare);
        self->answer = message.answer;
    }
}

static void finish_job(struct supervisor *self)
{
    if (self->move.fresh >= 0)
        remake_undo(&self->move);
    forget_move(&self->move);
    fd_close(&self->worker_pidfd);
    fd_close(&self->worker_socket);
    answer(&self->waiting[self->first], self->answer);
    self->first = (self->first + 1) % WAITING_MAX;
    self->count--;
}

static void start_job(struct supervisor *self)
{
    AUTO_CLOSE int theirs = -1;
    self->answer = ANSWER_AS_USUAL;
    self->worker = fd_pair(SOCK_SEQPACKET, &self->worker_socket, &theirs) < 0 ||
                           fd_set_nonblocking(self->worker_socket) < 0
                       ? -1
                       : init_fork(&self->cgroups, &self->worker_pidfd);
    if (self->worker == 0)
        work(self, theirs);
    if (self->worker < 0) {
        self->worker_pidfd = -1;
        finish_job(self);
    }
}

/* Its number is its own only for as long as it lives. */
static bool is_from_worker(const struct supervisor *self, const struct seccomp_notif *call)
{
    return self->worker_pidfd >= 0 && (pid_t)call->pid == self->worker &&
           poll(&(struct pollfd){.fd = self->worker_pidfd, .events = POLLIN}, 1, 0) == 0;
}

static void take_call(struct supervisor *self)
{
    struct caller caller = {.proc = self->proc};
    const struct seccomp_notif *call = &caller.call;
    if (!receive(&caller.call))
        return;
    if (is_from_worker(self, call))
        let_go_on(call);
    else if (self->count == WAITING_MAX ||
             (is_rename(call) && !supervisor_moves_directory(&caller)))
        answer(call, ANSWER_AS_USUAL);
    else
        self->waiting[(self->first + self->count++) % WAITING_MAX] = *call;
}

static void attend_worker(struct supervisor *self)
{
    struct pollfd fds[] = {{INIT_LISTENER_FD, POLLIN, 0},
                           {self->worker_socket, POLLIN, 0},
                           {self->worker_pidfd, POLLIN, 0}};
    poll(fds, COUNT(fds), -1);
    if (fds[0].revents)
        take_call(self);
    if (fds[1].revents || fds[2].revents)
        hear_worker(self);
    /* An ended socket would be readable for ever, while the worker is still on its way out. */
    if (fds[1].revents & POLLHUP)
        fd_close(&self->worker_socket);
    if (fds[2].revents)
        finish_job(self);
}

static void *supervise(void *opaque)
{
    struct supervisor *self = opaque;
    /* If this fails, no caller can be read, and each is answered as usual. */
    privileges_use(PRIVILEGES_INIT);
    listener_control(LISTENER_SET_FLAGS, (void *)LISTENER_SYNC_WAKE_UP);
    /* A signal can interrupt a call until it has been taken, so nothing here may be slow. */
    for (;;) {
        if (self->count == 0)
            take_call(self);
        else if (self->worker_pidfd < 0)
            start_job(self);
        else
            attend_worker(self);
    }
    return NULL;
}

static struct supervisor *prepare(const struct cgroups *cgroups, enum caller_kind kind)
{
    static struct supervisor self;
    self.cgroups = *cgroups;
    self.kind = kind;
    self.worker_pidfd = self.worker_socket = -1;
    self.move = (struct move){.parent = -1, .old = -1, .fresh = -1};
    self.proc = open("/proc", O_PATH | O_DIRECTORY | O_CLOEXEC);
    return &self;
}

bool supervisor_start(const struct cgroups *cgroups)
{
    struct supervisor *self = prepare(cgroups, CALLER_WORKLOAD);
    struct seccomp_notif call;
    pthread_attr_t attributes;
    pthread_t thread;
    if (self->proc >= 0 && pthread_attr_init(&attributes) == 0 &&
        pthread_attr_setstacksize(&attributes, STACK_SIZE) == 0 &&
        pthread_create(&thread, &attributes, supervise, self) == 0)
        return true;
    fd_close(&self->proc);
    if (receive(&call))
        answer(&call, ANSWER_AS_USUAL);
    return false;
}

int supervisor_run(enum caller_kind kind)
{
    struct supervisor *self = prepare(&(struct cgroups){0}, kind);
    /* There is no init to reap the workers. */
    if (self->proc >= 0 && fcntl(INIT_LISTENER_FD, F_GETFD) >= 0 &&
        prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) == 0 &&
        prctl(PR_SET_NAME, "cowfold-init", 0, 0, 0) == 0 && signal(SIGCHLD, SIG_IGN) != SIG_ERR)
        supervise(self);
    return 1;
}
