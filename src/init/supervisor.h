/* The supervisor answers the system calls that the filter cannot judge from their arguments alone.
 *
 *   rename   overlayfs cannot move a directory of a lower layer. The supervisor first remakes it in
 *            the upper layer, and the kernel then does the rename, with all of its own checks.
 *   chmod    with a setuid or setgid bit, where a writable bind reaches the host. The supervisor
 *            opens the file, judges that descriptor, and changes the mode itself. The caller's own
 *            call never goes ahead, since its path could by then mean another file.
 *
 * It is a thread of init, so no workload can signal it, and init never waits on a workload's locks.
 * It lets the rename of a file go on at once. All else is a job for a worker: a process in the
 * workload's cgroups, which resolves paths with the caller's ids and root directory. There is one
 * worker at a time, and it may be killed at any moment.
 *
 * gVisor has no listeners. There the supervisor is a process of the host, and its caller is
 * gVisor's file server, which makes these calls for the workload. */
#pragma once

#include <linux/seccomp.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "init.h"

/* An answer is 0, an errno, or this: what the call would do with no supervisor. */
#define ANSWER_AS_USUAL (-1)

/* C libraries disagree about the type of an ioctl's request. */
static inline long listener_control(unsigned long request, const void *argument)
{
    return syscall(SYS_ioctl, INIT_LISTENER_FD, request, argument);
}

/* Call when the listener is first readable. Returns true once the supervisor has taken it over. */
bool supervisor_start(const struct cgroups *cgroups);

enum caller_kind {
    CALLER_WORKLOAD,
    CALLER_SERVER,
    CALLER_CACHING_SERVER, /* which never looks a name up again */
};

/* Makes this process the supervisor of gVisor's file server. Returns only a failure's exit code. */
int supervisor_run(enum caller_kind kind);

/* The thread that waits for an answer. */
struct caller {
    struct seccomp_notif call;
    int proc;   /* the sandbox's /proc */
    int worker; /* in a worker, its socket to the supervisor */
    enum caller_kind kind;
    struct identity identity;
    uint64_t capabilities;
};

/* A path that a caller gave, and where it starts. With no path, it is `start` itself. */
struct place {
    int start;
    char path[PATH_MAX];
};

void place_done(struct place *place);

/* Takes a place from a call's arguments: a descriptor or AT_FDCWD, and the address of a path.
 * If it `may_be_empty`, the address may be 0. */
int place_read(struct place *place, const struct caller *caller, int dir, uint64_t address,
               bool may_be_empty);

/* Opens with O_PATH, and follows no link of /proc, where "self" is not the caller. */
int place_open(const struct place *place, int flags);

bool caller_is_waiting(const struct caller *caller);

/* For a worker that has read its places: takes the caller's root directory, and its ids and
 * capabilities for files. It keeps init's in reserve, which also keeps debuggers out of it. */
int caller_imitate(struct caller *caller);
int caller_stop_imitating(void);

/* Whether two of our own descriptors are known to be on one mount. */
bool caller_same_mount(const struct caller *caller, int one, int other);

bool supervisor_is_on_overlay(int fd);

/* For a worker in the caller's root, around the remaking of directories: each of the caller's
 * descriptors whose file has been replaced meanwhile is made to refer to the new one. */
int descriptors_note(const struct caller *caller);
void descriptors_renew(const struct caller *caller);

/* Whether a rename needs a worker; and the workers' jobs, which return the answer. */
bool supervisor_moves_directory(const struct caller *caller);
int supervisor_rename(struct caller *caller);
int supervisor_chmod(struct caller *caller);

/* The entries of `old` are on their way into `fresh`, which is `spare` in `parent`. */
struct move {
    int parent, old, fresh;
    char spare[NAME_MAX + 1];
};

/* What a worker sends: each move, with its descriptors, before it begins; and last its answer. */
struct worker_message {
    int answer;
    char spare[NAME_MAX + 1];
};

/* Makes the directory `name` one that overlayfs can rename, and otherwise the same. Sets errno. */
int remake_directory(const struct caller *caller, int parent, const char *name);

/* Puts back what an unfinished move has moved. Does nothing after one that finished. */
void remake_undo(const struct move *move);

/* Reads a directory's names, but for "." and "..". After the last, errno is 0 or the failure. */
struct listing {
    int dir;
    size_t at, end;
    _Alignas(8) char records[2048];
};

const char *listing_next(struct listing *listing);
