#include "cowfold/base/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/uuid.h"

int file_read_fd(int fd, const char *name, size_t limit, struct buf *out, struct err *err)
{
    for (size_t total = 0;;) {
        size_t room = total < 4096 ? 4096 : 65536;
        ssize_t got = TEMP_FAILURE_RETRY(read(fd, buf_reserve(out, room), room));
        if (got < 0)
            return err_errno(err, NULL, "cannot read '%s'", name);
        if (got == 0)
            return 0;
        buf_commit(out, (size_t)got);
        total += (size_t)got;
        if (total > limit)
            return err_set(err, ERR_ARGUMENT, "Check that it is the right file.",
                           "'%s' is larger than the limit of %zu bytes", name, limit);
    }
}

int file_read(int dir, const char *path, size_t limit, struct buf *out, struct err *err)
{
    AUTO_CLOSE int fd = openat(dir, path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (fd < 0)
        return err_errno(err, NULL, "cannot open '%s'", path);
    return file_read_fd(fd, path, limit, out, err);
}

int file_is_accessible(int dir, const char *path, int mode, struct err *err)
{
    if (faccessat(dir, path, mode, 0) == 0)
        return 1;
    return err_is_host_failure(errno) ? err_errno(err, NULL, "cannot examine '%s'", path) : 0;
}

int file_replace_by(int dir, const char *draft, const char *path, const void *data, size_t length,
                    bool durable, struct err *err)
{
    AUTO_CLOSE int fd = openat(dir, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd >= 0 && fd_write_all(fd, data, length) == 0 && (!durable || fsync(fd) == 0) &&
        renameat(dir, draft, dir, path) == 0)
        return 0;
    err_errno(err, NULL, "cannot write '%s'", path);
    unlinkat(dir, draft, 0);
    return -1;
}

int file_replace(int dir, const char *path, const void *data, size_t length, bool durable,
                 struct err *err)
{
    char unique[UUID_SIZE];
    uuid_generate(unique);
    const char *slash = strrchr(path, '/');
    AUTO_FREE char *draft =
        string_format("%.*s.%s", slash ? (int)(slash - path + 1) : 0, path, unique);
    return file_replace_by(dir, draft, path, data, length, durable, err);
}

char *file_absolute(const char *path, struct err *err)
{
    if (path[0] == '/')
        return string_copy(path);
    AUTO_FREE char *here = getcwd(NULL, 0);
    if (!here) {
        err_errno(err, "Give an absolute path.", "cannot find the current directory");
        return NULL;
    }
    return strcmp(path, ".") == 0 ? TAKE(here) : string_format("%s/%s", here, path);
}

int file_make_dirs(int dir, const char *path, mode_t mode, struct err *err)
{
    AUTO_FREE char *partial = string_copy(path);
    for (char *end = partial; *end;) {
        end = strchrnul(end + 1, '/');
        char separator = *end;
        *end = '\0';
        if (mkdirat(dir, partial, mode) < 0 && errno != EEXIST)
            return err_errno(err, NULL, "cannot make the directory '%s'", partial);
        *end = separator;
    }
    return 0;
}

int file_list(int dir, const char *path, struct strv *names, struct err *err)
{
    AUTO_CLOSE int fd = openat(dir, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *stream = fd < 0 ? NULL : fdopendir(fd);
    if (!stream)
        return err_errno(err, NULL, "cannot list '%s'", path);
    fd_take(&fd);
    struct dirent *entry;
    while (errno = 0, entry = readdir(stream))
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            strv_add(names, entry->d_name);
    int result = errno ? err_errno(err, NULL, "cannot list '%s'", path) : 0;
    closedir(stream);
    return result;
}

static int change_dir(int *here, const char *name)
{
    int next = fd_open_resolved(*here, name, O_PATH | O_DIRECTORY, 0,
                                RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV);
    fd_close(here);
    *here = next;
    return next < 0 ? -1 : 0;
}

/* Removes a file or an empty directory. Returns 1 for a directory that must be emptied first. */
static int remove_entry(int dir, const char *name)
{
    if (unlinkat(dir, name, 0) == 0 || errno == ENOENT)
        return 0;
    if (errno == EISDIR && unlinkat(dir, name, AT_REMOVEDIR) == 0)
        return 0;
    return errno == ENOTEMPTY || errno == EEXIST ? 1 : -1;
}

/* Holds one descriptor and a stack of names, so depth costs neither descriptors nor call stack.
 * An empty name on the stack means "go up, and remove the directory named below". */
static int empty_dir(int *here, const char *path, struct err *err)
{
    AUTO_STRV struct strv pending = {0};
    if (file_list(*here, ".", &pending, err) < 0)
        return err_prefix(err, "cannot remove '%s'", path);
    while (pending.count > 0) {
        AUTO_FREE char *name = strv_pop(&pending);
        int outcome;
        if (*name) {
            outcome = remove_entry(*here, name);
        } else {
            free(name);
            name = strv_pop(&pending);
            outcome = change_dir(here, "..") < 0 ? -1 : unlinkat(*here, name, AT_REMOVEDIR);
        }
        if (outcome < 0 || (outcome > 0 && change_dir(here, name) < 0))
            return err_errno(err, NULL, "cannot remove '%s' in '%s'", name, path);
        if (outcome == 0)
            continue;
        STRV_ADD(&pending, name, "");
        if (file_list(*here, ".", &pending, err) < 0)
            return err_prefix(err, "cannot remove '%s' in '%s'", name, path);
    }
    return 0;
}

int file_remove_tree(int dir, const char *path, struct err *err)
{
    int outcome = remove_entry(dir, path);
    if (outcome <= 0)
        return outcome < 0 ? err_errno(err, NULL, "cannot remove '%s'", path) : 0;
    AUTO_CLOSE int here = openat(dir, path, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (here < 0)
        return err_errno(err, NULL, "cannot remove '%s'", path);
    if (empty_dir(&here, path, err) < 0)
        return -1;
    if (unlinkat(dir, path, AT_REMOVEDIR) < 0 && errno != ENOENT)
        return err_errno(err, NULL, "cannot remove '%s'", path);
    return 0;
}
