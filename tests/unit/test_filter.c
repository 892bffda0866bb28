/* Runs the compiled filters on every system call number, and compares with a table of our own. */
#include <errno.h>
#include <linux/audit.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/syscall.h>

#include <cmocka.h>

#include "cowfold/base/memory.h"
#include "cowfold/linux/filter.h"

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

/* clang-format off */
static const int forbidden[] = {
    SYS_mount, SYS_umount2, SYS_pivot_root, SYS_open_tree, SYS_move_mount, SYS_fsopen, SYS_fsconfig,
    SYS_fsmount, SYS_fspick, SYS_mount_setattr, SYS_setns, SYS_bpf, SYS_perf_event_open,
    SYS_userfaultfd, SYS_add_key, SYS_request_key, SYS_keyctl, SYS_open_by_handle_at,
    SYS_fanotify_init, SYS_init_module, SYS_finit_module, SYS_delete_module, SYS_kexec_load,
    SYS_kexec_file_load, SYS_reboot, SYS_swapon, SYS_swapoff, SYS_acct, SYS_settimeofday,
    SYS_clock_settime, SYS_syslog, SYS_quotactl, SYS_vhangup, SYS_sethostname, SYS_setdomainname,
#ifdef __x86_64__
    SYS_iopl, SYS_ioperm,
#endif
};

static const int refused[] = {
    SYS_clone3, SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_uring_register,
    SYS_name_to_handle_at, SYS_fanotify_mark, SYS_clock_adjtime, SYS_adjtimex, SYS_quotactl_fd,
    SYS_nfsservctl, SYS_lookup_dcookie,
    SYS_vmsplice, SYS_kcmp, SYS_pidfd_getfd, SYS_process_madvise, SYS_process_mrelease,
    SYS_migrate_pages, SYS_move_pages, SYS_set_mempolicy_home_node, SYS_memfd_secret,
    457 /* statmount */, 458 /* listmount */, 459, 460, 461 /* the three lsm calls */,
#ifdef __x86_64__
    SYS_uselib, SYS_ustat, SYS_sysfs, SYS_modify_ldt, SYS__sysctl,
    SYS_create_module, SYS_get_kernel_syms, SYS_query_module, SYS_getpmsg, SYS_putpmsg,
    SYS_afs_syscall, SYS_tuxcall, SYS_security, SYS_epoll_ctl_old, SYS_epoll_wait_old, SYS_vserver,
#endif
};
/* clang-format on */

/* Refused, unassigned, or newer than removexattrat. */
static bool is_unknown(int number)
{
    for (size_t i = 0; i < COUNT(refused); i++)
        if (refused[i] == number)
            return true;
#ifdef __aarch64__
    if (number >= 244 && number < 260)
        return true;
#endif
    return number < 0 || (number > SYS_rseq && number < SYS_pidfd_send_signal) || number > 466;
}

/* With arguments of zero. */
static uint32_t expected(unsigned traits, int number)
{
    for (size_t i = 0; i < COUNT(forbidden); i++)
        if (forbidden[i] == number)
            return SECCOMP_RET_ERRNO | EPERM;
    if (is_unknown(number) || (number == SYS_openat2 && (traits & FILTER_NO_SETID)))
        return UNKNOWN;
    if (number == SYS_socket || number == SYS_socketpair)
        return SECCOMP_RET_ERRNO | EAFNOSUPPORT;
    bool renames = number == SYS_renameat || number == SYS_renameat2;
    bool sets_owner = number == SYS_fchown || number == SYS_fchownat || number == SYS_setgroups;
#ifdef __x86_64__
    renames |= number == SYS_rename;
    sets_owner |= number == SYS_chown || number == SYS_lchown;
#endif
    if (renames && (traits & FILTER_SUPERVISED))
        return SECCOMP_RET_USER_NOTIF;
    return sets_owner && (traits & FILTER_ONE_ID) ? SECCOMP_RET_ERRNO : SECCOMP_RET_ALLOW;
}

static void every_number_gets_the_tables_answer(void **state)
{
    (void)state;
    for (unsigned traits = 0; traits < FILTER_VARIANTS; traits++)
        for (int number = -1; number < 4096; number++) {
            uint32_t answer = judge(&filter_for_command[traits], NATIVE, number, 0);
            if (answer == SECCOMP_RET_ALLOW)
                answer = judge(&filter_for_init[traits], NATIVE, number, 0);
            if (answer != expected(traits, number))
                fail_msg("call %d with traits %u gets %#x", number, traits, answer);
        }
}

static void no_command_makes_a_user_namespace(void **state)
{
    (void)state;
    for (unsigned traits = 0; traits < FILTER_VARIANTS; traits++) {
        const struct sock_fprog *last =
            traits & FILTER_STAND_IN ? filter_for_command : filter_for_init;
        assert_int_equal(judge(&last[traits], NATIVE, SYS_unshare, CLONE_NEWUSER),
                         SECCOMP_RET_ERRNO | EPERM);
        assert_int_equal(judge(&filter_for_init[traits], NATIVE, SYS_clone, CLONE_NEWUSER),
                         SECCOMP_RET_ERRNO | EPERM);
    }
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
        cmocka_unit_test(every_number_gets_the_tables_answer),
        cmocka_unit_test(no_command_makes_a_user_namespace),
        cmocka_unit_test(only_a_debuggers_persona_is_allowed),
        cmocka_unit_test(another_abi_is_killed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
