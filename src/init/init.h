/* The parts of cowfold-init. It is PID 1 of a sandbox and already under the filter, so whatever it
 * forks is confined from birth. None of it allocates. */
#pragma once

#include <limits.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "cowfold/base/fd.h"
#include "cowfold/linux/filter.h"
#include "cowfold/linux/privileges.h"
#include "cowfold/proto/init_protocol.h"

static inline bool init_is_guest(const struct init_setup *setup)
{
    return setup->filter_traits & FILTER_GUEST;
}

/* As renameat2, without a turn through the supervisor. */
static inline int rename_plainly(int from, const char *old, int to, const char *new, unsigned flags)
{
    return (int)syscall(SYS_renameat2, from, old, to, new, flags, FILTER_PLAIN_RENAME);
}

/* The workload's cgroups. */
struct cgroups {
    int joins[FD_PASS_MAX];
    size_t count;
    bool unified;
    bool joined; /* the last process that was forked was born in them */
};

/* As fork, with a pidfd unless that is NULL. The child then calls init_join. */
pid_t init_fork(struct cgroups *cgroups, int *pidfd);
int init_join(const struct cgroups *cgroups);

/* Where a job is unpacked: see init_unpack. */
struct job_room {
    char *strings;
    char **slots;
};

/* A process between init's fork and its exec. */
struct child {
    const struct init_setup *setup;
    const struct init_spawn *spawn;
    struct init_command command;
    struct job_room room;
    const struct cgroups *cgroups;
    int report;
    int stdio[3];
    int master; /* of its terminal, in a guest; or -1 */
    bool alone; /* a file helper, at whose birth there was no other process but init */
};

/* Confines the process and becomes the command. */
__attribute__((noreturn)) void init_child_run(struct child *child);

/* Sends the keeper a message, with a descriptor unless `fd` is NULL. */
int init_child_report(const struct child *child, struct init_report message, const int *fd);

/* Reports the step and errno, and exits. */
__attribute__((noreturn)) void init_child_fail(const struct child *child, enum init_step step);

struct user {
    struct identity identity;
    bool has_account;
    char home[PATH_MAX];
};

/* Resolves USER[:GROUP], each a name or a number, in the sandbox's /etc. "" is root. Sets errno. */
int init_find_user(const char *text, struct user *user);
/* Adds groups, whose names or numbers have colons between. Sets errno. */
int init_add_groups(const char *list, struct identity *identity);
bool init_has_group(gid_t gid);

/* Gives a user with no account a name and a home, if the root filesystem can take them. Before
 * any share is mounted, `read_only` says that the root is going to be, and the home goes in /tmp.
 */
void init_add_account(struct user *user, bool stands_in, bool read_only);

/* Makes the caller, who stays root to the kernel, appear to have these ids. It must go on to
 * privileges_drop. Sets errno. */
int init_stand_in(const struct identity *identity);

/* Tells versions of /etc/passwd and /etc/group apart. */
struct accounts_stamp {
    struct {
        uint64_t inode;
        int64_t size;
        struct timespec changed;
    } files[2];
};

void init_stamp_accounts(struct accounts_stamp *stamp);

/* Does the child's file operation, and any that follow. The stamp is from before its user was
 * looked up. */
__attribute__((noreturn)) void init_helper_run(struct child *child,
                                               const struct accounts_stamp *accounts);

/* The file operations, whose paths lie beneath the job's directory. Each uses stdin and stdout.
 *   read PATH BYTE LINE MOST   a init_read_header, then at most MOST bytes, starting LINE lines
 *                              after BYTE
 *   write PATH [DIGEST]        fails with ESTALE unless the file has that init_digest, in hex;
 *                              the release's init ignores it
 *   append PATH
 *   list PATH DEPTH            "TYPE SIZE PATH" and a NUL for each entry; TYPE is f, d, l or o,
 *                              or ! where a directory could not be read */
void init_files_run(const struct child *child);

/* The operations of `cp`, on any path, as a tree stream. A failure prints its path on stderr.
 *   send PATH [follow]
 *   receive SOURCE PATH
 * Returns false for any other operation. */
bool init_copy_run(const struct child *child);

/* The operations of `cowfold api`, each followed by INIT_ANYWHERE and then these:
 *   get PATH, put PATH [MODE]      put reads counted chunks, and so knows if they are cut short
 *   pack PATH, unpack PATH         a tree stream; a failure prints its path on stderr
 *   stat PATH, entries PATH        an init_entry and a name, for each
 *   mkdir PATH, remove PATH [recursive]
 * Returns false for any other operation. */
bool init_anywhere_run(const struct child *child);

/* Rewrites `path`, which may be relative to `top`, as an absolute one that has no links, with ""
 * for the root. Its end need not exist. Sets errno. */
int init_follow_path(const char *top, const char *path, char resolved[PATH_MAX]);

/* The same, but relative to `top`. The error is EXDEV if it leads outside. */
int init_resolve_path(const char *top, const char *path, char resolved[PATH_MAX]);
