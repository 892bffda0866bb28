#include "cowfold/layer/tree_copy.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/fs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/text.h"
#include "cowfold/base/uuid.h"
#include "cowfold/layer/tree_diff.h"

/* A directory that is being copied. */
struct level {
    struct strv names; /* still to do */
    struct stat status;
    size_t path_length;
};

/* Holds one descriptor on each side, so depth costs neither descriptors nor call stack. */
struct copy {
    const struct tree_copy_options *options;
    int from;
    int to;
    int stash; /* a name, by source inode, for each copy that has more links to come */
    struct buf path;
    struct level *levels;
    size_t depth;
    struct err *err;
};

static void copy_done(struct copy *copy)
{
    fd_close(&copy->from);
    fd_close(&copy->to);
    fd_close(&copy->stash);
    buf_done(&copy->path);
    while (copy->depth > 0)
        strv_done(&copy->levels[--copy->depth].names);
    free(copy->levels);
}

static int copy_range(int from, int to, off_t start, off_t end)
{
    if (lseek(to, start, SEEK_SET) < 0)
        return -1;
    while (start < end) {
        ssize_t sent = TEMP_FAILURE_RETRY(sendfile(to, from, &start, (size_t)(end - start)));
        if (sent <= 0)
            return (int)sent;
    }
    return 0;
}

int tree_copy_bytes(int from, int to)
{
    struct stat status;
    if (fstat(from, &status) < 0)
        return -1;
    if (status.st_size == 0 || ioctl(to, FICLONE, from) == 0)
        return 0;
    if (status.st_blocks * 512 >= status.st_size)
        return copy_range(from, to, 0, status.st_size);
    for (off_t end = 0; end < status.st_size;) {
        off_t start = lseek(from, end, SEEK_DATA);
        if (start < 0 && errno == ENXIO)
            break;
        end = start < 0 ? -1 : lseek(from, start, SEEK_HOLE);
        if (end < 0 || copy_range(from, to, start, end) < 0)
            return -1;
    }
    return ftruncate(to, status.st_size);
}

static int fail(const struct copy *copy)
{
    return err_errno(copy->err, NULL, "cannot copy '%.500s'", buf_text(&copy->path));
}

int tree_copy_attributes(int from, int to, bool unlayered)
{
    ssize_t length = flistxattr(from, NULL, 0);
    if (length <= 0)
        return length == 0 || errno == ENOTSUP ? 0 : -1;
    AUTO_FREE char *names = memory_resize(NULL, 1, XATTR_LIST_MAX);
    AUTO_FREE char *value = memory_resize(NULL, 1, XATTR_SIZE_MAX);
    length = flistxattr(from, names, XATTR_LIST_MAX);
    for (const char *name = names; name < names + length; name += strlen(name) + 1) {
        if (!text_after(name, "user.") && !text_after(name, "system.posix_acl_") &&
            !text_equal(name, "security.capability"))
            continue;
        if (unlayered && text_after(name, "user.overlay."))
            continue;
        ssize_t size = fgetxattr(from, name, value, XATTR_SIZE_MAX);
        if (size < 0 ? errno != ENODATA : fsetxattr(to, name, value, (size_t)size, 0) < 0)
            return -1;
    }
    return length < 0 ? -1 : 0;
}

/* `to` is the copy's own descriptor, or with a `name` its directory's. A change of owner clears
 * setuid bits and capabilities, so it comes first. */
static int copy_status(const struct copy *copy, int to, const char *name, const struct stat *status)
{
    bool plain = copy->options->plain;
    mode_t mode = status->st_mode & (plain ? 01777 : 07777);
    const struct timespec times[] = {status->st_atim, status->st_mtim};
    if (fchownat(to, name, plain ? copy->options->uid : status->st_uid,
                 plain ? copy->options->gid : status->st_gid,
                 AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) < 0)
        return -1;
    if (!*name)
        return fchmod(to, mode) < 0 ? -1 : futimens(to, times);
    if (!S_ISLNK(status->st_mode) && fchmodat(to, name, mode, 0) < 0)
        return -1;
    return utimensat(to, name, times, AT_SYMLINK_NOFOLLOW);
}

static int copy_metadata(const struct copy *copy, int from, int to, const struct stat *status)
{
    if (copy_status(copy, to, "", status) < 0)
        return -1;
    return copy->options->plain ? 0 : tree_copy_attributes(from, to, copy->options->unlayered);
}

static int copy_leaf(const struct copy *copy, const char *name, const struct stat *status)
{
    const struct tree_node node = {*status, .layer = copy->from};
    if (S_ISREG(status->st_mode)) {
        AUTO_CLOSE int from = tree_node_open(&node, name, copy->err);
        if (from < 0)
            return err_prefix(copy->err, "cannot copy '%.300s'", buf_text(&copy->path));
        AUTO_CLOSE int to = fd_open_beneath(copy->to, name, O_WRONLY | O_CREAT | O_EXCL, 0600);
        if (to < 0 || tree_copy_bytes(from, to) < 0 || copy_metadata(copy, from, to, status) < 0)
            return fail(copy);
        return 0;
    }
    AUTO_FREE char *text = NULL;
    if (S_ISLNK(status->st_mode) && !(text = tree_node_link(&node, name, copy->err)))
        return -1;
    int made = text ? symlinkat(text, copy->to, name)
                    : mknodat(copy->to, name, status->st_mode & S_IFMT, 0);
    return made < 0 || copy_status(copy, copy->to, name, status) < 0 ? fail(copy) : 0;
}

static int copy_linked(const struct copy *copy, const char *name, const struct stat *status)
{
    AUTO_FREE char *key = string_format("%llx-%llx", (unsigned long long)status->st_dev,
                                        (unsigned long long)status->st_ino);
    if (linkat(copy->stash, key, copy->to, name, 0) == 0)
        return 0;
    /* The stash's own link can use up a file's last one. */
    if (errno == EMLINK && renameat(copy->stash, key, copy->to, name) == 0)
        return 0;
    if (copy_leaf(copy, name, status) < 0)
        return -1;
    return linkat(copy->to, name, copy->stash, key, 0) < 0 ? fail(copy) : 0;
}

static int open_dir(int dir, const char *name)
{
    return openat(dir, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

static void move_to(struct copy *copy, int *from, int *to)
{
    fd_close(&copy->from);
    fd_close(&copy->to);
    copy->from = fd_take(from);
    copy->to = fd_take(to);
}

static int descend(struct copy *copy, const char *source_name, const char *name)
{
    struct level level = {.path_length = copy->path.length};
    AUTO_CLOSE int from = open_dir(copy->from, source_name);
    if (from < 0 || fstat(from, &level.status) < 0 || mkdirat(copy->to, name, 0700) < 0)
        return fail(copy);
    AUTO_CLOSE int to = open_dir(copy->to, name);
    if (to < 0)
        return fail(copy);
    move_to(copy, &from, &to);
    copy->levels = memory_resize(copy->levels, copy->depth + 1, sizeof level);
    copy->levels[copy->depth++] = level;
    if (file_list(copy->from, ".", &copy->levels[copy->depth - 1].names, copy->err) < 0)
        return err_prefix(copy->err, "cannot copy '%.300s'", buf_text(&copy->path));
    return 0;
}

static int ascend(struct copy *copy)
{
    struct level *level = &copy->levels[--copy->depth];
    strv_done(&level->names);
    AUTO_CLOSE int from = copy->depth ? open_dir(copy->from, "..") : -1;
    AUTO_CLOSE int to = copy->depth ? open_dir(copy->to, "..") : -1;
    if (copy_metadata(copy, copy->from, copy->to, &level->status) < 0)
        return fail(copy);
    if (copy->depth == 0)
        return 0;
    struct stat status;
    if (to < 0 || fstat(from, &status) < 0)
        return fail(copy);
    /* Had the directory been moved up meanwhile, ".." would lead out of the source in the end. */
    if (status.st_dev != level[-1].status.st_dev || status.st_ino != level[-1].status.st_ino)
        return err_set(copy->err, ERR_SYSTEM, "Try again.", "'%.500s' moved while it was copied",
                       buf_text(&copy->path));
    move_to(copy, &from, &to);
    return 0;
}

static int copy_entry(struct copy *copy, const char *name)
{
    struct stat status;
    buf_format(&copy->path, "%s%s", copy->path.length ? "/" : "", name);
    if (fstatat(copy->from, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return fail(copy);
    const struct tree_copy_options *options = copy->options;
    if (S_ISBLK(status.st_mode) ||
        (S_ISCHR(status.st_mode) && (status.st_rdev != 0 || options->unlayered)) ||
        (options->skip && options->skip(copy->path.data, status.st_mode, options->context)))
        return 0;
    if (S_ISDIR(status.st_mode))
        return descend(copy, name, name);
    return status.st_nlink > 1 ? copy_linked(copy, name, &status) : copy_leaf(copy, name, &status);
}

static int copy_all(struct copy *copy, const char *top)
{
    if (descend(copy, ".", top) < 0)
        return -1;
    while (copy->depth > 0) {
        struct level *level = &copy->levels[copy->depth - 1];
        AUTO_FREE char *name = strv_pop(&level->names);
        buf_truncate(&copy->path, level->path_length);
        if (name ? copy_entry(copy, name) < 0 && copy->err->number != ENOENT : ascend(copy) < 0)
            return -1;
    }
    return 0;
}

int tree_copy(int source, int parent, const char *name, const struct tree_copy_options *options,
              struct err *err)
{
    static const struct tree_copy_options faithful = {0};
    char stash[UUID_SIZE];
    uuid_generate(stash);
    if (mkdirat(parent, stash, 0700) < 0)
        return err_errno(err, NULL, "cannot make a directory beside '%s'", name);
    AUTO(copy_done)
    struct copy copy = {.options = options ? options : &faithful,
                        .from = open_dir(source, "."),
                        .to = open_dir(parent, "."),
                        .stash = open_dir(parent, stash),
                        .err = err};
    if (copy_all(&copy, name) == 0)
        return file_remove_tree(parent, stash, err);
    file_remove_tree(parent, stash, &(struct err){0});
    return -1;
}
