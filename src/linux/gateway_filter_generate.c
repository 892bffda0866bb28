/* Prints the gateway's system call filter as C. The gateway can use the descriptors that it has,
 * make threads, and make IP sockets. No call that takes a path, starts a program or touches another
 * process is listed, so it has no filesystem at all. */
#include <errno.h>
#include <linux/filter.h>
#include <sched.h>
#include <seccomp.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "cowfold/memory.h"

static const char *const allowed[] = {
    /* Descriptors. */
    "read", "write", "writev", "close", "fcntl", "fcntl64", "poll", "ppoll", "epoll_ctl",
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

static int add_rules(scmp_filter_ctx filter)
{
    int failure = seccomp_attr_set(filter, SCMP_FLTATR_CTL_OPTIMIZE, 2);
    for (size_t i = 0; i < COUNT(allowed) && !failure; i++)
        failure =
            seccomp_rule_add(filter, SCMP_ACT_ALLOW, seccomp_syscall_resolve_name(allowed[i]), 0);
    for (size_t i = 0; i < COUNT(conditional) && !failure; i++)
        failure = seccomp_rule_add(filter, SCMP_ACT_ALLOW,
                                   seccomp_syscall_resolve_name(conditional[i].name), 1,
                                   SCMP_CMP(conditional[i].argument, SCMP_CMP_MASKED_EQ,
                                            conditional[i].mask, conditional[i].value));
    return failure;
}

int main(void)
{
    /* ENOSYS, because libraries probe for files and newer calls, and do without them. */
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(ENOSYS));
    FILE *program = tmpfile();
    if (!filter || !program || add_rules(filter) || seccomp_export_bpf(filter, fileno(program)) ||
        fseek(program, 0, SEEK_SET) < 0) {
        fputs("cannot compile the gateway's filter\n", stderr);
        return 1;
    }
    puts("#include \"cowfold/gateway.h\"\n\nstatic struct sock_filter code[] = {");
    for (struct sock_filter step; fread(&step, sizeof step, 1, program) == 1;)
        printf("    {%u, %u, %u, %uu},\n", step.code, step.jt, step.jf, step.k);
    puts("};\n\nconst struct sock_fprog gateway_filter = {sizeof code / sizeof *code, code};");
    seccomp_release(filter);
    return fclose(program) != 0 || fflush(stdout) != 0;
}
