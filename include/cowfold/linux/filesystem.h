/* What can be relied on in a filesystem of the host, going by its type. */
#pragma once

#include <stdbool.h>

enum filesystem_trait {
    /* Every change goes through this kernel, so inotify hears of it. */
    FILESYSTEM_LOCAL = 1,
    /* A directory's ctime moves with each change to its names. */
    FILESYSTEM_KEEPS_TIMES = 2,
    /* Once a file's time has been read, its next change gets a later one, even in that tick. */
    FILESYSTEM_FINE_TIMES = 4,
    /* syncfs does the work of an fsync of each file. With FUSE it may succeed without asking. */
    FILESYSTEM_SYNCS_WHOLE = 8,
};

/* False if that cannot be told. */
bool filesystem_has(int fd, enum filesystem_trait trait);
