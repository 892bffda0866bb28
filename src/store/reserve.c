#include "cowfold/store/reserve.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "cowfold/base/fd.h"

#define RESERVE_FILE "reserve"
#define FOR_DELETING (256 * KIB) /* overlayfs copies directories up, and writes whiteouts */

static int64_t unreserved(const struct store *store)
{
    struct statvfs filesystem;
    if (fstatvfs(store->fd, &filesystem) < 0)
        return 0;
    int64_t bytes = (int64_t)(filesystem.f_bavail * filesystem.f_frsize);
    /* A filesystem with no fixed number of inodes reports none. */
    int64_t by_inodes = filesystem.f_files && filesystem.f_favail < INT32_MAX
                            ? (int64_t)filesystem.f_favail * 16 * KIB
                            : bytes;
    return bytes < by_inodes ? bytes : by_inodes;
}

static int64_t reserved(const struct store *store)
{
    struct stat status;
    return fstatat(store->fd, RESERVE_FILE, &status, 0) < 0 ? 0 : status.st_size;
}

int64_t reserve_free_space(const struct store *store)
{
    return unreserved(store) + reserved(store);
}

void reserve_spend(const struct store *store)
{
    if (unreserved(store) < RESERVE_SIZE)
        unlinkat(store->fd, RESERVE_FILE, 0);
}

void reserve_restock(const struct store *store)
{
    if (reserved(store) >= RESERVE_SIZE)
        return;
    int64_t spare = reserve_free_space(store) - FOR_DELETING;
    AUTO_CLOSE int file = openat(store->fd, RESERVE_FILE, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (file >= 0 && spare > 0)
        fallocate(file, 0, 0, spare < RESERVE_SIZE ? spare : RESERVE_SIZE);
}
