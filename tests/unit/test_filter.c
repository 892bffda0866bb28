/* Runs the compiled filters on every system call number, and compares with a table of our own. */
#include <errno.h>
#include <linux/audit.h>
#include <linux/seccomp.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/syscall.h>

#include <cmocka.h>

#include "cowfold/filter.h"
#include "cowfold/memory.h"

#ifdef __x86_64__
#define NATIVE AUDIT_ARCH_X86_64
#else
#define NATIVE AUDIT_ARCH_AARCH64
#endif

#define UNKNOWN (SECCOMP_RET_ERRNO | ENOSYS)

static bool holds(const struct sock_filter *op, uint32_t value)
{
    switch (BPF_OP(op->code)) {
    case BPF_JEQ:
        return value == op->k;
    case BPF_JGE:
        return value >= op->k;
    default:
        assert_int_equal(BPF_OP(op->code), BPF_JGT);
        return value > op->k;
    }
}

static uint32_t judge(const struct sock_fprog *filter, uint32_t arch, int number, uint64_t first)
{
    const struct seccomp_data call = {.nr = number, .arch = arch, .args = {first}};
    uint32_t value = 0;
    for (const struct sock_filter *op = filter->filter; op < filter->filter + filter->len; op++) {
        if (op->code == (BPF_RET | BPF_K))
            return op->k;
        if (op->code == (BPF_LD | BPF_W | BPF_ABS))
            memcpy(&value, (const char *)&call + op->k, sizeof value);
        else if (op->code == (BPF_ALU | BPF_AND | BPF_K))
            value &= op->k;
        else
            op += op->code == (BPF_JMP | BPF_JA) ? op->k : holds(op, value) ? op->jt : op->jf;
    }
    return SECCOMP_RET_ALLOW;
}

static void dangerous_calls_do_not_exist(void **state)
{
    static const int refused[] = {
        SYS_mount,
        SYS_umount2,
        SYS_pivot_root,
        SYS_open_tree,
        SYS_move_mount,
        SYS_fsopen,
        SYS_fsconfig,
        SYS_fsmount,
        SYS_fspick,
        SYS_mount_setattr,
        SYS_setns,
        SYS_bpf,
        SYS_perf_event_open,
        SYS_userfaultfd,
        SYS_io_uring_setup,
        SYS_io_uring_enter,
        SYS_io_uring_register,
        SYS_add_key,
        SYS_request_key,
        SYS_keyctl,
        SYS_name_to_handle_at,
        SYS_open_by_handle_at,
        SYS_fanotify_init,
        SYS_init_module,
        SYS_finit_module,
        SYS_delete_module,
        SYS_kexec_load,
        SYS_reboot,
        SYS_swapon,
        SYS_acct,
        SYS_settimeofday,
        SYS_clock_settime,
        SYS_adjtimex,
        SYS_syslog,
        SYS_quotactl,
        SYS_vmsplice,
        SYS_pidfd_getfd,
        SYS_sethostname,
        SYS_clone3,
    };
    (void)state;
    for (unsigned traits = 0; traits < FILTER_VARIANTS; traits++)
        for (size_t i = 0; i < COUNT(refused); i++)
            assert_true(judge(&filter_for_init[traits], NATIVE, refused[i], 0) == UNKNOWN ||
                        judge(&filter_for_command[traits], NATIVE, refused[i], 0) == UNKNOWN);
}

static void calls_of_future_kernels_do_not_exist(void **state)
{
    (void)state;
    for (unsigned traits = 0; traits < FILTER_VARIANTS; traits++) {
        for (int number = SYS_rseq + 1; number < 4096; number++)
            if (number < SYS_pidfd_send_signal || number > 466)
                assert_int_equal(judge(&filter_for_init[traits], NATIVE, number, 0), UNKNOWN);
        assert_int_equal(judge(&filter_for_init[traits], NATIVE, -1, 0), UNKNOWN);
    }
}

static void the_ends_of_each_range_are_allowed(void **state)
{
    static const int allowed[] = {0,  SYS_execve, SYS_rseq, SYS_pidfd_send_signal, SYS_close_range,
                                  466};
    (void)state;
    for (unsigned traits = 0; traits < FILTER_VARIANTS; traits++)
        for (size_t i = 0; i < COUNT(allowed); i++)
            assert_int_equal(judge(&filter_for_init[traits], NATIVE, allowed[i], 0),
                             SECCOMP_RET_ALLOW);
}

static void only_a_debuggers_persona_is_allowed(void **state)
{
    (void)state;
    assert_int_equal(judge(filter_for_init, NATIVE, SYS_personality, 0), SECCOMP_RET_ALLOW);
    assert_int_equal(judge(filter_for_init, NATIVE, SYS_personality, UINT32_MAX),
                     SECCOMP_RET_ALLOW);
    for (unsigned bit = 0; bit < 32; bit++)
        assert_int_equal(judge(filter_for_init, NATIVE, SYS_personality, 1U << bit),
                         bit == 18 ? SECCOMP_RET_ALLOW : UNKNOWN);
}

static void another_abi_is_killed(void **state)
{
    (void)state;
    for (unsigned traits = 0; traits < FILTER_VARIANTS; traits++)
        for (int number = 0; number < 1024; number++) {
            const struct sock_fprog *filter = &filter_for_init[traits];
            assert_int_equal(judge(filter, AUDIT_ARCH_I386, number, 0), SECCOMP_RET_KILL_PROCESS);
            assert_int_equal(judge(filter, AUDIT_ARCH_ARM, number, 0), SECCOMP_RET_KILL_PROCESS);
            assert_int_not_equal(judge(filter, NATIVE, number | 0x40000000 /* x32 */, 0),
                                 SECCOMP_RET_ALLOW);
        }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(dangerous_calls_do_not_exist),
        cmocka_unit_test(calls_of_future_kernels_do_not_exist),
        cmocka_unit_test(the_ends_of_each_range_are_allowed),
        cmocka_unit_test(only_a_debuggers_persona_is_allowed),
        cmocka_unit_test(another_abi_is_killed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
