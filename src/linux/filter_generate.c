/* Prints the sandbox's syscall filters as C. Compiling them takes longer than a launch, so the
 * build does it.
 *
 * Init's filter is programs joined: the exceptions, which look at arguments, and then the
 * allow-list. Whatever is not listed fails with ENOSYS, which lets a C library fall back to an
 * older call where EPERM would not; but a call that is forbidden outright says so. */
#include <fcntl.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/personality.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "cowfold/base/memory.h"
#include "cowfold/linux/filter.h"
#include "generate.h"

#define NEW_TIME_NAMESPACE 0x80
#define NEW_LISTENER 8
#define FCHMODAT2 452
#define NUMBERS_SHARED 424 /* from here on, calls have the same number on every architecture */
#define NUMBERS_END 467
#define CALL(name) number_of(target, #name)
#define UNKNOWN SCMP_ACT_ERRNO(ENOSYS)
#define LOW_HALF (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? 4 : 0)

/* Docker refuses these with EPERM, and programs tell that from a kernel that lacks them. */
static const char forbidden[] =
    "acct add_key bpf clock_settime delete_module fanotify_init finit_module fsconfig fsmount "
    "fsopen fspick init_module ioperm iopl kexec_file_load kexec_load keyctl mount mount_setattr "
    "move_mount open_by_handle_at open_tree perf_event_open pivot_root quotactl reboot request_key "
    "setdomainname sethostname setns settimeofday swapoff swapon syslog umount2 userfaultfd "
    "vhangup";

static const char allowed[] =
    /* Files */
    "access chdir chmod chown chroot close close_range copy_file_range creat dup dup2 dup3 "
    "faccessat faccessat2 fadvise64 fallocate fchdir fchmod fchmodat fchown fchownat fcntl "
    "fdatasync fgetxattr flistxattr flock fremovexattr fsetxattr fstat fstatfs fsync ftruncate "
    "futimesat getcwd getdents getdents64 getxattr inotify_add_watch inotify_init inotify_init1 "
    "inotify_rm_watch ioctl lchown lgetxattr link linkat listxattr llistxattr lremovexattr lseek "
    "lsetxattr lstat memfd_create mkdir mkdirat mknod mknodat newfstatat open openat openat2 pipe "
    "pipe2 pread64 preadv preadv2 pwrite64 pwritev pwritev2 read readahead readlink readlinkat "
    "readv removexattr rename renameat renameat2 rmdir sendfile setxattr splice stat statfs statx "
    "symlink symlinkat sync sync_file_range syncfs tee truncate umask unlink unlinkat utime "
    "utimensat utimes write writev io_cancel io_destroy io_getevents io_pgetevents io_setup "
    "io_submit "
    /* Memory */
    "brk get_mempolicy madvise mbind membarrier mincore mlock mlock2 mlockall mmap mprotect mremap "
    "msync munlock munlockall munmap pkey_alloc pkey_free pkey_mprotect remap_file_pages "
    "set_mempolicy "
    /* Processes, debuggers included */
    "arch_prctl capget capset clone execve execveat exit exit_group fork futex get_robust_list "
    "get_thread_area getcpu getegid geteuid getgid getgroups getpgid getpgrp getpid getppid "
    "getpriority getrandom getresgid getresuid getrlimit getrusage getsid gettid getuid ioprio_get "
    "ioprio_set landlock_add_rule landlock_create_ruleset landlock_restrict_self personality "
    "pidfd_open prctl "
    "prlimit64 process_vm_readv process_vm_writev ptrace rseq sched_get_priority_max "
    "sched_get_priority_min sched_getaffinity sched_getattr sched_getparam sched_getscheduler "
    "sched_rr_get_interval sched_setaffinity sched_setattr sched_setparam sched_setscheduler "
    "sched_yield seccomp set_robust_list set_thread_area set_tid_address setfsgid setfsuid setgid "
    "setgroups setpgid setpriority setregid setresgid setresuid setreuid setrlimit setsid setuid "
    "sysinfo times uname unshare vfork wait4 waitid "
    /* Signals, time and waiting */
    "alarm clock_getres clock_gettime clock_nanosleep epoll_create epoll_create1 epoll_ctl "
    "epoll_pwait epoll_pwait2 epoll_wait eventfd eventfd2 getitimer gettimeofday kill nanosleep "
    "pause pidfd_send_signal poll ppoll pselect6 restart_syscall rt_sigaction rt_sigpending "
    "rt_sigprocmask rt_sigqueueinfo rt_sigreturn rt_sigsuspend rt_sigtimedwait rt_tgsigqueueinfo "
    "select setitimer sigaltstack signalfd signalfd4 tgkill time timer_create timer_delete "
    "timer_getoverrun timer_gettime timer_settime timerfd_create timerfd_gettime timerfd_settime "
    "tkill "
    /* Sockets and IPC */
    "accept accept4 bind connect getpeername getsockname getsockopt listen recvfrom recvmmsg "
    "recvmsg sendmmsg sendmsg sendto setsockopt shutdown socket socketpair mq_getsetattr mq_notify "
    "mq_open mq_timedreceive mq_timedsend mq_unlink msgctl msgget msgrcv msgsnd semctl semget "
    "semop semtimedop shmat shmctl shmdt shmget";

/* Too new for libseccomp 2.5 to name, and the same on every architecture: futex_waitv, cachestat,
 * fchmodat2, map_shadow_stack, futex_wake, _wait and _requeue, mseal, and the *xattrat calls. */
static const int allowed_numbers[] = {449, 451, FCHMODAT2, 453, 454, 455,
                                      456, 462, 463,       464, 465, 466};

static void refuse(scmp_filter_ctx filter, unsigned error, int number,
                   struct scmp_arg_cmp condition)
{
    rule(filter, SCMP_ACT_ERRNO(error), number, 1, &condition);
}

static struct scmp_arg_cmp has_bit(unsigned argument, unsigned bit)
{
    return SCMP_CMP(argument, SCMP_CMP_MASKED_EQ, bit, bit);
}

static void refuse_namespaces(scmp_filter_ctx filter, uint32_t target, unsigned traits)
{
    static const unsigned kinds[] = {CLONE_NEWUSER, CLONE_NEWNS,  CLONE_NEWPID,
                                     CLONE_NEWNET,  CLONE_NEWIPC, CLONE_NEWUTS};
    unsigned inits = (traits & FILTER_STAND_IN ? CLONE_NEWUSER : 0U) |
                     (traits & FILTER_GUEST ? CLONE_NEWUTS | CLONE_NEWNS : 0U);
    for (size_t i = 0; i < COUNT(kinds); i++) {
        refuse(filter, EPERM, CALL(clone), has_bit(0, kinds[i]));
        if (!(kinds[i] & inits))
            refuse(filter, EPERM, CALL(unshare), has_bit(0, kinds[i]));
    }
    /* Init's children unshare a cgroup namespace, which takes a capability that no workload has. */
    refuse(filter, EPERM, CALL(clone), has_bit(0, CLONE_NEWCGROUP));
    refuse(filter, EPERM, CALL(unshare), has_bit(0, NEW_TIME_NAMESPACE));
}

static void refuse_sockets(scmp_filter_ctx filter, uint32_t target)
{
    for (unsigned family = 0; family < AF_NETLINK; family++)
        if (family != AF_UNIX && family != AF_INET && family != AF_INET6)
            refuse(filter, EAFNOSUPPORT, CALL(socket), SCMP_A0(SCMP_CMP_EQ, family));
    refuse(filter, EAFNOSUPPORT, CALL(socket), SCMP_A0(SCMP_CMP_GT, AF_NETLINK));
    const struct scmp_arg_cmp not_route[] = {SCMP_A0(SCMP_CMP_EQ, AF_NETLINK),
                                             SCMP_A2(SCMP_CMP_NE, 0)};
    rule(filter, SCMP_ACT_ERRNO(EAFNOSUPPORT), CALL(socket), 2, not_route);
    refuse(filter, EAFNOSUPPORT, CALL(socketpair), SCMP_A0(SCMP_CMP_NE, AF_UNIX));
}

static void refuse_mode_bit(scmp_filter_ctx filter, uint32_t target, unsigned traits, unsigned bit)
{
    const struct {
        int number;
        unsigned mode; /* which argument it is */
    } changers[] = {{CALL(chmod), 1}, {CALL(fchmod), 1}, {CALL(fchmodat), 2}, {FCHMODAT2, 2}},
      setters[] = {{CALL(creat), 1}, {CALL(mknod), 1}, {CALL(mknodat), 2}},
      openers[] = {{CALL(open), 2}, {CALL(openat), 3}};
    static const unsigned creating[] = {O_CREAT, O_TMPFILE & ~O_DIRECTORY};
    for (size_t i = 0; i < COUNT(changers); i++) {
        const struct scmp_arg_cmp condition = has_bit(changers[i].mode, bit);
        rule(filter, traits & FILTER_SUPERVISED ? SCMP_ACT_NOTIFY : SCMP_ACT_ERRNO(EPERM),
             changers[i].number, 1, &condition);
    }
    for (size_t i = 0; i < COUNT(setters); i++)
        refuse(filter, EPERM, setters[i].number, has_bit(setters[i].mode, bit));
    for (size_t i = 0; i < COUNT(openers); i++)
        for (size_t j = 0; j < COUNT(creating); j++) {
            const struct scmp_arg_cmp both[] = {has_bit(openers[i].mode - 1, creating[j]),
                                                has_bit(openers[i].mode, bit)};
            rule(filter, SCMP_ACT_ERRNO(EPERM), openers[i].number, 2, both);
        }
}

static void add_file_rules(scmp_filter_ctx filter, uint32_t target, unsigned traits)
{
    if (traits & FILTER_NO_SETID) {
        refuse_mode_bit(filter, target, traits, S_ISUID);
        refuse_mode_bit(filter, target, traits, S_ISGID);
    }
    if (traits & FILTER_SUPERVISED) {
        rule(filter, SCMP_ACT_NOTIFY, CALL(rename), 0, NULL);
        rule(filter, SCMP_ACT_NOTIFY, CALL(renameat), 0, NULL);
        rule(filter, SCMP_ACT_NOTIFY, CALL(renameat2), 1,
             &SCMP_A5(SCMP_CMP_NE, FILTER_PLAIN_RENAME));
    }
}

/* Linux discards what a workload sends to init, and gVisor would stop or kill it. */
static void discard_signals_to_init(scmp_filter_ctx filter, uint32_t target)
{
    const int senders[] = {CALL(kill), CALL(tkill), CALL(tgkill), CALL(rt_sigqueueinfo),
                           CALL(rt_tgsigqueueinfo)};
    for (size_t i = 0; i < COUNT(senders); i++)
        refuse(filter, 0, senders[i], SCMP_A0(SCMP_CMP_MASKED_EQ, UINT32_MAX, 1));
}

static scmp_filter_ctx exceptions(uint32_t target, unsigned traits)
{
    static const char *const owner_calls[] = {"chown", "fchown", "fchownat", "lchown", "setgroups"};
    scmp_filter_ctx filter = filter_new(SCMP_ACT_ALLOW);
    refuse_namespaces(filter, target, traits);
    refuse_sockets(filter, target);
    /* The kernel reads only the low 32 bits of a request. */
    refuse(filter, EPERM, CALL(ioctl), SCMP_A1(SCMP_CMP_MASKED_EQ, UINT32_MAX, TIOCSTI));
    refuse(filter, EPERM, CALL(ioctl), SCMP_A1(SCMP_CMP_MASKED_EQ, UINT32_MAX, TIOCLINUX));
    add_file_rules(filter, target, traits);
    if (traits & FILTER_GUEST) {
        discard_signals_to_init(filter, target);
        refuse(filter, EPERM, CALL(mount), SCMP_A3(SCMP_CMP_NE, MS_BIND));
    }
    for (size_t i = 0; (traits & FILTER_ONE_ID) && i < COUNT(owner_calls); i++)
        rule(filter, SCMP_ACT_ERRNO(0), number_of(target, owner_calls[i]), 0, NULL);
    return filter;
}

static void mark(uint32_t target, const char *list, uint32_t action, uint32_t actions[NUMBERS_END])
{
    char names[sizeof allowed];
    snprintf(names, sizeof names, "%s", list);
    for (char *rest = names; rest;) {
        int number = number_of(target, strsep(&rest, " "));
        check(number < NUMBERS_END ? 0 : -ERANGE, "a system call's number");
        if (number >= 0)
            actions[number] = action;
    }
}

static void choose_actions(uint32_t target, unsigned traits, uint32_t actions[NUMBERS_END])
{
    for (int number = 0; number < NUMBERS_END; number++)
        actions[number] = UNKNOWN;
    mark(target, forbidden, SCMP_ACT_ERRNO(EPERM), actions);
    mark(target, allowed, SCMP_ACT_ALLOW, actions);
    for (size_t i = 0; i < COUNT(allowed_numbers); i++)
        actions[allowed_numbers[i]] = SCMP_ACT_ALLOW;
    if (traits & FILTER_CLONE3)
        actions[CALL(clone3)] = SCMP_ACT_ALLOW;
    /* For /dev/tty. It takes a capability that no workload has. */
    if (traits & FILTER_GUEST)
        actions[CALL(mount)] = SCMP_ACT_ALLOW;
}

/* The allow-list, written as its gaps. They are a quarter as many, and the kernel's time to load a
 * filter, at each launch, follows its length. */
static scmp_filter_ctx gaps(const uint32_t actions[NUMBERS_END], int unused_from)
{
    scmp_filter_ctx filter = filter_new_tree(SCMP_ACT_ALLOW);
    for (int number = 0; number < NUMBERS_END; number++)
        if (actions[number] != SCMP_ACT_ALLOW && (number < unused_from || number >= NUMBERS_SHARED))
            rule(filter, actions[number], number, 0, NULL);
    return filter;
}

/* clone3 and openat2 take their flags or mode in a structure, where no filter can see them. */
static scmp_filter_ctx command_refusals(uint32_t target, unsigned traits)
{
    scmp_filter_ctx filter = filter_new(SCMP_ACT_ALLOW);
    rule(filter, SCMP_ACT_ERRNO(ENOSYS), CALL(clone3), 0, NULL);
    if (traits & FILTER_NO_SETID)
        rule(filter, SCMP_ACT_ERRNO(ENOSYS), CALL(openat2), 0, NULL);
    if (traits & FILTER_STAND_IN)
        refuse(filter, EPERM, CALL(unshare), has_bit(0, CLONE_NEWUSER));
    return filter;
}

/* runsc makes namespaces and mounts. What else it needs changes with its release. */
static scmp_filter_ctx runsc_refusals(uint32_t target, bool no_setid)
{
    static const char *const needless[] = {
        "add_key",           "bpf",     "fanotify_init",   "io_uring_setup", "keyctl",
        "open_by_handle_at", "openat2", "perf_event_open", "request_key",    "userfaultfd"};
    scmp_filter_ctx filter = filter_new(SCMP_ACT_ALLOW);
    for (size_t i = 0; i < COUNT(needless); i++)
        rule(filter, UNKNOWN, number_of(target, needless[i]), 0, NULL);
    refuse_sockets(filter, target);
    add_file_rules(filter, target, no_setid ? FILTER_NO_SETID : 0);
    return filter;
}

/* A process can have one listener, and runsc does without its own if Linux seems too old for it. */
static scmp_filter_ctx runsc_supervision(uint32_t target, bool no_setid)
{
    scmp_filter_ctx filter = filter_new(SCMP_ACT_ALLOW);
    refuse(filter, EINVAL, CALL(seccomp), has_bit(1, NEW_LISTENER));
    add_file_rules(filter, target, FILTER_SUPERVISED | (no_setid ? FILTER_NO_SETID : 0));
    return filter;
}

/* Makes whatever is appended next judge all that the program so far allowed. */
static void fall_through(struct program *program)
{
    for (size_t i = 0; i < program->length; i++)
        if (program->code[i].code == (BPF_RET | BPF_K) && program->code[i].k == SCMP_ACT_ALLOW)
            program->code[i] =
                (struct sock_filter)BPF_STMT(BPF_JMP | BPF_JA, (uint32_t)(program->length - i - 1));
}

static void chain_allow_list(struct program *program, uint32_t target, unsigned traits)
{
    uint32_t actions[NUMBERS_END];
    int unused_from = NUMBERS_SHARED;
    choose_actions(target, traits, actions);
    while (actions[unused_from - 1] == UNKNOWN)
        unused_from--;
    /* libseccomp has no ranges for the two long gaps, and cannot refuse all values but a few. */
    const struct sock_filter ranges[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, (uint32_t)CALL(personality), 0, 4),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[0]) + LOW_HALF),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, PER_LINUX, 6, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ADDR_NO_RANDOMIZE, 5, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, UINT32_MAX /* a query */, 4, 3),
        BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, NUMBERS_END, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, NUMBERS_SHARED, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, (uint32_t)unused_from, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SCMP_ACT_ERRNO(ENOSYS)),
        BPF_STMT(BPF_RET | BPF_K, SCMP_ACT_ALLOW),
    };
    fall_through(program);
    memcpy(program->code + program->length, ranges, sizeof ranges);
    program->length += COUNT(ranges);
    fall_through(program);
    program_append(program, target, gaps(actions, unused_from));
}

static void print_for_runsc(uint32_t target, const char *name,
                            scmp_filter_ctx (*make)(uint32_t target, bool no_setid))
{
    printf("const struct sock_fprog %s[] = {\n", name);
    for (int no_setid = 0; no_setid < 2; no_setid++) {
        struct program program = {0};
        program_append(&program, target, make(target, no_setid));
        program_print(&program);
        puts(",");
    }
    puts("};");
}

int main(int argc, char **argv)
{
    uint32_t target = target_from(argc, argv);
    /* The build machine's own kernel need not have listeners. */
    check(seccomp_api_set(5), "libseccomp's level");
    puts("#include \"cowfold/linux/filter.h\"\nconst struct sock_fprog filter_for_init[] = {");
    for (unsigned traits = 0; traits < FILTER_VARIANTS; traits++) {
        struct program program = {0};
        program_append(&program, target, exceptions(target, traits));
        chain_allow_list(&program, target, traits);
        program_print(&program);
        puts(",");
    }
    puts("};\nconst struct sock_fprog filter_for_command[] = {");
    for (unsigned traits = 0; traits < FILTER_VARIANTS; traits++) {
        struct program program = {0};
        if (traits & (FILTER_CLONE3 | FILTER_NO_SETID | FILTER_STAND_IN))
            program_append(&program, target, command_refusals(target, traits));
        program_print(&program);
        puts(",");
    }
    puts("};");
    print_for_runsc(target, "filter_for_runsc", runsc_refusals);
    print_for_runsc(target, "filter_to_supervise_runsc", runsc_supervision);
    return fflush(stdout) != 0;
}
