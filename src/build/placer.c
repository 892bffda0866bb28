#include "placer.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "accounts.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/path.h"
#include "cowfold/layer/tree_copy.h"
#include "file_mode.h"

#define NEW_FILE (O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC)

static int failed(const char *path, struct err *err)
{
    bool clashes = errno == EISDIR || errno == ENOTDIR || errno == EEXIST;
    return err_errno(err, clashes ? "Remove what is in the way in an earlier step." : NULL,
                     "cannot make '%.400s' in the image", path);
}

static bool is_directory(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

static char *resolve(const struct placer *placer, const char *path, struct err *err)
{
    AUTO_FREE char *real = selection_resolve(&(struct selection){.root = placer->root}, path, err);
    return real ? string_format("/%s", real) : NULL;
}

static int find_owner(struct placer *placer, struct err *err)
{
    if (placer->has_owner || !placer->order->owner)
        return 0;
    placer->has_owner = true;
    return accounts_find(placer->accounts, placer->map, placer->order->owner, &placer->uid,
                         &placer->gid, err);
}

static int make_directories(const struct placer *placer, const char *path, struct err *err)
{
    AUTO_FREE char *partial = string_copy(path);
    for (char *end = partial; *end;) {
        end = strchrnul(end + 1, '/');
        char separator = *end;
        *end = '\0';
        if (!is_directory(partial) &&
            (mkdir(partial, 0755) < 0 || lchown(partial, placer->uid, placer->gid) < 0))
            return failed(partial, err);
        *end = separator;
    }
    return 0;
}

static int make_parents(const struct placer *placer, const char *path, struct err *err)
{
    AUTO_FREE char *parent = path_parent(path);
    return make_directories(placer, parent, err);
}

int placer_begin(struct placer *placer, bool several, struct err *err)
{
    const char *destination = placer->order->destination;
    if (find_owner(placer, err) < 0 || !(placer->destination = resolve(placer, destination, err)))
        return -1;
    placer->into = text_ends_with(destination, "/") || is_directory(placer->destination);
    if (several && !placer->into)
        return err_set(err, ERR_ARGUMENT, "End it with a slash.",
                       "with several sources, '%.400s' must be a directory", destination);
    return 0;
}

void placer_done(struct placer *placer)
{
    string_set(&placer->destination, NULL);
}

/* A change of owner clears the setuid bits, so it comes first. */
static int set_status(const struct placer *placer, int fd, const char *path,
                      const struct stat *status)
{
    const struct timespec times[] = {status->st_mtim, status->st_mtim};
    uid_t uid = placer->has_owner ? placer->uid : status->st_uid;
    gid_t gid = placer->has_owner ? placer->gid : status->st_gid;
    mode_t mode = status->st_mode;
    if (placer->order->mode)
        file_mode_apply(placer->order->mode, &mode);
    if (fd >= 0)
        return fchown(fd, uid, gid) < 0 || fchmod(fd, mode & 07777) < 0 ? -1 : futimens(fd, times);
    if (lchown(path, uid, gid) < 0 || (!S_ISLNK(mode) && chmod(path, mode & 07777) < 0))
        return -1;
    return utimensat(AT_FDCWD, path, times, AT_SYMLINK_NOFOLLOW);
}

static int clear(const char *path)
{
    return unlink(path) < 0 && errno != ENOENT ? -1 : 0;
}

static int create(const char *path)
{
    int fd = open(path, NEW_FILE, 0600);
    return fd < 0 && errno == EEXIST && clear(path) == 0 ? open(path, NEW_FILE, 0600) : fd;
}

/* Where a source that is no directory goes. */
static char *file_destination(const struct placer *placer, const char *name, struct err *err)
{
    AUTO_FREE char *path = path_join(placer->destination, placer->into ? name : "");
    return make_parents(placer, path, err) < 0 ? NULL : TAKE(path);
}

int placer_write(const struct placer *placer, const struct placed_file *file, struct err *err)
{
    const struct stat status = {.st_mode = S_IFREG | file->mode, .st_mtim = file->modified};
    AUTO_FREE char *path = file_destination(placer, file->name, err);
    if (!path)
        return -1;
    AUTO_CLOSE int fd = create(path);
    if (fd < 0 ||
        (file->fd >= 0 ? tree_copy_bytes(file->fd, fd)
                       : fd_write_all(fd, file->data, file->length)) < 0 ||
        set_status(placer, fd, path, &status) < 0)
        return failed(path, err);
    return 0;
}

static int open_item(const struct placer *placer, const struct selection *selection,
                     const struct selected *item, struct err *err)
{
    int fd = -1;
    if (!selection->ignore || placer->feed < 0)
        return selection_open(selection, item, err);
    if (fd_receive(placer->feed, &(char){0}, 1, &fd, 1) != 1 || fd < 0)
        return err_set(err, ERR_SYSTEM, "Build again.", "'%.400s' can no longer be read",
                       item->path);
    return fd;
}

static int copy_regular(const struct placer *placer, const struct selection *selection,
                        const struct selected *item, const char *path, const struct stat *status,
                        struct err *err)
{
    AUTO_CLOSE int from = open_item(placer, selection, item, err);
    if (from < 0)
        return -1;
    AUTO_CLOSE int to = create(path);
    if (to < 0 || tree_copy_bytes(from, to) < 0 || set_status(placer, to, path, status) < 0 ||
        (!selection->ignore && tree_copy_attributes(from, to, true) < 0))
        return failed(path, err);
    return selection_check(item, from, err);
}

static struct stat status_of(const struct selection *selection, const struct selected *item)
{
    struct stat status = item->status;
    if (selection->ignore)
        status.st_uid = status.st_gid = 0;
    return status;
}

static int copy_item(const struct placer *placer, const struct selection *selection, size_t index,
                     char **placed, struct err *err)
{
    const struct selected *item = &selection->items[index];
    const struct stat status = status_of(selection, item);
    const char *path = placed[index];
    const char *twin = item->twin == index ? NULL : placed[item->twin];
    if (S_ISDIR(status.st_mode))
        return mkdir(path, 0700) == 0 || (errno == EEXIST && is_directory(path))
                   ? 0
                   : failed(path, err);
    if (twin)
        return text_equal(twin, path) || (clear(path) == 0 && link(twin, path) == 0)
                   ? 0
                   : failed(path, err);
    if (S_ISREG(status.st_mode))
        return copy_regular(placer, selection, item, path, &status, err);
    if (clear(path) < 0 || (item->link ? symlink(item->link, path) : mkfifo(path, 0600)) < 0 ||
        set_status(placer, -1, path, &status) < 0)
        return failed(path, err);
    return 0;
}

/* A link that has stood in for the directory stays as it is, and so does what it leads to. */
static int finish_directory(const struct placer *placer, const struct selection *selection,
                            const struct selected *item, const char *path, struct err *err)
{
    const struct stat status = status_of(selection, item);
    AUTO_CLOSE int to = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (to < 0 && (errno == ENOTDIR || errno == ELOOP))
        return 0;
    AUTO_CLOSE int from = selection->ignore ? -1 : selection_open(selection, item, err);
    if (to < 0 || set_status(placer, to, path, &status) < 0 ||
        (!selection->ignore && (from < 0 || tree_copy_attributes(from, to, true) < 0)))
        return failed(path, err);
    return 0;
}

int placer_copy(const struct placer *placer, const struct selection *selection, size_t *index,
                char **placed, struct err *err)
{
    size_t first = (*index)++;
    const struct selected *top = &selection->items[first];
    if (!S_ISDIR(top->status.st_mode))
        return (placed[first] = file_destination(placer, top->name, err))
                   ? copy_item(placer, selection, first, placed, err)
                   : -1;
    if (make_directories(placer, placer->destination, err) < 0)
        return -1;
    for (; *index < selection->count && !selection->items[*index].name; ++*index) {
        const char *relative = path_within(selection->items[*index].path, top->path);
        placed[*index] = path_join(placer->destination, relative);
        if (copy_item(placer, selection, *index, placed, err) < 0)
            return -1;
    }
    for (size_t i = *index; --i > first;)
        if (S_ISDIR(selection->items[i].status.st_mode) &&
            finish_directory(placer, selection, &selection->items[i], placed[i], err) < 0)
            return -1;
    return placer->order->whole ? finish_directory(placer, selection, top, placer->destination, err)
                                : 0;
}

static int make_missing(struct placer *placer, const char *wanted, bool is_file, struct err *err)
{
    AUTO_FREE char *path = resolve(placer, wanted, err);
    mode_t mode = S_IFDIR | 0755;
    if (!path)
        return -1;
    if (is_file ? access(path, F_OK) == 0 : is_directory(path))
        return 0;
    if (find_owner(placer, err) < 0 ||
        (is_file ? make_parents : make_directories)(placer, path, err) < 0)
        return -1;
    if (is_file)
        return mknod(path, S_IFREG | 0644, 0) < 0 ? failed(path, err) : 0;
    bool has_mode = placer->order->mode && file_mode_apply(placer->order->mode, &mode);
    return has_mode && chmod(path, mode & 07777) < 0 ? failed(path, err) : 0;
}

int placer_make_missing(struct placer *placer, struct err *err)
{
    STRV_FOREACH (path, &placer->order->directories)
        if (make_missing(placer, path, false, err) < 0)
            return -1;
    STRV_FOREACH (path, &placer->order->files)
        if (make_missing(placer, path, true, err) < 0)
            return -1;
    return 0;
}
