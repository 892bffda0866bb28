/* Opening and copying regular files, for the file operations. */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "init_files.h"

void init_require_regular(const struct child *child, mode_t mode)
{
    errno = S_ISDIR(mode) ? EISDIR : EINVAL;
    if (!S_ISREG(mode))
        init_child_fail(child, S_ISDIR(mode) ? STEP_FILE : STEP_SPECIAL_FILE);
}

/* Non-blocking, because a FIFO would keep us waiting for its other end. */
int init_open_regular(const struct child *child, const char *path, int flags, struct stat *status)
{
    int file =
        fd_open_beneath(AT_FDCWD, path, flags | O_NONBLOCK | O_NOCTTY, flags & O_CREAT ? 0666 : 0);
    if (file < 0 && errno == ENXIO)
        init_child_fail(child, STEP_SPECIAL_FILE);
    init_check(child, fstat(init_check(child, file), status));
    init_require_regular(child, status->st_mode);
    return file;
}

int init_copy_bytes(int from, int to, int64_t most)
{
    UNZEROED char chunk[INIT_CHUNK];
    for (ssize_t got = 1; got > 0 && most > 0; most -= got) {
        got = read(from, chunk, most < INIT_CHUNK ? (size_t)most : INIT_CHUNK);
        if (got < 0 || fd_write_all(to, chunk, (size_t)got) < 0)
            return -1;
    }
    return 0;
}
