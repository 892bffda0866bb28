/* tracer LOG PROCESS CALL NTH BLOW [PID...] -- COMMAND...
 *
 * Runs COMMAND, with its own pid, and follows it, each PID and all that they fork. Every system
 * call of a cowfold program is logged as "PROCESS COMM CALL NTH OBJECT". The first process is
 * "front", each PID goes by its comm, and the second child of "front" is "front.2". At the NTH call
 * numbered CALL in PROCESS, the tracer fails that call if BLOW is an error's number, or else kills
 * the process BLOW. It then logs "struck", lets go of everything and exits.
 *
 * strace counts calls in each process apart but injects into all alike, so it cannot fail the
 * keeper's third openat without failing the front's third first. */
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#define TRACEES_MAX 512
#define CALLS_MAX 1024
#define SYSCALL_STOP (SIGTRAP | 0x80)
#define OPTIONS                                                                                    \
    (PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE |      \
     PTRACE_O_TRACEEXEC)

struct tracee {
    pid_t pid;
    char name[64]; /* empty until its parent has told of it */
    bool held;     /* it stopped before that */
    bool ours;     /* not a program that only leads up to cowfold */
    unsigned long loader;
    unsigned children;
    unsigned counts[CALLS_MAX];
};

static struct tracee tracees[TRACEES_MAX];
static size_t tracee_count;
static int log_fd;
static pid_t failing; /* inside the call that is to fail */
static unsigned long long failure;

static struct {
    const char *process;
    unsigned long call;
    unsigned long nth;
    unsigned long error;
    const char *victim;
} target;

static void check(bool fine, const char *what)
{
    if (!fine) {
        dprintf(log_fd, "broken: %s: %s\n", what, strerror(errno));
        _exit(1);
    }
}

static long trace(int request, pid_t pid, unsigned long address, unsigned long data)
{
    return syscall(SYS_ptrace, request, pid, address, data);
}

static struct tracee *find(pid_t pid)
{
    for (size_t i = 0; i < tracee_count; i++)
        if (tracees[i].pid == pid)
            return &tracees[i];
    check(tracee_count < TRACEES_MAX, "too many processes");
    tracees[tracee_count].pid = pid;
    return &tracees[tracee_count++];
}

static void read_proc(pid_t pid, const char *name, void *data, size_t size)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    memset(data, 0, size);
    if (read(fd, data, size - 1) < 0)
        memset(data, 0, size);
    close(fd);
}

static const char *comm_of(pid_t pid)
{
    static char comm[32];
    read_proc(pid, "comm", comm, sizeof comm);
    comm[strcspn(comm, "\n")] = '\0';
    return *comm ? comm : "?";
}

/* Notes where the dynamic loader is, whose calls are not cowfold's. */
static bool runs_cowfold(struct tracee *tracee)
{
    char path[64];
    char program[4096] = "";
    unsigned long vector[128];
    read_proc(tracee->pid, "auxv", vector, sizeof vector);
    for (size_t i = 0; vector[i] != AT_NULL; i += 2)
        if (vector[i] == AT_BASE)
            tracee->loader = vector[i + 1];
    snprintf(path, sizeof path, "/proc/%d/exe", tracee->pid);
    return readlink(path, program, sizeof program - 1) > 0 &&
           strstr(strrchr(program, '/'), "cowfold");
}

/* Either makes the call a harmless one that every filter allows, or sets its result. */
static void rewrite(pid_t pid, bool entering)
{
    struct user_regs_struct registers;
    struct iovec all = {&registers, sizeof registers};
    trace(PTRACE_GETREGSET, pid, NT_PRSTATUS, (unsigned long)&all);
#ifdef __x86_64__
    *(entering ? &registers.orig_rax : &registers.rax) = entering ? SYS_getpid : failure;
#else
    if (entering)
        trace(PTRACE_SETREGSET, pid, NT_ARM_SYSTEM_CALL,
              (unsigned long)&(struct iovec){&(int){SYS_getpid}, sizeof(int)});
    else
        registers.regs[0] = failure;
#endif
    trace(PTRACE_SETREGSET, pid, NT_PRSTATUS, (unsigned long)&all);
}

/* Whichever of the first two arguments look like text, or the file that the first stands for. */
static const char *object_of(pid_t pid, const struct __ptrace_syscall_info *call)
{
    static char object[512];
    char text[2][256] = {""};
    char link[64];
    for (size_t i = 0; i < 2; i++) {
        /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
        struct iovec there = {(void *)call->entry.args[i], sizeof text[i] - 1};
        process_vm_readv(pid, &(struct iovec){text[i], sizeof text[i] - 1}, 1, &there, 1, 0);
        char *end = text[i];
        while (*end >= ' ' && *end <= '~')
            end++;
        *end = '\0';
    }
    snprintf(link, sizeof link, "/proc/%d/fd/%lu", pid, (unsigned long)call->entry.args[0]);
    if (!*text[0] && readlink(link, text[0], sizeof text[0] - 1) < 0)
        *text[0] = '\0';
    snprintf(object, sizeof object, "%s %s", text[0], text[1]);
    return object;
}

static void log_strike(pid_t pid, const struct __ptrace_syscall_info *call)
{
    dprintf(log_fd, "struck %s\n", object_of(pid, call));
}

static void strike(pid_t pid, const struct __ptrace_syscall_info *call)
{
    /* Were we to end now, the caller would get the harmless call's result. */
    signal(SIGTERM, SIG_IGN);
    if (target.error) {
        log_strike(pid, call);
        rewrite(pid, true);
        /* brk has no errors, and fails by returning less than it was asked for. */
        failure = call->entry.nr == SYS_brk ? 0 : -1ULL * target.error;
        failing = pid;
        return;
    }
    /* One that we have not seen end is still ours to wait for, so the number is its own. */
    for (size_t i = 0; i < tracee_count; i++)
        if (tracees[i].pid > 0 && strcmp(tracees[i].name, target.victim) == 0 &&
            kill(tracees[i].pid, SIGKILL) == 0)
            log_strike(pid, call);
    _exit(0);
}

static void on_call(struct tracee *tracee)
{
    struct __ptrace_syscall_info call = {0};
    if (tracee->pid == failing) {
        rewrite(tracee->pid, false);
        _exit(0);
    }
    trace(PTRACE_GET_SYSCALL_INFO, tracee->pid, sizeof call, (unsigned long)&call);
    if (!tracee->ours || call.op != PTRACE_SYSCALL_INFO_ENTRY || call.entry.nr >= CALLS_MAX ||
        (tracee->loader && call.instruction_pointer >= tracee->loader))
        return;
    unsigned long number = call.entry.nr;
    if (number == SYS_brk && call.entry.args[0] == 0) /* only a question */
        return;
    unsigned nth = ++tracee->counts[number];
    if (target.nth == 0)
        dprintf(log_fd, "%s %s %lu %u %s\n", tracee->name, comm_of(tracee->pid), number, nth,
                object_of(tracee->pid, &call));
    else if (number == target.call && nth == target.nth && !strcmp(tracee->name, target.process))
        strike(tracee->pid, &call);
}

/* Only the process whose call is awaited need stop at each call. */
static void resume(const struct tracee *tracee, int request, int signal)
{
    bool counted = target.nth == 0 || strcmp(tracee->name, target.process) == 0;
    trace(request == PTRACE_SYSCALL && !counted ? PTRACE_CONT : request, tracee->pid, 0,
          (unsigned long)signal);
}

static void on_fork(struct tracee *parent)
{
    unsigned long pid = 0;
    if (trace(PTRACE_GETEVENTMSG, parent->pid, 0, (unsigned long)&pid) < 0)
        return;
    struct tracee *child = find((pid_t)pid);
    char name[sizeof child->name];
    snprintf(name, sizeof name, "%.50s.%u", parent->name, ++parent->children);
    memcpy(child->name, name, sizeof name);
    child->ours = parent->ours;
    child->loader = parent->loader;
    if (child->held)
        resume(child, PTRACE_SYSCALL, 0);
}

/* Returns how the tracee is to go on. */
static int on_event(struct tracee *tracee, int event, int signal)
{
    if (event == PTRACE_EVENT_STOP)
        return signal == SIGTRAP ? PTRACE_SYSCALL : PTRACE_LISTEN;
    if (event != PTRACE_EVENT_EXEC) {
        on_fork(tracee);
        return PTRACE_SYSCALL;
    }
    bool was_ours = tracee->ours;
    tracee->ours = runs_cowfold(tracee);
    return was_ours && !tracee->ours ? PTRACE_DETACH : PTRACE_SYSCALL;
}

static void follow(void)
{
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, __WALL)) > 0;) {
        struct tracee *tracee = find(pid);
        int request = PTRACE_SYSCALL;
        int passed = 0;
        tracee->held = WIFSTOPPED(status) && !*tracee->name;
        if (!WIFSTOPPED(status) && pid == failing)
            return;
        if (tracee->held)
            continue;
        if (!WIFSTOPPED(status))
            request = PTRACE_DETACH;
        else if (WSTOPSIG(status) == SYSCALL_STOP)
            on_call(tracee);
        else if (status >> 16)
            request = on_event(tracee, status >> 16, WSTOPSIG(status));
        else
            passed = WSTOPSIG(status);
        resume(tracee, request, passed);
        if (request == PTRACE_DETACH)
            tracee->pid = 0;
    }
}

static void seize(pid_t pid, const char *name)
{
    struct tracee *tracee = find(pid);
    snprintf(tracee->name, sizeof tracee->name, "%s", name);
    tracee->ours = runs_cowfold(tracee);
    check(trace(PTRACE_SEIZE, pid, 0, OPTIONS) == 0 && trace(PTRACE_INTERRUPT, pid, 0, 0) == 0,
          name);
}

int main(int argc, char **argv)
{
    char **command = argv + 6;
    pid_t front = getpid();
    int ready[2];
    if (argc < 8 || pipe2(ready, O_CLOEXEC) < 0)
        return 2;
    while (command[1] && strcmp(*command++, "--") != 0)
        continue;
    /* Twice, so that the command does not find a child that it never made. */
    if (fork() != 0) {
        close(ready[1]);
        if (wait(NULL) > 0 && read(ready[0], &(char){0}, 1) == 1)
            execvp(command[0], command);
        return 2;
    }
    if (fork() != 0)
        _exit(0);
    log_fd = open(argv[1], O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    target.process = argv[2];
    target.call = strtoul(argv[3], NULL, 10);
    target.nth = strtoul(argv[4], NULL, 10);
    target.error = strtoul(argv[5], NULL, 10);
    target.victim = argv[5];
    close_range(0, 2, 0);
    for (char **word = argv + 6; word < command - 1; word++) {
        pid_t pid = (pid_t)strtol(*word, NULL, 10);
        seize(pid, comm_of(pid));
    }
    seize(front, "front");
    check(write(ready[1], "", 1) == 1, "release");
    follow();
    return 0;
}
