/* Setuid and setgid modes beside a writable bind. A directory may have them, and so may a file of
 * the sandbox's own root, which can be neither linked nor renamed into another mount. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/syscall.h>

#include "supervisor.h"

struct request {
    int dir;
    uint64_t path;
    uint64_t mode;
    unsigned flags;
};

static struct request decode(const struct seccomp_data *call)
{
    const __u64 *args = call->args;
#ifdef SYS_chmod
    if (call->nr == SYS_chmod)
        return (struct request){AT_FDCWD, args[0], args[1], 0};
#endif
    if (call->nr == SYS_fchmod)
        return (struct request){(int)args[0] < 0 ? -1 : (int)args[0], 0, args[1], AT_EMPTY_PATH};
    return (struct request){(int)args[0], args[1], args[2],
                            call->nr == SYS_fchmodat ? 0 : (unsigned)args[3]};
}

int supervisor_chmod(struct caller *caller)
{
    struct request request = decode(&caller->call.data);
    struct stat status;
    char path[32];
    if (request.flags & ~(unsigned)(AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW))
        return EINVAL;
    AUTO_CLOSE int root = open("/", O_PATH | O_CLOEXEC);
    AUTO(place_done) struct place place = {.start = -1};
    if (place_read(&place, caller, request.dir, request.path, request.flags & AT_EMPTY_PATH) < 0)
        return errno;
    if (caller_imitate(caller) < 0)
        return EPERM;
    /* A file server has mounts of its own, and cannot change its root as a workload can. */
    if (caller->kind != CALLER_WORKLOAD) {
        fd_close(&root);
        root = open("/", O_PATH | O_CLOEXEC);
    }
    AUTO_CLOSE int file = place_open(&place, request.flags & AT_SYMLINK_NOFOLLOW ? O_NOFOLLOW : 0);
    if (file < 0 || fstat(file, &status) < 0)
        return errno;
    bool allowed = S_ISDIR(status.st_mode) ||
                   (caller_same_mount(caller, file, root) &&
                    (caller->kind == CALLER_WORKLOAD || supervisor_is_on_overlay(root)));
    if (!allowed && caller->kind == CALLER_WORKLOAD)
        return EPERM;
    /* gVisor would not pass a refusal on, so the rest of the mode had better be set. */
    if (!allowed)
        request.mode &= ~(uint64_t)(S_ISUID | S_ISGID);
    if (S_ISLNK(status.st_mode))
        return EOPNOTSUPP;
    snprintf(path, sizeof path, "self/fd/%d", file);
    return fchmodat(caller->proc, path, (mode_t)(request.mode & 07777), 0) < 0 ? errno : 0;
}
