#include "layer_file.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/text.h"

bool layer_file_keeps_xattr(const char *name)
{
    /* overlayfs takes orders from user.overlay.*, such as which other file to show. */
    return (text_after(name, "user.") && !text_after(name, "user.overlay.")) ||
           text_equal(name, "security.capability");
}

int layer_file_copy_attributes(int from, int to, const struct stat *status)
{
    AUTO_FREE char *names = memory_resize(NULL, 1, XATTR_LIST_MAX + XATTR_SIZE_MAX);
    char *value = names + XATTR_LIST_MAX;
    if (fchown(to, status->st_uid, status->st_gid) < 0 || fchmod(to, status->st_mode & 07777) < 0)
        return -1;
    ssize_t length = flistxattr(from, names, XATTR_LIST_MAX);
    for (const char *name = names; name - names < length; name += strlen(name) + 1) {
        if (!layer_file_keeps_xattr(name))
            continue;
        ssize_t size = fgetxattr(from, name, value, XATTR_SIZE_MAX);
        if (size < 0 || fsetxattr(to, name, value, (size_t)size, 0) < 0)
            return -1;
    }
    return length < 0 && errno != ENOTSUP ? -1 : 0;
}

int layer_file_copy(int from_dir, const char *path, const struct stat *status, int dir,
                    const char *name)
{
    AUTO_CLOSE int from = fd_open_beneath(from_dir, path, O_RDONLY, 0);
    AUTO_CLOSE int to = from < 0 ? -1 : fd_open_beneath(dir, name, O_WRONLY | O_CREAT | O_EXCL, 0);
    ssize_t sent = to < 0 ? -1 : 1;
    while (sent > 0)
        sent = sendfile(to, from, NULL, GIB);
    if (sent < 0 || layer_file_copy_attributes(from, to, status) < 0)
        return -1;
    return fd_take(&to);
}

int layer_file_copy_special(int from_dir, const char *path, const struct stat *status, int dir,
                            const char *name)
{
    char link[PATH_MAX] = "";
    if (S_ISLNK(status->st_mode) ? readlinkat(from_dir, path, link, sizeof link - 1) < 0 ||
                                       symlinkat(link, dir, name) < 0
                                 : mkfifoat(dir, name, status->st_mode & 0777) < 0)
        return -1;
    return fchownat(dir, name, status->st_uid, status->st_gid, AT_SYMLINK_NOFOLLOW);
}
