/* Descriptors. All are close-on-exec from birth. Nothing here allocates, so init and a freshly
 * cloned child may call any of it; failures are -1 with errno set. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>
#include <unistd.h>

#include "cowfold/base/memory.h"

#define AUTO_CLOSE AUTO(fd_close)
#define FD_PASS_MAX 8

#ifndef TEMP_FAILURE_RETRY /* musl has none */
#define TEMP_FAILURE_RETRY(call)                                                                   \
    ({                                                                                             \
        long outcome;                                                                              \
        do                                                                                         \
            outcome = (call);                                                                      \
        while (outcome == -1 && errno == EINTR);                                                   \
        outcome;                                                                                   \
    })
#endif

/* Closes *fd unless it is negative, sets it to -1, and leaves errno alone. */
void fd_close(int *fd);

static inline int fd_take(int *fd)
{
    int taken = *fd;
    *fd = -1;
    return taken;
}

/* Makes a pipe or a unix socket pair in two variables that may have cleanup attributes. */
int fd_pipe(int *read_end, int *write_end);
int fd_pair(int type, int *one, int *other);

/* For a process in a sandbox: a pipe for its output, whose read end is non-blocking; and /dev/null
 * for its input. Given an empty pipe instead, a program such as ripgrep would search that. */
int fd_output_pipe(int *read_end, int *write_end);
int fd_no_input(void);

int fd_set_nonblocking(int fd);
bool fd_is_regular(int fd);

/* Blocks until all is written, also on a non-blocking descriptor. */
int fd_write_all(int fd, const void *data, size_t length);

/* Reads `length` bytes, or fewer at the end of the file. */
ssize_t fd_read_full(int fd, void *data, size_t length);

/* Reads as many of the kernel's `struct dirent` records as fit; 0 bytes at the end. */
ssize_t fd_read_directory(int dir, void *records, size_t size);

/* One sendmsg or recvmsg with up to FD_PASS_MAX descriptors. fd_receive fills all `count` slots,
 * with -1 where none came. */
ssize_t fd_send(int socket, const void *data, size_t length, const int *fds, size_t count);
ssize_t fd_receive(int socket, void *data, size_t length, int *fds, size_t count);

/* Closes every descriptor from 3 up that is not listed. Negative entries are ignored. */
int fd_close_others(const int *keep, size_t count);

/* Makes fds[i] descriptor i, to be inherited, for each i below `count` (at most 16). */
int fd_arrange(const int *fds, size_t count);

/* openat2, with O_CLOEXEC added. On a kernel without it, such as gVisor's, it still works with
 * RESOLVE_NO_SYMLINKS, but then refuses any "..". */
int fd_open_resolved(int dir, const char *path, int flags, mode_t mode, uint64_t resolve);

/* Opens `path` beneath `dir`, refusing any path that leaves it or crosses a link. */
int fd_open_beneath(int dir, const char *path, int flags, mode_t mode);

/* Opens the new file `name` for writing. Where the filesystem can, it is *nameless until
 * fd_name_draft, so that a writer which is killed leaves nothing. */
int fd_open_draft(int dir, const char *name, mode_t mode, bool *nameless);
int fd_name_draft(int draft, int dir, const char *name);

/* Reads or writes a kernel attribute file in one call. The text read is NUL-terminated. */
ssize_t fd_read_attribute(int dir, const char *path, char *text, size_t size);
int fd_write_attribute(int dir, const char *path, const char *text);
