#include "pack.h"

#include <archive_entry.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/limits.h>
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

struct packer {
    struct archive *tar;
    struct archive_entry_linkresolver *links;
    struct err *err;
    char scratch[XATTR_LIST_MAX + XATTR_SIZE_MAX];
};

static int add_marker(struct packer *packer, const char *parent, const char *prefix,
                      const char *name)
{
    AUTO_FREE char *path = string_format("%s%s%s", parent, prefix, name);
    return tar_add_file(packer->tar, path, NULL, 0, packer->err);
}

static int add_xattrs(struct packer *packer, struct archive_entry *entry, int fd)
{
    const char *names = packer->scratch;
    char *value = packer->scratch + XATTR_LIST_MAX;
    ssize_t length = flistxattr(fd, packer->scratch, XATTR_LIST_MAX);
    for (const char *name = names; name - names < length; name += strlen(name) + 1) {
        if (!layer_file_keeps_xattr(name))
            continue;
        ssize_t size = fgetxattr(fd, name, value, XATTR_SIZE_MAX);
        if (size >= 0)
            archive_entry_xattr_add_entry(entry, name, value, (size_t)size);
        else if (err_is_host_failure(errno))
            return -1;
    }
    return length < 0 && err_is_host_failure(errno) ? -1 : 0;
}

/* `fd` is open for a file or a directory. */
static int add_member(struct packer *packer, int dir, const char *name, const char *path, int fd,
                      const struct stat *status)
{
    AUTO_TAR_ENTRY struct archive_entry *entry = memory_check(archive_entry_new());
    struct archive_entry *linked = entry;
    struct archive_entry *unused;
    archive_entry_copy_stat(entry, status);
    archive_entry_unset_atime(entry);
    archive_entry_unset_ctime(entry);
    archive_entry_copy_pathname(entry, path);
    if (S_ISLNK(status->st_mode)) {
        ssize_t length = readlinkat(dir, name, packer->scratch, PATH_MAX);
        if (length < 0)
            return err_errno(packer->err, NULL, "cannot read '%.300s'", path);
        packer->scratch[length] = '\0';
        archive_entry_copy_symlink(entry, packer->scratch);
    }
    if (fd >= 0 && add_xattrs(packer, entry, fd) < 0)
        return err_errno(packer->err, NULL, "cannot read the attributes of '%.300s'", path);
    archive_entry_linkify(packer->links, &linked, &unused);
    bool has_data = S_ISREG(status->st_mode) && !archive_entry_hardlink(entry);
    return tar_add(packer->tar, entry, has_data ? fd : -1, packer->err);
}

/* NOLINTBEGIN(misc-no-recursion): no deeper than MERGED_TREE_DEPTH_MAX. */
static int add_children(struct packer *packer, int dir, const char *parent, int depth);

static int add_child(struct packer *packer, int dir, const char *parent, const char *name,
                     int depth)
{
    AUTO_FREE char *path = string_format("%s%s", parent, name);
    struct stat status;
    if (depth > MERGED_TREE_DEPTH_MAX || strlen(path) >= PATH_MAX || text_after(name, TAR_WHITEOUT))
        return err_set(packer->err, ERR_ARGUMENT, "Remove or rename it.",
                       "a layer cannot hold the path '%.300s'", path);
    if (fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return err_errno(packer->err, NULL, "cannot read '%.300s'", path);
    if (overlay_is_whiteout(&status))
        return add_marker(packer, parent, TAR_WHITEOUT, name);
    if (S_ISLNK(status.st_mode) || S_ISFIFO(status.st_mode))
        return add_member(packer, dir, name, path, -1, &status);
    if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode))
        return 0;
    AUTO_CLOSE int fd = fd_open_beneath(dir, name, OPEN_FLAGS, 0);
    if (fd < 0)
        return err_errno(packer->err, NULL, "cannot read '%.300s'", path);
    if (add_member(packer, dir, name, path, fd, &status) < 0)
        return -1;
    if (S_ISREG(status.st_mode))
        return 0;
    AUTO_FREE char *inside = string_format("%s/", path);
    int opaque = overlay_is_opaque(fd);
    if (opaque < 0)
        return err_errno(packer->err, NULL, "cannot examine '%s'", inside);
    if (opaque && add_marker(packer, inside, TAR_OPAQUE, "") < 0)
        return -1;
    return add_children(packer, fd, inside, depth + 1);
}

static int add_children(struct packer *packer, int dir, const char *parent, int depth)
{
    AUTO_STRV struct strv names = {0};
    if (file_list(dir, ".", &names, packer->err) < 0)
        return -1;
    strv_sort(&names);
    STRV_FOREACH (name, &names)
        if (add_child(packer, dir, parent, name, depth) < 0)
            return -1;
    return 0;
}
/* NOLINTEND(misc-no-recursion) */

int pack_layer(int root, int out, struct err *err)
{
    AUTO_TAR_WRITER struct archive *tar = tar_new_writer(out, err);
    if (!tar)
        return -1;
    AUTO_FREE struct packer *packer = memory_new(sizeof *packer);
    packer->tar = tar;
    packer->links = memory_check(archive_entry_linkresolver_new());
    packer->err = err;
    archive_entry_linkresolver_set_strategy(packer->links, ARCHIVE_FORMAT_TAR);
    int result = add_children(packer, root, "", 0) < 0 ? -1 : tar_finish(tar, err);
    archive_entry_linkresolver_free(packer->links);
    return result;
}
