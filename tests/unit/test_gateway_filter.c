/* The gateway's filter, loaded into a child on the real kernel. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cowfold/base/memory.h"
#include "cowfold/base/spawn.h"
#include "cowfold/linux/gateway_filter.h"

/* The arguments are harmless: without the filter, each call would succeed or fail otherwise. */
static const long refused[][5] = {
    {SYS_openat, AT_FDCWD},
    {SYS_statx, AT_FDCWD},
    {SYS_unlinkat, AT_FDCWD},
    {SYS_execve},
    {SYS_execveat, -1},
    {SYS_clone, CLONE_SIGHAND},
    {SYS_kill, INT32_MAX},
    {SYS_ptrace, -1, -1},
    {SYS_ioctl, -1},
    {SYS_bind, -1},
    {SYS_socket, AF_UNIX, SOCK_STREAM},
    {SYS_socket, AF_NETLINK, SOCK_RAW},
    {SYS_mmap, 0, 0, PROT_EXEC},
    {SYS_mprotect, 0, 0, PROT_EXEC},
};

/* Returns 0, or which check failed. */
static long try_calls(void)
{
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &gateway_filter, 0, 0) < 0 ||
        syscall(SYS_socket, AF_INET, SOCK_STREAM, 0) < 0)
        return 100;
    for (size_t i = 0; i < COUNT(refused); i++) {
        const long *call = refused[i];
        if (syscall(call[0], call[1], call[2], call[3], call[4], 0L, 0L) != -1 || errno != ENOSYS)
            return (long)i + 1;
    }
    return 0;
}

static void it_leaves_ip_sockets_and_no_file_program_or_process(void **state)
{
    (void)state;
    pid_t pid = fork();
    if (pid == 0)
        syscall(SYS_exit_group, try_calls());
    assert_int_equal(spawn_wait(pid), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_leaves_ip_sockets_and_no_file_program_or_process),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
