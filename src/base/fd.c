#include "cowfold/base/fd.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define NONE_KEPT (1U << 31) /* gVisor refuses a range that ends past the largest int */

void fd_close(int *fd)
{
    int saved = errno;
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    errno = saved;
}

int fd_pipe(int *read_end, int *write_end)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    *read_end = ends[0];
    *write_end = ends[1];
    return 0;
}

int fd_pair(int type, int *one, int *other)
{
    int ends[2];
    if (socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends) < 0)
        return -1;
    *one = ends[0];
    *other = ends[1];
    return 0;
}

int fd_set_nonblocking(int fd)
{
    int flags = fcntl(fd, F_GETFL);
    return flags < 0 ? -1 : fcntl(fd, F_SETFL, flags | O_NONBLOCK);
}

bool fd_is_regular(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 && S_ISREG(status.st_mode);
}

int fd_write_all(int fd, const void *data, size_t length)
{
    for (size_t done = 0; done < length;) {
        ssize_t written = write(fd, (const char *)data + done, length - done);
        if (written >= 0)
            done += (size_t)written;
        else if (errno == EAGAIN)
            poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1);
        else if (errno != EINTR)
            return -1;
    }
    return 0;
}

ssize_t fd_read_full(int fd, void *data, size_t length)
{
    size_t done = 0;
    while (done < length) {
        ssize_t got = read(fd, (char *)data + done, length - done);
        if (got == 0)
            break;
        if (got > 0)
            done += (size_t)got;
        else if (errno != EINTR)
            return -1;
    }
    return (ssize_t)done;
}

ssize_t fd_read_directory(int dir, void *records, size_t size)
{
    return syscall(SYS_getdents64, dir, records, size);
}

union rights {
    struct cmsghdr header;
    char space[CMSG_SPACE(FD_PASS_MAX * sizeof(int))];
};

ssize_t fd_send(int socket, const void *data, size_t length, const int *fds, size_t count)
{
    union rights rights = {.space = {0}};
    struct iovec piece = {(void *)data, length};
    struct msghdr message = {.msg_iov = &piece, .msg_iovlen = 1};
    if (count > FD_PASS_MAX) {
        errno = EINVAL;
        return -1;
    }
    if (count > 0) {
        rights.header.cmsg_len = (socklen_t)CMSG_LEN(count * sizeof(int));
        rights.header.cmsg_level = SOL_SOCKET;
        rights.header.cmsg_type = SCM_RIGHTS;
        memcpy(rights.space + CMSG_LEN(0), fds, count * sizeof(int));
        message.msg_control = &rights;
        message.msg_controllen = (socklen_t)CMSG_SPACE(count * sizeof(int));
    }
    return TEMP_FAILURE_RETRY(sendmsg(socket, &message, MSG_NOSIGNAL));
}

ssize_t fd_receive(int socket, void *data, size_t length, int *fds, size_t count)
{
    union rights rights;
    struct iovec piece = {data, length};
    struct msghdr message = {.msg_iov = &piece,
                             .msg_iovlen = 1,
                             .msg_control = &rights,
                             .msg_controllen = sizeof rights};
    for (size_t i = 0; i < count; i++)
        fds[i] = -1;
    ssize_t got = TEMP_FAILURE_RETRY(recvmsg(socket, &message, MSG_CMSG_CLOEXEC));
    struct cmsghdr *header = got < 0 ? NULL : CMSG_FIRSTHDR(&message);
    if (!header || header->cmsg_type != SCM_RIGHTS)
        return got;
    for (size_t i = 0; i < (header->cmsg_len - CMSG_LEN(0)) / sizeof(int); i++) {
        int fd;
        memcpy(&fd, rights.space + CMSG_LEN(0) + i * sizeof fd, sizeof fd);
        if (i < count)
            fds[i] = fd;
        else
            close(fd);
    }
    return got;
}

int fd_close_others(const int *keep, size_t count)
{
    for (unsigned first = 3;;) {
        unsigned next_kept = NONE_KEPT;
        for (size_t i = 0; i < count; i++)
            if (keep[i] >= (int)first && (unsigned)keep[i] < next_kept)
                next_kept = (unsigned)keep[i];
        if (next_kept > first && syscall(SYS_close_range, first, next_kept - 1, 0) < 0)
            return -1;
        if (next_kept == NONE_KEPT)
            return 0;
        first = next_kept + 1;
    }
}

int fd_arrange(const int *fds, size_t count)
{
    int sources[16];
    /* A source that sits in the target range would be overwritten before its turn. */
    for (size_t i = 0; i < count; i++) {
        sources[i] = fds[i] < (int)count ? fcntl(fds[i], F_DUPFD_CLOEXEC, (int)count) : fds[i];
        if (sources[i] < 0)
            return -1;
    }
    for (size_t i = 0; i < count; i++)
        if (dup2(sources[i], (int)i) < 0)
            return -1;
    return 0;
}

static int fail(int error)
{
    errno = error;
    return -1;
}

/* One name, which is never followed: so no link that appears meanwhile can lead elsewhere. */
static int open_step(int dir, const char *name, int flags, mode_t mode, uint64_t resolve)
{
    struct stat from, to;
    if (strcmp(name, "..") == 0)
        return fail(EXDEV);
    AUTO_CLOSE int fd = openat(dir, name, flags | O_NOFOLLOW | O_CLOEXEC, mode);
    if (fd < 0 && errno == ENOTDIR)
        return fail(readlinkat(dir, name, &(char){0}, 1) < 0 ? ENOTDIR : ELOOP);
    if (fd < 0 || fstat(fd, &to) < 0)
        return -1;
    if (S_ISLNK(to.st_mode) && !(flags & O_NOFOLLOW))
        return fail(ELOOP);
    if ((resolve & RESOLVE_NO_XDEV) &&
        (fstatat(dir, ".", &from, 0) < 0 || from.st_dev != to.st_dev))
        return fail(EXDEV);
    return fd_take(&fd);
}

static int open_by_steps(int dir, const char *path, int flags, mode_t mode, uint64_t resolve)
{
    char name[NAME_MAX + 1];
    AUTO_CLOSE int here = -1;
    if (path[0] == '/' && (resolve & RESOLVE_BENEATH))
        return fail(EXDEV);
    if (path[0] == '/' && (dir = here = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC)) < 0)
        return -1;
    if (!*path)
        return fail(ENOENT);
    for (;;) {
        path += strspn(path, "/");
        size_t length = strcspn(path, "/");
        if (length > NAME_MAX)
            return fail(ENAMETOOLONG);
        memcpy(name, path, length);
        name[length] = '\0';
        path += length;
        if (!*path)
            return open_step(dir, length ? name : ".", flags, mode, resolve);
        int next = open_step(dir, name, O_PATH | O_DIRECTORY, 0, resolve);
        fd_close(&here);
        if ((dir = here = next) < 0)
            return -1;
    }
}

int fd_open_resolved(int dir, const char *path, int flags, mode_t mode, uint64_t resolve)
{
    struct open_how how = {
        .flags = (unsigned)(flags | O_CLOEXEC), .mode = mode, .resolve = resolve};
    long fd;
    /* A rename or mount anywhere on the host makes a confined lookup of ".." ask for a retry. */
    int tries = 32;
    do
        fd = syscall(SYS_openat2, dir, path, &how, sizeof how);
    while (fd < 0 && (errno == EAGAIN || errno == EINTR) && --tries > 0);
    if (fd < 0 && errno == ENOSYS && (resolve & RESOLVE_NO_SYMLINKS) &&
        !(resolve & RESOLVE_IN_ROOT))
        return open_by_steps(dir, path, flags, mode, resolve);
    return (int)fd;
}

int fd_open_beneath(int dir, const char *path, int flags, mode_t mode)
{
    return fd_open_resolved(dir, path, flags, mode, RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS);
}

int fd_open_draft(int dir, const char *name, mode_t mode, bool *nameless)
{
    int draft = openat(dir, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
    *nameless = draft >= 0;
    return *nameless ? draft : openat(dir, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
}

int fd_name_draft(int draft, int dir, const char *name)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", draft);
    return linkat(AT_FDCWD, path, dir, name, AT_SYMLINK_FOLLOW);
}

ssize_t fd_read_attribute(int dir, const char *path, char *text, size_t size)
{
    AUTO_CLOSE int fd = openat(dir, path, O_RDONLY | O_CLOEXEC);
    ssize_t got = fd < 0 ? -1 : read(fd, text, size - 1);
    text[got < 0 ? 0 : got] = '\0';
    return got;
}

int fd_write_attribute(int dir, const char *path, const char *text)
{
    AUTO_CLOSE int fd = openat(dir, path, O_WRONLY | O_CLOEXEC);
    return fd < 0 ? -1 : fd_write_all(fd, text, strlen(text));
}

int fd_output_pipe(int *read_end, int *write_end)
{
    /* Opening /dev/stdout checks the pipe's mode, and its owner is nobody that a sandbox knows. */
    if (fd_pipe(read_end, write_end) < 0 || fchmod(*write_end, 0666) < 0)
        return -1;
    return fd_set_nonblocking(*read_end);
}

/* The host's root owns it, and no sandbox has that id, so none can change its mode or owner. */
int fd_no_input(void)
{
    return open("/dev/null", O_RDONLY | O_CLOEXEC);
}
