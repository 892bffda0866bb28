/* What a keeper and its init say to each other. Init is static and has no JSON, so this is binary.
 *
 * On the control stream the keeper sends one wire_setup, init answers with one wire_launched, and
 * then come any number of wire_spawn. Each spawn brings a packet socket of its own, on which init
 * and the new process send wire_report. Once a workload has run, the keeper trusts none of it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define WIRE_CONTROL_FD 3
#define WIRE_STRINGS_SIZE ((size_t)2 << 20)
#define WIRE_STRINGS_MAX ((size_t)1 << 17)

/* Carries the cgroups that a command joins. */
struct wire_setup {
    uint64_t capabilities;
    uint64_t process_limit; /* RLIMIT_NPROC, or 0 */
    uint32_t filter_traits;
    uint32_t join_count;
};

/* Carries the sandbox's /proc when `error` is 0. */
struct wire_launched {
    int32_t error;
    char action[60];
    char object[192];
};

enum wire_spawn_flag {
    WIRE_FILE_HELPER = 1 << 0, /* argv names one of init's file operations, not a program */
    WIRE_TERMINAL = 1 << 1,
    WIRE_MAKE_WORKDIR = 1 << 2,
    WIRE_WORKDIR_IN_WORKSPACE = 1 << 3,
};

/* Carries the report socket, stdin, stdout and stderr. Followed by `size` bytes of NUL-terminated
 * strings: the user, the directory, the arguments and the environment. */
struct wire_spawn {
    uint32_t flags;
    uint32_t size;
    uint32_t argument_count;
    uint32_t variable_count;
    uint16_t rows;
    uint16_t columns;
};

enum wire_event {
    WIRE_STARTED, /* `value` is the pid inside */
    WIRE_MARKED,  /* carries its cgroup namespace, which all that it starts will share */
    WIRE_OPENED,  /* carries the master of its terminal */
    WIRE_FAILED,  /* `value` is the errno of `step` */
    WIRE_EXITED,  /* `value` is the wait status */
};

enum wire_step {
    STEP_FORK,
    STEP_CONFINE,
    STEP_TERMINAL,
    STEP_FIND_USER,
    STEP_BECOME_USER,
    STEP_WORKDIR,
    STEP_EXEC,
    STEP_PATH_LEAVES,
    STEP_SPECIAL_FILE,
    STEP_FILE,
};

struct wire_report {
    int32_t event;
    int32_t step;
    int32_t value;
    /* With WIRE_EXITED: the largest resident set, in KiB, of it and all that it waited for. */
    int32_t resident;
};

/* What the `read` file operation prints before the bytes. */
struct wire_read_header {
    int64_t size;
    int64_t start;
};

struct wire_command {
    const char *user;
    const char *workdir;
    char **argv; /* has room for one more argument in front */
    char **env;  /* has room for one more variable */
};

/* Points `command` into `strings`, using `slots`, which has WIRE_STRINGS_MAX entries. */
bool wire_unpack(const struct wire_spawn *spawn, char *strings, char **slots,
                 struct wire_command *command);
