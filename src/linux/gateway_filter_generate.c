/* Prints the gateway's system call filter as C. The gateway can use the descriptors that it has,
 * make threads, and make IP sockets. No call that takes a path, starts a program or touches another
 * process is listed, so it has no filesystem at all. */
#include <sched.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "cowfold/base/memory.h"
#include "generate.h"

static const char *const allowed[] = {
    /* Descriptors. */
    "read", "pread64", "write", "writev", "close", "fcntl", "fcntl64", "poll", "ppoll", "epoll_ctl",
    "epoll_wait", "epoll_pwait",
    /* Sockets. */
    "accept4", "connect", "getsockname", "getsockopt", "setsockopt", "shutdown", "recv", "recvfrom",
    "recvmsg", "send", "sendto", "sendmsg",
    /* Memory and threads. */
    "brk", "munmap", "mremap", "madvise", "futex", "rseq", "set_robust_list", "sched_yield",
    "rt_sigaction", "rt_sigprocmask", "rt_sigreturn", "restart_syscall", "getpid", "gettid", "exit",
    "exit_group",
    /* Time and chance. */
    "clock_gettime", "gettimeofday", "time", "clock_nanosleep", "getrandom"};

/* Each is allowed when (argument & mask) == value. */
static const struct {
    const char *name;
    unsigned argument;
    uint64_t mask;
    uint64_t value;
} conditional[] = {
    {"socket", 0, UINT32_MAX, AF_INET}, {"socket", 0, UINT32_MAX, AF_INET6},
    {"mmap", 2, PROT_EXEC, 0},          {"mmap2", 2, PROT_EXEC, 0},
    {"mprotect", 2, PROT_EXEC, 0},      {"clone", 0, CLONE_THREAD, CLONE_THREAD},
};

int main(int argc, char **argv)
{
    uint32_t target = target_from(argc, argv);
    struct program program = {0};
    /* ENOSYS, because libraries probe for files and newer calls, and do without them. */
    scmp_filter_ctx filter = filter_new_tree(SCMP_ACT_ERRNO(ENOSYS));
    for (size_t i = 0; i < COUNT(allowed); i++)
        rule(filter, SCMP_ACT_ALLOW, number_of(target, allowed[i]), 0, NULL);
    for (size_t i = 0; i < COUNT(conditional); i++)
        rule(filter, SCMP_ACT_ALLOW, number_of(target, conditional[i].name), 1,
             &SCMP_CMP(conditional[i].argument, SCMP_CMP_MASKED_EQ, conditional[i].mask,
                       conditional[i].value));
    program_append(&program, target, filter);
    puts("#include \"cowfold/linux/gateway_filter.h\"\nconst struct sock_fprog gateway_filter =");
    program_print(&program);
    puts(";");
    return fflush(stdout) != 0;
}
