/* PID 1 of a sandbox: forks what the keeper asks for, and reaps. It ends when the keeper's socket
 * closes, and the kernel then kills every other process of the sandbox. */
#include "init.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "guest.h"
#include "supervisor.h"

#define CHILDREN_MAX 512
#define WARM_UP_DELAY 20         /* by which a command that was waiting has come */
#define WAITS 4                  /* beside the relays' */
#define FAILED_STATUS (125 << 8) /* as wait gives an exit code */

/* A child whose exit has not been reported. */
struct account {
    pid_t pid;
    int report;
    uint32_t flags;
    bool exited;
    int status;
    long resident;
};

struct state {
    struct init_setup setup;
    struct cgroups cgroups;
    int questions; /* to a guest, or -1 */
    struct job_room room;
    struct account children[CHILDREN_MAX];
    size_t child_count;
};

static void report(int socket, enum init_event event, int value, long resident)
{
    const struct init_report message = {event, STEP_FORK, value, (int32_t)resident};
    /* The keeper takes a lost report for our death, so it had better be true. */
    if (fd_send(socket, &message, sizeof message, NULL, 0) < 0 &&
        (errno == ENOMEM || errno == ENOBUFS))
        _exit(1);
    /* The keeper waits for this, and a child that we have just forked may hold the socket too. */
    if (event == INIT_EXITED)
        shutdown(socket, SHUT_WR);
}

static bool is_pipe(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 && S_ISFIFO(status.st_mode);
}

/* After a failure too, the caller must give each relay its leader. */
static int open_relays(struct child *child, struct relay *relays[3])
{
    uint32_t flags = child->spawn->flags;
    int *stdio = child->stdio;
    if (flags & INIT_TERMINAL)
        return (relays[0] = relay_open_terminal(stdio[0], &child->master)) ? 0 : -1;
    if (flags & INIT_FILE_HELPER)
        return 0;
    if (is_pipe(stdio[1]) && !(relays[1] = relay_open_output(&stdio[1])))
        return -1;
    if (flags & INIT_ONE_OUTPUT)
        return dup3(stdio[1], stdio[2], O_CLOEXEC);
    return is_pipe(stdio[2]) && !(relays[2] = relay_open_output(&stdio[2])) ? -1 : 0;
}

static pid_t fork_child(struct state *state, struct child *child)
{
    struct relay *relays[3] = {0};
    if (state->child_count == CHILDREN_MAX) {
        errno = EAGAIN;
        return -1;
    }
    pid_t pid = !init_is_guest(&state->setup)     ? init_fork(&state->cgroups, NULL)
                : open_relays(child, relays) >= 0 ? guest_fork(child, &state->cgroups)
                                                  : -1;
    for (size_t i = 0; i < COUNT(relays) && pid != 0; i++)
        if (relays[i])
            relay_set_leader(relays[i], pid);
    return pid;
}

static bool is_child(const struct state *state, pid_t pid)
{
    for (size_t i = 0; i < state->child_count; i++)
        if (state->children[i].pid == pid && !state->children[i].exited)
            return true;
    return false;
}

/* A child whose output waits for a reader would, on the host's kernel, still be there to kill. */
static void note_kill(struct state *state, const struct init_question *question)
{
    bool all = question->topic == ASK_SIGNAL_TREE && question->subject == 0;
    if (question->value != SIGKILL || !(all || question->topic == ASK_SIGNAL_PROCESS))
        return;
    for (struct account *child = state->children; child < state->children + state->child_count;
         child++)
        if (child->exited && (all || child->pid == question->subject))
            child->status = SIGKILL;
}

static bool answer_one(struct state *state)
{
    struct init_question question;
    AUTO_CLOSE int reply = -1;
    ssize_t got = fd_receive(state->questions, &question, sizeof question, &reply, 1);
    if (got != sizeof question)
        return got < 0 && errno == EAGAIN;
    note_kill(state, &question);
    guest_answer(&question, is_child(state, question.subject), &reply);
    return true;
}

static bool receive_spawn(struct state *state, struct init_spawn *spawn, int fds[4])
{
    return fd_receive(INIT_CONTROL_FD, spawn, sizeof *spawn, fds, 4) == sizeof *spawn &&
           spawn->size <= INIT_STRINGS_SIZE &&
           fd_read_full(INIT_CONTROL_FD, state->room.strings, spawn->size) == spawn->size;
}

static bool spawn_one(struct state *state)
{
    struct init_spawn spawn;
    int fds[4];
    if (!receive_spawn(state, &spawn, fds))
        return false;
    struct child child = {.setup = &state->setup,
                          .spawn = &spawn,
                          .room = state->room,
                          .cgroups = &state->cgroups,
                          .report = fds[0],
                          .stdio = {fds[1], fds[2], fds[3]},
                          .master = -1};
    if (!init_unpack(&spawn, child.room.strings, child.room.slots, &child.command))
        return false;
    child.alone = (spawn.flags & INIT_FILE_HELPER) && kill(-1, 0) < 0 && errno == ESRCH;
    pid_t pid = fork_child(state, &child);
    if (pid == 0)
        init_child_run(&child);
    if (pid < 0) {
        report(child.report, INIT_FAILED, errno, 0);
        report(child.report, INIT_EXITED, FAILED_STATUS, 0);
        fd_close(&child.report);
    } else {
        report(child.report, INIT_STARTED, pid, 0);
        state->children[state->child_count++] =
            (struct account){.pid = pid, .report = child.report, .flags = spawn.flags};
    }
    for (size_t i = 0; i < COUNT(child.stdio); i++)
        fd_close(&child.stdio[i]);
    return true;
}

static void reap(struct state *state, int signals)
{
    struct signalfd_siginfo ignored;
    struct rusage usage;
    int status;
    if (read(signals, &ignored, sizeof ignored) < 0)
        return;
    for (pid_t pid; (pid = wait4(-1, &status, WNOHANG | __WALL, &usage)) > 0;)
        for (size_t i = 0; i < state->child_count; i++) {
            struct account *child = &state->children[i];
            if (child->pid != pid || child->exited)
                continue;
            /* A child that asked to be traced by its parent stops for us, and we trace nothing. */
            if (WIFSTOPPED(status)) {
                kill(pid, SIGKILL);
                break;
            }
            relay_note_exit(pid);
            child->exited = true;
            child->status = status;
            child->resident = usage.ru_maxrss;
            break;
        }
}

/* The keeper takes it that all of a child's output is in the pipe by then. */
static void report_exits(struct state *state)
{
    for (size_t i = state->child_count; i-- > 0;) {
        struct account *child = &state->children[i];
        if (!child->exited || (child->status != SIGKILL && relay_owes_output(child->pid)))
            continue;
        if (child->flags & INIT_CLOSE_FILES)
            guest_push_closes();
        report(child->report, INIT_EXITED, child->status, child->resident);
        fd_close(&child->report);
        *child = state->children[--state->child_count];
    }
}

/* Now, so that it is no write of a command's, and comes before the root is made read-only. A user
 * that cannot be found fails each command. */
static void add_usual_account(const struct init_setup *setup)
{
    UNZEROED struct user user;
    if (*setup->user && init_find_user(setup->user, &user) == 0)
        init_add_account(&user, setup->user_stands_in, setup->read_only);
}

/* Returns the descriptor that SIGCHLD arrives on. Init has no handlers, so the kernel discards any
 * other signal that a workload sends it. */
static int start(struct state *state)
{
    sigset_t children;
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    /* Before any workload: this keeps them out of our memory and descriptors. */
    if (prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0 || prctl(PR_SET_NAME, "cowfold-init", 0, 0, 0) < 0 ||
        sigprocmask(SIG_SETMASK, &children, NULL) < 0 ||
        fd_receive(INIT_CONTROL_FD, &state->setup, sizeof state->setup, state->cgroups.joins,
                   FD_PASS_MAX) != sizeof state->setup)
        return -1;
    bool guest = init_is_guest(&state->setup);
    if (guest && (state->questions = guest_start(&state->setup, &state->cgroups)) < 0)
        return -1;
    /* Only the supervisor looks into other processes. Our children resolve the workload's paths. */
    if (privileges_use(PRIVILEGES_INIT & ~CAPABILITY(CAP_SYS_PTRACE)) < 0)
        return -1;
    add_usual_account(&state->setup);
    state->cgroups.count = state->setup.join_count;
    state->cgroups.unified = state->setup.filter_traits & FILTER_CLONE3;
    char **slots = mmap(NULL, INIT_STRINGS_MAX * sizeof(char *) + INIT_STRINGS_SIZE,
                        PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    if (slots == MAP_FAILED)
        return -1;
    state->room = (struct job_room){(char *)(slots + INIT_STRINGS_MAX), slots};
    AUTO_CLOSE int signals = signalfd(-1, &children, SFD_CLOEXEC | SFD_NONBLOCK);
    AUTO_CLOSE int proc = open("/proc", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (signals < 0 || proc < 0 ||
        fd_send(INIT_CONTROL_FD, &(struct init_launched){0}, sizeof(struct init_launched), &proc,
                !guest) < 0)
        return -1;
    return fd_take(&signals);
}

static int run_init(void)
{
    static struct pollfd fds[WAITS + RELAY_WAITS];
    struct state state = {.questions = -1};
    int listener = fcntl(INIT_LISTENER_FD, F_GETFD) < 0 && errno == EBADF ? -1 : INIT_LISTENER_FD;
    int signals = getpid() == 1 ? start(&state) : -1;
    if (signals < 0)
        return 1;
    if (init_is_guest(&state.setup) &&
        poll(&(struct pollfd){INIT_CONTROL_FD, POLLIN, 0}, 1, WARM_UP_DELAY) == 0)
        guest_warm_up();
    for (;;) {
        const int sources[WAITS] = {signals, INIT_CONTROL_FD, listener, state.questions};
        int timeout = -1;
        for (size_t i = 0; i < WAITS; i++)
            fds[i] = (struct pollfd){sources[i], POLLIN, 0};
        size_t relayed = relays_wait(fds + WAITS, &timeout);
        if (poll(fds, WAITS + relayed, timeout) < 0 && errno != EINTR)
            return 1;
        relays_step(fds + WAITS, relayed);
        if (fds[2].revents && supervisor_start(&state.cgroups))
            listener = -1;
        if (fds[0].revents)
            reap(&state, signals);
        report_exits(&state);
        if ((fds[1].revents && !spawn_one(&state)) || (fds[3].revents && !answer_one(&state)))
            return 0;
        if (fds[3].revents)
            report_exits(&state);
    }
}

int main(int argc, char **argv)
{
    if (argc < 2)
        return run_init();
    return supervisor_run(strcmp(argv[1], INIT_SUPERVISE_CACHING) == 0 ? CALLER_CACHING_SERVER
                                                                       : CALLER_SERVER);
}
