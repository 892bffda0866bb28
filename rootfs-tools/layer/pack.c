#include "pack.h"

#include <archive_entry.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/text.h"
#include "cowfold/layer/overlay.h"
#include "layer_file.h"
#include "merged_tree.h"
#include "tar.h"

#define OPEN_FLAGS (O_RDONLY | O_NONBLOCK | O_NOCTTY)
#define XATTRS_SIZE_MAX (128 * KIB) /* with a map of holes, still within TAR_HEADERS_SIZE_MAX */
#define XATTR_OVERHEAD 32
#define HOLES_TOTAL_MAX                                                                            \
    (60 * KIB * GIB) /* with the data, within what --max-image-size can allow                      \
                      */

/* The directories that overlayfs merges under one path, highest first. */
struct stack {
    int dirs[PACK_FOLD_MAX];
    size_t count;
};

/* A file with several names, and the one under which it was packed. */
struct linked {
    dev_t device;
    ino_t inode;
    char path[];
};

struct packer {
    const struct pack *pack;
    struct tar_writer *tar;
    void *links; /* a tree of those */
    struct err *err;
    char scratch[XATTR_LIST_MAX + XATTR_SIZE_MAX];
};

static void stack_close(struct stack *stack)
{
    while (stack->count > 0)
        fd_close(&stack->dirs[--stack->count]);
}

static int unreadable(const struct packer *packer, const char *path)
{
    return err_errno(packer->err, NULL, "cannot read '%.300s'", path);
}

static int add_marker(struct packer *packer, const char *parent, const char *prefix,
                      const char *name)
{
    AUTO_FREE char *path = string_format("%s%s%s", parent, prefix, name);
    packer->pack->counts->files++;
    return tar_add_file(packer->tar, path, NULL, 0, packer->err);
}

/* libarchive escapes any other character, and no reader undoes that. */
static bool is_plain_xattr_name(const char *name)
{
    while (*name > ' ' && *name < 0x7f && *name != '%' && *name != '=')
        name++;
    return !*name;
}

static int add_xattrs(struct packer *packer, struct archive_entry *entry, int fd)
{
    const char *names = packer->scratch;
    char *value = packer->scratch + XATTR_LIST_MAX;
    int64_t room = XATTRS_SIZE_MAX;
    ssize_t length = flistxattr(fd, packer->scratch, XATTR_LIST_MAX);
    for (const char *name = names; name - names < length; name += strlen(name) + 1) {
        if (!layer_file_keeps_xattr(name))
            continue;
        ssize_t size = fgetxattr(fd, name, value, XATTR_SIZE_MAX);
        if (size < 0 && err_is_host_failure(errno))
            return -1;
        int64_t needed = XATTR_OVERHEAD + (int64_t)strlen(name) + size;
        if (size < 0 || needed > room || !is_plain_xattr_name(name)) {
            packer->pack->counts->xattrs_dropped++;
            continue;
        }
        room -= needed;
        archive_entry_xattr_add_entry(entry, name, value, (size_t)size);
    }
    return length < 0 && err_is_host_failure(errno) ? -1 : 0;
}

static int mark_holes(struct packer *packer, struct archive_entry *entry, int fd)
{
    int64_t holes = tar_mark_holes(entry, fd);
    if (holes < 0)
        return unreadable(packer, archive_entry_pathname(entry));
    if (holes > HOLES_TOTAL_MAX - packer->pack->counts->holes)
        return err_set(packer->err, ERR_POLICY, "Take a snapshot that never had such files.",
                       "with '%.300s', the sparse files pass the limit of 60 TiB",
                       archive_entry_pathname(entry));
    packer->pack->counts->holes += holes;
    return 0;
}

static int compare_inodes(const void *left, const void *right)
{
    const struct linked *one = left;
    const struct linked *other = right;
    if (one->device != other->device)
        return one->device < other->device ? -1 : 1;
    return (one->inode > other->inode) - (one->inode < other->inode);
}

/* libarchive's resolver keeps 2 KiB for each, and every file of a folded snapshot is one. */
static void link_to_earlier(struct packer *packer, struct archive_entry *entry, const char *path,
                            const struct stat *status)
{
    if (S_ISDIR(status->st_mode) || status->st_nlink == 1)
        return;
    struct linked *file = memory_new(sizeof *file + strlen(path) + 1);
    file->device = status->st_dev;
    file->inode = status->st_ino;
    memcpy(file->path, path, strlen(path) + 1);
    struct linked *const *first = memory_check(tsearch(file, &packer->links, compare_inodes));
    if (*first == file)
        return;
    free(file);
    archive_entry_unset_size(entry);
    archive_entry_copy_hardlink(entry, (*first)->path);
}

/* `fd` is open for a file or a directory. */
static int add_member(struct packer *packer, int dir, const char *name, const char *path, int fd,
                      const struct stat *status)
{
    AUTO_TAR_ENTRY struct archive_entry *entry = memory_check(archive_entry_new());
    archive_entry_copy_stat(entry, status);
    archive_entry_unset_atime(entry);
    archive_entry_unset_ctime(entry);
    if (packer->pack->epoch && status->st_mtim.tv_sec >= *packer->pack->epoch)
        archive_entry_set_mtime(entry, *packer->pack->epoch, 0);
    archive_entry_copy_pathname(entry, path);
    if (S_ISLNK(status->st_mode)) {
        ssize_t length = readlinkat(dir, name, packer->scratch, PATH_MAX);
        if (length < 0)
            return unreadable(packer, path);
        packer->scratch[length] = '\0';
        archive_entry_copy_symlink(entry, packer->scratch);
    }
    if (fd >= 0 && add_xattrs(packer, entry, fd) < 0)
        return err_errno(packer->err, NULL, "cannot read the attributes of '%.300s'", path);
    link_to_earlier(packer, entry, path, status);
    bool has_data = S_ISREG(status->st_mode) && !archive_entry_hardlink(entry);
    if (has_data && mark_holes(packer, entry, fd) < 0)
        return -1;
    packer->pack->counts->files++;
    return tar_add(packer->tar, entry, has_data ? fd : -1, packer->err);
}

/* In a layer, a name that begins like a whiteout would delete another file. */
static bool layer_can_name(const char *path, const char *name, int depth, mode_t mode)
{
    return depth + S_ISDIR(mode) <= MERGED_TREE_DEPTH_MAX && strlen(path) < PATH_MAX &&
           !text_after(name, TAR_WHITEOUT);
}

static void drop_path(struct pack_counts *counts, const char *path)
{
    if (counts->paths_dropped++ == 0)
        snprintf(counts->first_dropped, sizeof counts->first_dropped, "%s", path);
}

/* Whether a layer beneath those being packed may have this path. */
static bool may_be_beneath(const struct pack *pack, const char *path)
{
    for (size_t i = 0; i < pack->count - pack->fold; i++) {
        AUTO_CLOSE int fd = fd_open_beneath(pack->layers[i], path, O_PATH | O_NOFOLLOW, 0);
        if (fd >= 0 || err_is_host_failure(errno))
            return true;
    }
    return false;
}

/* Returns the highest of the directories that has `name`. */
static int find_highest(const struct stack *stack, const char *name, struct stat *status)
{
    for (size_t i = 0; i < stack->count; i++) {
        if (fstatat(stack->dirs[i], name, status, AT_SYMLINK_NOFOLLOW) == 0)
            return stack->dirs[i];
        if (errno != ENOENT)
            break;
    }
    return -1;
}

/* Opens the directories that merge under `name`. Returns 1 if they hide all that is beneath. */
static int open_stack(const struct stack *outer, const char *name, struct stack *inner)
{
    for (size_t i = 0; i < outer->count; i++) {
        int fd = fd_open_beneath(outer->dirs[i], name, OPEN_FLAGS | O_DIRECTORY, 0);
        if (fd < 0 && errno == ENOENT)
            continue;
        if (fd < 0)
            return inner->count && (errno == ENOTDIR || errno == ELOOP) ? 1 : -1;
        inner->dirs[inner->count++] = fd;
        int opaque = overlay_is_opaque(fd);
        if (opaque != 0)
            return opaque;
    }
    return inner->count ? 0 : -1;
}

/* NOLINTBEGIN(misc-no-recursion): no deeper than MERGED_TREE_DEPTH_MAX. */
static int add_children(struct packer *packer, const struct stack *stack, const char *parent,
                        int depth);

static int add_directory(struct packer *packer, const struct stack *outer, const char *name,
                         const char *path, const struct stat *status, int depth)
{
    AUTO(stack_close) struct stack inner = {0};
    AUTO_FREE char *inside = string_format("%s/", path);
    int opaque = open_stack(outer, name, &inner);
    if (opaque < 0)
        return unreadable(packer, path);
    if (add_member(packer, -1, name, path, inner.dirs[0], status) < 0 ||
        (opaque && add_marker(packer, inside, TAR_OPAQUE, "") < 0))
        return -1;
    return add_children(packer, &inner, inside, depth + 1);
}

static int add_child(struct packer *packer, const struct stack *stack, const char *parent,
                     const char *name, int depth)
{
    AUTO_FREE char *path = string_format("%s%s", parent, name);
    struct stat status;
    int dir = find_highest(stack, name, &status);
    if (dir < 0)
        return unreadable(packer, path);
    if (!layer_can_name(path, name, depth, status.st_mode)) {
        if (!overlay_is_whiteout(&status))
            drop_path(packer->pack->counts, path);
        return 0;
    }
    if (S_ISDIR(status.st_mode))
        return add_directory(packer, stack, name, path, &status, depth);
    if (S_ISLNK(status.st_mode) || S_ISFIFO(status.st_mode))
        return add_member(packer, dir, name, path, -1, &status);
    if (S_ISREG(status.st_mode)) {
        AUTO_CLOSE int fd = fd_open_beneath(dir, name, OPEN_FLAGS, 0);
        return fd < 0 ? unreadable(packer, path) : add_member(packer, dir, name, path, fd, &status);
    }
    /* A tar holds no socket, but what one has replaced must not come back. */
    if (overlay_is_whiteout(&status) || may_be_beneath(packer->pack, path))
        return add_marker(packer, parent, TAR_WHITEOUT, name);
    return 0;
}

static int add_children(struct packer *packer, const struct stack *stack, const char *parent,
                        int depth)
{
    AUTO_STRV struct strv names = {0};
    for (size_t i = 0; i < stack->count; i++)
        if (file_list(stack->dirs[i], ".", &names, packer->err) < 0)
            return -1;
    strv_sort(&names);
    for (size_t i = 0; i < names.count; i++)
        if ((i == 0 || !text_equal(names.items[i - 1], names.items[i])) &&
            add_child(packer, stack, parent, names.items[i], depth) < 0)
            return -1;
    return 0;
}
/* NOLINTEND(misc-no-recursion) */

int pack_layer(const struct pack *pack, int out, struct err *err)
{
    struct stack roots = {0};
    if (pack->fold > pack->count || pack->fold > PACK_FOLD_MAX)
        return err_set(err, ERR_ARGUMENT, NULL, "cannot fold %zu layers into one", pack->fold);
    for (; roots.count < pack->fold; roots.count++)
        roots.dirs[roots.count] = pack->layers[pack->count - 1 - roots.count];
    AUTO_TAR_WRITER struct tar_writer *tar = tar_new_writer(out, err);
    if (!tar)
        return -1;
    AUTO_FREE struct packer *packer = memory_new(sizeof *packer);
    packer->pack = pack;
    packer->tar = tar;
    packer->err = err;
    int result = add_children(packer, &roots, "", 0) < 0 ? -1 : tar_finish(tar, err);
    tdestroy(packer->links, free);
    return result;
}
