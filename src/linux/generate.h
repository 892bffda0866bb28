/* What the programs that print syscall filters share. They run on the build machine, and their one
 * argument names the processor that the filter is for, as a compiler's triplet does.
 *
 * libseccomp can put a rule into a foreign architecture's filter only if it knows the call's name,
 * which rules out new calls and unassigned numbers. So every filter is compiled as a native one,
 * from the target's numbers, and its test of the architecture is then rewritten. */
#pragma once

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <seccomp.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct program {
    struct sock_filter code[BPF_MAXINSNS];
    size_t length;
};

static inline void check(int result, const char *what)
{
    if (result < 0) {
        fprintf(stderr, "%s: %s: %s\n", program_invocation_short_name, what, strerror(-result));
        exit(1);
    }
}

/* The flags, requests and byte order in the rules come from this machine's headers. These two
 * architectures agree on all of them. */
static inline bool is_interchangeable(uint32_t architecture)
{
    return architecture == SCMP_ARCH_X86_64 || architecture == SCMP_ARCH_AARCH64;
}

static inline uint32_t target_from(int argc, char **argv)
{
    check(argc == 2 ? 0 : -EINVAL, "the one argument is an architecture, such as aarch64");
    uint32_t target = seccomp_arch_resolve_name(argv[1]);
    uint32_t native = seccomp_arch_native();
    bool possible = target == native || (is_interchangeable(target) && is_interchangeable(native));
    check(possible ? 0 : -ENOTSUP, argv[1]);
    return target;
}

/* A negative number is a call that the target lacks. */
static inline int number_of(uint32_t target, const char *name)
{
    int number = seccomp_syscall_resolve_name_arch(target, name);
    check(number == __NR_SCMP_ERROR ? -ENOSYS : 0, name);
    return number;
}

static inline scmp_filter_ctx filter_new(uint32_t otherwise)
{
    scmp_filter_ctx filter = seccomp_init(otherwise);
    check(filter ? 0 : -ENOMEM, "seccomp_init");
    check(seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS), "architecture");
    return filter;
}

/* For a filter with many rules. */
static inline scmp_filter_ctx filter_new_tree(uint32_t otherwise)
{
    scmp_filter_ctx filter = filter_new(otherwise);
    check(seccomp_attr_set(filter, SCMP_FLTATR_CTL_OPTIMIZE, 2), "a binary tree");
    return filter;
}

static inline void rule(scmp_filter_ctx filter, uint32_t action, int number, unsigned count,
                        const struct scmp_arg_cmp *conditions)
{
    if (number >= 0)
        check(seccomp_rule_add_array(filter, action, number, count, conditions), "rule");
}

/* Compiles the filter onto the end of the program, and releases it. */
static inline void program_append(struct program *program, uint32_t target, scmp_filter_ctx filter)
{
    struct sock_filter *start = program->code + program->length;
    FILE *file = tmpfile();
    check(file ? seccomp_export_bpf(filter, fileno(file)) : -EIO, "export");
    rewind(file);
    size_t length = fread(start, sizeof *start, BPF_MAXINSNS - program->length, file);
    check(feof(file) ? 0 : -E2BIG, "export");
    fclose(file);
    seccomp_release(filter);
    bool tests_first = length > 2 && start[0].k == offsetof(struct seccomp_data, arch) &&
                       start[1].k == seccomp_arch_native();
    check(tests_first ? 0 : -EPROTO, "libseccomp's test of the architecture");
    start[1].k = target;
    program->length += length;
}

/* Prints the initialiser of a struct sock_fprog. */
static inline void program_print(const struct program *program)
{
    printf("    {%zu, (struct sock_filter *)(const struct sock_filter[]){\n", program->length);
    for (const struct sock_filter *op = program->code; op < program->code + program->length; op++)
        printf("        {%#x, %u, %u, %#x},\n", op->code, op->jt, op->jf, op->k);
    fputs("        {0}}}", stdout);
}
