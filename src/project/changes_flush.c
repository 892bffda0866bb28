/* Putting on the host's disk what it has got from the sandbox. Each fsync waits for the disk, so
 * many files are served by one syncfs. That also writes all that other programs have left in
 * memory, and so is not worth it for a few. */
#include "changes.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "cowfold/linux/filesystem.h"

#define FEW 16

bool changes_flush_filesystem(int fd, size_t files)
{
    return files > FEW && filesystem_has(fd, FILESYSTEM_SYNCS_WHOLE) && syncfs(fd) == 0;
}

/* What has gone again, or cannot be synced by its nature, is passed over. */
static int flush_path(int host, const char *path, const dev_t *synced, struct err *err)
{
    AUTO_CLOSE int fd =
        fd_open_beneath(host, *path ? path : ".", O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);
    struct stat status;
    if (fd < 0 ? path_is_absent(errno)
               : (synced && fstat(fd, &status) == 0 && status.st_dev == *synced) ||
                     fsync(fd) == 0 || errno == EINVAL || errno == EROFS)
        return 0;
    return err_errno(err, "Check the disk, and try again.", "cannot put '%s' on the host's disk",
                     *path ? path : ".");
}

int changes_flush(const struct changes *changes, struct err *err)
{
    size_t count = 0;
    for (size_t i = 0; i < changes->count; i++)
        count += changes->items[i]->unflushed;
    if (count == 0)
        return 0;
    int host = changes->stack.layers[0];
    AUTO_CLOSE int top = fd_open_beneath(host, ".", O_RDONLY | O_DIRECTORY, 0);
    struct stat status;
    const dev_t *synced =
        top >= 0 && fstat(top, &status) == 0 && changes_flush_filesystem(top, count)
            ? &status.st_dev
            : NULL;
    AUTO_STRV struct strv paths = {0};
    for (size_t i = 0; i < changes->count; i++) {
        struct change *change = changes->items[i];
        const struct stat *file = &change->before.status;
        if (!change->unflushed || (synced && file->st_mode && file->st_dev == *synced))
            continue;
        if (S_ISREG(file->st_mode) || S_ISDIR(file->st_mode))
            strv_add(&paths, change->path);
        strv_add_owned(&paths, path_parent(change->path));
    }
    path_sort(&paths, false);
    /* A file comes before the directory that names it. */
    for (size_t i = paths.count; i-- > 0;)
        if (flush_path(host, paths.items[i], synced, err) < 0)
            return -1;
    for (size_t i = 0; i < changes->count; i++)
        changes->items[i]->unflushed = false;
    return 0;
}
