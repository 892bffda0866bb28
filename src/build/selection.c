#include "selection.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <linux/limits.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "cowfold/base/clock.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "cowfold/layer/tree_diff.h"
#include "ignore.h"

#define LINKS_MAX 40
#define DEPTH_MAX 500
#define FILES_PER_BREATH 256

struct inode {
    dev_t device;
    ino_t number;
    size_t index;
};

static void drop_last(struct selection *selection)
{
    struct selected *item = &selection->items[--selection->count];
    free(item->path);
    free(item->name);
    free(item->link);
}

void selection_done(struct selection *selection)
{
    while (selection->count > 0)
        drop_last(selection);
    free(selection->items);
    tdestroy(selection->inodes, free);
}

static int unreadable(const struct selection *selection, const char *path, struct err *err)
{
    return err_errno(err,
                     selection->ignore && errno == EACCES
                         ? "Make it readable, or leave it out with .dockerignore."
                         : NULL,
                     "cannot read '%.400s'", *path ? path : ".");
}

/* Lets the loop hear a signal. */
static int breathe(const struct selection *selection, struct err *err)
{
    if (selection->task && task_poll(selection->task, NULL, 0, clock_now()) < 0)
        return err_errno(err, NULL, "stopped reading the context");
    return 0;
}

static bool is_hidden(const struct selection *selection, const char *path)
{
    return selection->ignore && ignore_hides(selection->ignore, path);
}

static bool is_barred(const struct selection *selection, const struct stat *status)
{
    return status->st_dev == selection->barred.st_dev && status->st_ino == selection->barred.st_ino;
}

/* The mode is 0 where there is nothing, or nothing that may be seen. */
static int look(const struct selection *selection, const char *path, struct stat *status,
                struct err *err)
{
    if ((*path ? path_status(selection->root, path, status) : fstat(selection->root, status)) < 0) {
        status->st_mode = 0;
        return errno == ENOENT || errno == ENOTDIR ? 0 : unreadable(selection, path, err);
    }
    if (is_hidden(selection, path) &&
        !(S_ISDIR(status->st_mode) && ignore_may_show(selection->ignore, path)))
        status->st_mode = 0;
    return 0;
}

static char *read_link(const struct selection *selection, const char *path,
                       const struct stat *status, struct err *err)
{
    return tree_node_link(&(struct tree_node){*status, .layer = selection->root}, path, err);
}

char *selection_resolve(const struct selection *selection, const char *path, struct err *err)
{
    AUTO_FREE char *pending = string_copy(path);
    AUTO_FREE char *done = string_copy("");
    int links = 0;
    for (char *rest = pending; rest;) {
        const char *name = strsep(&rest, "/");
        struct stat status;
        if (!*name || text_equal(name, "."))
            continue;
        AUTO_FREE char *next = text_equal(name, "..") ? path_parent(done) : path_join(done, name);
        if (look(selection, next, &status, err) < 0)
            return NULL;
        if (status.st_mode && is_barred(selection, &status)) {
            err_set(err, ERR_POLICY, "Keep it outside the context.", "'%.400s' is the store", next);
            return NULL;
        }
        if (!S_ISLNK(status.st_mode)) {
            string_set(&done, next);
            continue;
        }
        if (++links > LINKS_MAX) {
            err_set(err, ERR_ARGUMENT, "Check the links.", "'%.400s' leads in a circle", path);
            return NULL;
        }
        AUTO_FREE char *link = read_link(selection, next, &status, err);
        if (!link)
            return NULL;
        if (*link == '/')
            *done = '\0';
        rest = string_format("%s/%s", link, rest ? rest : "");
        free(pending);
        pending = rest;
    }
    return TAKE(done);
}

static int compare_inodes(const void *one, const void *other)
{
    const struct inode *left = one;
    const struct inode *right = other;
    if (left->device != right->device)
        return left->device < right->device ? -1 : 1;
    return (left->number > right->number) - (left->number < right->number);
}

static size_t find_twin(struct selection *selection, const struct stat *status)
{
    if (!S_ISREG(status->st_mode) || status->st_nlink < 2)
        return selection->count;
    struct inode *inode = memory_new(sizeof *inode);
    *inode = (struct inode){status->st_dev, status->st_ino, selection->count};
    struct inode **first = memory_check(tsearch(inode, &selection->inodes, compare_inodes));
    if (*first != inode)
        free(inode);
    return (*first)->index;
}

static int list(const struct selection *selection, const char *path, struct strv *names,
                struct err *err)
{
    if (breathe(selection, err) < 0)
        return -1;
    AUTO_CLOSE int dir = fd_open_beneath(selection->root, *path ? path : ".", O_DIRECTORY, 0);
    if (dir < 0)
        return unreadable(selection, path, err);
    if (file_list(dir, ".", names, err) < 0)
        return err_prefix(err, "cannot read '%.400s'", path);
    strv_sort(names);
    return fd_take(&dir);
}

/* NOLINTBEGIN(misc-no-recursion): no deeper than DEPTH_MAX. */
static int add_children(struct selection *selection, const char *path, int depth, struct err *err);

static int add_item(struct selection *selection, const char *path, const char *name,
                    const struct stat *status, int depth, struct err *err)
{
    bool hidden = is_hidden(selection, path);
    bool is_dir = S_ISDIR(status->st_mode);
    if (S_ISSOCK(status->st_mode) || S_ISCHR(status->st_mode) || S_ISBLK(status->st_mode) ||
        is_barred(selection, status) ||
        (hidden && !(is_dir && ignore_may_show(selection->ignore, path))))
        return 0;
    if (depth > DEPTH_MAX)
        return err_set(err, ERR_ARGUMENT, "Leave it out.", "'%.400s' is more than %d levels deep",
                       path, DEPTH_MAX);
    char *link = S_ISLNK(status->st_mode) ? read_link(selection, path, status, err) : NULL;
    if (S_ISLNK(status->st_mode) && !link)
        return -1;
    if (selection->count == selection->capacity) {
        selection->capacity = 2 * selection->capacity + 16;
        selection->items =
            memory_resize(selection->items, selection->capacity, sizeof(struct selected));
    }
    selection->items[selection->count] = (struct selected){
        string_copy(path), string_copy(name), link, find_twin(selection, status), *status};
    size_t with_it = ++selection->count;
    if (is_dir && add_children(selection, path, depth + 1, err) < 0)
        return -1;
    /* It was entered only for what might have been brought back. */
    if (hidden && selection->count == with_it)
        drop_last(selection);
    return 0;
}

static int add_children(struct selection *selection, const char *path, int depth, struct err *err)
{
    AUTO_STRV struct strv names = {0};
    AUTO_CLOSE int dir = list(selection, path, &names, err);
    if (dir < 0)
        return -1;
    STRV_FOREACH (name, &names) {
        AUTO_FREE char *child = path_join(path, name);
        struct stat status;
        if (fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) < 0) {
            if (errno == ENOENT || is_hidden(selection, child))
                continue;
            return unreadable(selection, child, err);
        }
        if (add_item(selection, child, NULL, &status, depth, err) < 0)
            return -1;
    }
    return 0;
}
/* NOLINTEND(misc-no-recursion) */

static int add_source(struct selection *selection, const char *path, struct err *err)
{
    AUTO_FREE char *real = selection_resolve(selection, path, err);
    struct stat status;
    if (!real || look(selection, real, &status, err) < 0)
        return -1;
    /* As in Docker, files stay linked only within one source. */
    tdestroy(TAKE(selection->inodes), free);
    return status.st_mode ? add_item(selection, real, path_name(path), &status, 0, err) : 0;
}

static int add_matches(const struct selection *selection, const char *directory,
                       const char *pattern, struct strv *matches, struct err *err)
{
    AUTO_STRV struct strv names = {0};
    AUTO_FREE char *real = selection_resolve(selection, directory, err);
    struct stat status;
    if (!real || look(selection, real, &status, err) < 0)
        return -1;
    if (!S_ISDIR(status.st_mode))
        return 0;
    AUTO_CLOSE int dir = list(selection, real, &names, err);
    STRV_FOREACH (name, &names)
        if (fnmatch(pattern, name, 0) == 0)
            strv_add_owned(matches, path_join(real, name));
    return dir < 0 ? -1 : 0;
}

static int add_pattern(struct selection *selection, const char *pattern, struct err *err)
{
    AUTO_STRV struct strv names = {0};
    AUTO_STRV struct strv paths = {0};
    strv_split(&names, pattern, "/");
    strv_add(&paths, "");
    STRV_FOREACH (name, &names) {
        AUTO_STRV struct strv directories = paths;
        paths = (struct strv){0};
        STRV_FOREACH (directory, &directories)
            if (add_matches(selection, directory, name, &paths, err) < 0)
                return -1;
        /* Links can lead many paths to one place, and to ever more at each level. */
        path_sort(&paths, false);
    }
    STRV_FOREACH (path, &paths)
        if (add_source(selection, path, err) < 0)
            return -1;
    return 0;
}

int selection_add(struct selection *selection, const char *source, bool is_pattern, struct err *err)
{
    AUTO_FREE char *rooted = string_format("/%s", source);
    AUTO_FREE char *path = path_tidy(rooted);
    size_t before = selection->count;
    if (is_pattern && strpbrk(path, "*?["))
        return add_pattern(selection, path, err);
    if (add_source(selection, path, err) < 0)
        return -1;
    if (selection->count > before)
        return 0;
    if (!selection->ignore)
        return err_set(err, ERR_NOT_FOUND, "Such a path starts at its root, and not its WORKDIR.",
                       "'%.400s' is not in the stage or image that it is taken from", source);
    if (is_hidden(selection, path + 1))
        return err_set(err, ERR_NOT_FOUND, "Bring it back there, with a line that starts with !.",
                       "'%.400s' is left out of the context by .dockerignore", source);
    return err_set(err, ERR_NOT_FOUND,
                   "Paths start at the context's directory, and neither .. nor a link leads out "
                   "of it.",
                   "'%.400s' is not in the context", source);
}

int selection_open(const struct selection *selection, const struct selected *item, struct err *err)
{
    int fd = fd_open_beneath(selection->root, *item->path ? item->path : ".",
                             O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);
    return fd < 0 ? unreadable(selection, item->path, err) : fd;
}

int selection_check(const struct selected *item, int fd, struct err *err)
{
    struct stat now;
    if (fstat(fd, &now) == 0 && now.st_mode == item->status.st_mode &&
        now.st_ino == item->status.st_ino && now.st_size == item->status.st_size &&
        clock_file_changed(&now) == clock_file_changed(&item->status))
        return 0;
    return err_set(err, ERR_SYSTEM, "Build again, or leave it out with .dockerignore.",
                   "'%.400s' changed while it was read", item->path);
}

static void hash_attributes(int fd, struct hash *hash)
{
    if (flistxattr(fd, NULL, 0) <= 0)
        return;
    AUTO_FREE char *names = memory_resize(NULL, 1, XATTR_LIST_MAX);
    AUTO_FREE char *value = memory_resize(NULL, 1, XATTR_SIZE_MAX);
    ssize_t length = flistxattr(fd, names, XATTR_LIST_MAX);
    for (const char *name = names; name - names < length; name += strlen(name) + 1) {
        ssize_t size = fgetxattr(fd, name, value, XATTR_SIZE_MAX);
        hash_text(hash, name);
        hash_number(hash, size);
        hash_bytes(hash, value, size > 0 ? (size_t)size : 0);
    }
}

static int hash_file(const struct selection *selection, const struct selected *item,
                     struct hash *hash, struct err *err)
{
    UNZEROED char block[65536];
    AUTO_CLOSE int fd = selection_open(selection, item, err);
    if (fd < 0)
        return -1;
    if (!selection->ignore)
        hash_attributes(fd, hash);
    hash_text(hash, NULL);
    if (S_ISDIR(item->status.st_mode))
        return 0;
    hash_number(hash, item->status.st_size);
    for (off_t left = item->status.st_size; left > 0;) {
        ssize_t got = read(fd, block, sizeof block);
        if (got < 0)
            return unreadable(selection, item->path, err);
        hash_bytes(hash, block, (size_t)got);
        left = got ? left - got : 0;
        if (left > 0 && breathe(selection, err) < 0)
            return -1;
    }
    return selection_check(item, fd, err);
}

static void hash_place(const struct selected *item, struct hash *hash)
{
    hash_text(hash, item->path);
    hash_text(hash, item->name);
    hash_text(hash, item->link);
    hash_number(hash, (int64_t)item->twin);
    hash_number(hash, item->status.st_mode);
}

int selection_hash_content(const struct selection *selection, int64_t epoch, struct hash *hash,
                           struct err *err)
{
    for (size_t i = 0; i < selection->count; i++) {
        const struct selected *item = &selection->items[i];
        const struct stat *status = &item->status;
        hash_place(item, hash);
        hash_number(hash, epoch < 0 || status->st_mtime >= epoch ? epoch : status->st_mtime);
        hash_number(hash, selection->ignore ? 0 : status->st_uid);
        hash_number(hash, selection->ignore ? 0 : status->st_gid);
        bool has_more = S_ISDIR(status->st_mode) ? !selection->ignore : S_ISREG(status->st_mode);
        if ((i % FILES_PER_BREATH == FILES_PER_BREATH - 1 && breathe(selection, err) < 0) ||
            (has_more && item->twin == i && hash_file(selection, item, hash, err) < 0))
            return -1;
    }
    return 0;
}

bool selection_hash_status(const struct selection *selection, struct hash *hash)
{
    int64_t newest = 0;
    for (size_t i = 0; i < selection->count; i++) {
        const struct stat *status = &selection->items[i].status;
        int64_t changed = clock_file_changed(status);
        hash_place(&selection->items[i], hash);
        hash_number(hash, (int64_t)status->st_dev);
        hash_number(hash, (int64_t)status->st_ino);
        hash_number(hash, status->st_size);
        hash_number(hash, status->st_mtime);
        hash_number(hash, changed);
        /* A time without a fraction may be of a filesystem that counts only every other second. */
        changed += status->st_ctim.tv_nsec ? 0 : 2000000000;
        newest = changed > newest ? changed : newest;
    }
    clock_file_wait_past(newest);
    return clock_file_passed() >= newest;
}
