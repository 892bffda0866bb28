/* What a keeper and its init say to each other. Init is static and has no JSON, so this is binary.
 *
 * On the control stream the keeper sends one init_setup, init answers with one init_launched, and
 * then come any number of init_spawn. Each spawn brings a packet socket of its own, on which init
 * and the new process send init_report. Once a workload has run, the keeper trusts none of it.
 *
 * A file helper may report INIT_DONE instead of exiting. It then takes another init_spawn on that
 * packet socket, for the same user, and exits when the keeper shuts the socket for writing.
 *
 * On a kernel of its own, init is a guest (FILTER_GUEST). Descriptors pass in but not out, and the
 * host sees none of its processes. So the keeper puts each init_question to it, on a packet socket,
 * and init carries the bytes of terminals and connections over stream sockets. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "cowfold/linux/privileges.h"

#define INIT_CONTROL_FD 3
#define INIT_LISTENER_FD 4 /* of the seccomp filter; closed if there is to be no supervisor */
/* Given one of these as its argument, the program is no init, but the supervisor of gVisor's file
 * server. With the second, gVisor takes it that nobody else changes its files. */
#define INIT_SUPERVISE "supervise"
#define INIT_SUPERVISE_CACHING "supervise-caching"
#define INIT_STRINGS_SIZE ((size_t)2 << 20)
#define INIT_STRINGS_MAX ((size_t)1 << 17)
#define INIT_NEXT_JOB_SIZE ((size_t)16 << 10) /* of an init_spawn and its strings, to a helper */

/* Carries the cgroups that a command joins. To a guest it carries the socket for questions, and is
 * followed by the instructions of the filter, which init loads itself. */
struct init_setup {
    uint64_t capabilities;
    uint64_t process_limit; /* RLIMIT_NPROC, or 0 */
    struct process_extras extras;
    uint32_t filter_traits;
    uint32_t filter_length; /* in instructions */
    uint32_t join_count;
    char user[61]; /* of a command that names none; "" is root */
    bool user_stands_in;
    bool read_only;
    bool no_accounts; /* a user whom the image does not know stays so */
};

/* Carries the sandbox's /proc when `error` is 0, unless from a guest. */
struct init_launched {
    int32_t error;
    char action[60];
    char object[192];
};

enum init_spawn_flag {
    INIT_FILE_HELPER = 1 << 0, /* argv names one of init's file operations, not a program */
    INIT_TERMINAL = 1 << 1,
    INIT_MAKE_WORKDIR = 1 << 2,
    INIT_WORKDIR_IN_WORKSPACE = 1 << 3,
    INIT_STAND_IN = 1 << 4,    /* the user is root under another number, and so owns the shares */
    INIT_ANNOUNCE = 1 << 5,    /* report INIT_FOUND */
    INIT_ONE_OUTPUT = 1 << 6,  /* stdout and stderr are one pipe, which a guest cannot tell */
    INIT_CLOSE_FILES = 1 << 7, /* as ASK_CLOSE_FILES, before the exit is reported */
};

/* Carries the report socket, stdin, stdout and stderr. Followed by `size` bytes of NUL-terminated
 * strings: the user, the directory, the arguments and the environment. A guest carries a terminal
 * over the socket that comes as stdin. To a helper, it is one packet with no report socket. */
struct init_spawn {
    uint32_t flags;
    uint32_t size;
    uint32_t argument_count;
    uint32_t variable_count;
    uint16_t rows;
    uint16_t columns;
};

enum init_event {
    INIT_STARTED, /* `value` is the pid inside */
    INIT_MARKED, /* carries a namespace that all it starts will share; a guest's `value` names it */
    INIT_OPENED, /* carries the master of its terminal */
    INIT_FAILED, /* `value` is the errno of `step` */
    INIT_EXITED, /* `value` is the wait status */
    INIT_FOUND,  /* its program, which it now executes */
    INIT_DONE,   /* a file helper has succeeded, holds nothing of the job, and waits for another */
};

enum init_step {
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
    STEP_FIND_GROUP,
};

struct init_report {
    uint32_t event;
    uint32_t step;
    int32_t value;
    /* With INIT_EXITED: the largest resident set, in KiB, of it and all that it waited for. */
    int32_t resident;
};

enum init_topic {
    ASK_SIGNAL_PROCESS, /* `subject` is a pid. These two answer how many they found */
    ASK_SIGNAL_TREE,    /* `subject` is a mark, or 0 for all but init */
    ASK_COUNT,          /* no further than `value` */
    ASK_FLUSH,
    ASK_CLOSE_FILES, /* on the host, those that the guest has closed */
    ASK_HOLDS_MEMORY,
    ASK_RESIZE, /* the terminal of the pid `subject`, to rows << 16 | columns; whether it changed */
    ASK_LISTENING, /* the lowest port that does, from `value` on; or 0 */
    ASK_DIAL,      /* that port of the loopback of the family `subject`; the connection follows */
};

/* Carries a stream socket for the answer, which is an int32_t: the result, or minus an errno. */
struct init_question {
    uint32_t topic;
    int32_t subject;
    int32_t value;
};

/* What the `read` file operation prints before the bytes. */
struct init_read_header {
    int64_t size;
    int64_t start;
};

/* Comes before the path of an operation that may reach anywhere. An init that has no such
 * operations takes it for the path, and fails with STEP_PATH_LEAVES. */
#define INIT_ANYWHERE "/"

/* What `stat` and `entries` print before each name. */
struct init_entry {
    uint32_t mode;
    uint32_t name_length;
    int64_t size;
    int64_t modified; /* in milliseconds since 1970 */
};

/* Tells versions of a file apart, though not against someone who wants a collision: FNV-1a. */
#define INIT_DIGEST_START UINT64_C(0xcbf29ce484222325)
static inline uint64_t init_digest(uint64_t digest, const char *data, size_t length)
{
    for (size_t i = 0; i < length; i++)
        digest = (digest ^ (unsigned char)data[i]) * UINT64_C(0x100000001b3);
    return digest;
}

struct init_command {
    const char *user;
    const char *workdir;
    char **argv; /* has room for one more argument in front */
    char **env;  /* has room for one more variable */
};

/* Points `command` into `strings`, using `slots`, which has INIT_STRINGS_MAX entries. */
bool init_unpack(const struct init_spawn *spawn, char *strings, char **slots,
                 struct init_command *command);
