#include "unpack.h"

#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/text.h"
#include "layer_file.h"
#include "merged_tree.h"
#include "tar.h"

#define EARLY_WRITEBACK (256 * KIB)

struct work {
    struct unpack *unpack;
    struct merged_tree *tree;
    struct stream *stream;
    struct archive *tar;
    struct archive_entry *entry;
    struct tar_bound bound;
    int64_t supplied; /* bytes of the stream that libarchive has had */
    bool padded;
    bool explained; /* `err` says why; otherwise errno does */
    struct err *err;
};

struct attributes {
    uid_t uid;
    gid_t gid;
    mode_t mode;
    struct timespec times[2];
};

int unpack_too_large(struct err *err)
{
    return err_set(err, ERR_POLICY, "If you trust the image, raise --max-image-size.",
                   "the image is larger than the size limit");
}

int unpack_expands_too_far(struct err *err)
{
    return err_set(err, ERR_POLICY, "If you trust the image, raise --max-image-expansion.",
                   "it expands past the limit, as a decompression bomb does");
}

static int refuse(struct work *work, const char *problem)
{
    if (!work->explained)
        err_set(work->err, ERR_ARGUMENT, DAMAGED_HINT, "%s", problem ? problem : "damaged tar");
    work->explained = true;
    return -1;
}

/* Real tools leave out a tar's last padding, which libarchive insists on. */
static la_ssize_t supply(struct archive *tar, void *opaque, const void **block)
{
    static const char zeros[3 * 512];
    struct work *work = opaque;
    (void)tar;
    if (!tar_may_read(&work->bound, work->supplied))
        return -1;
    ssize_t got = stream_next(work->stream, block, work->err);
    work->explained = got < 0;
    work->supplied += got > 0 ? got : 0;
    if (got != 0 || work->padded)
        return got;
    work->padded = true;
    *block = zeros;
    return sizeof zeros;
}

/* Fails if the next `length` bytes that libarchive hands over are from that padding. */
static int check_real(struct work *work, size_t length)
{
    if (archive_filter_bytes(work->tar, 0) + (int64_t)length > work->supplied)
        return refuse(work, "the tar is truncated");
    return 0;
}

static struct attributes attributes_of(struct work *work)
{
    int64_t uid = archive_entry_uid(work->entry);
    int64_t gid = archive_entry_gid(work->entry);
    bool has_uid = uid >= 0 && uid < work->unpack->uid_count;
    bool has_gid = gid >= 0 && gid < work->unpack->gid_count;
    struct timespec modified = {archive_entry_mtime(work->entry),
                                archive_entry_mtime_nsec(work->entry)};
    mode_t mode = archive_entry_perm(work->entry) & 07777;
    work->unpack->squashed += !has_uid || !has_gid;
    /* A program that was to run as someone else must not come to run as root. */
    if (archive_entry_filetype(work->entry) != AE_IFDIR)
        mode &= ~(mode_t)((has_uid ? 0 : S_ISUID) | (has_gid ? 0 : S_ISGID));
    return (struct attributes){
        has_uid ? (uid_t)uid : 0, has_gid ? (gid_t)gid : 0, mode, {modified, modified}};
}

static int set_xattrs(struct work *work, int fd)
{
    const char *name;
    const void *value;
    size_t size;
    archive_entry_xattr_reset(work->entry);
    while (archive_entry_xattr_next(work->entry, &name, &value, &size) == ARCHIVE_OK) {
        if (!layer_file_keeps_xattr(name) || fsetxattr(fd, name, value, size, 0) == 0)
            continue;
        if (err_is_host_failure(errno))
            return -1;
        work->unpack->xattrs_dropped++;
    }
    return 0;
}

/* A directory entry says all there is to say, so what it had from below goes. */
static int clear_xattrs(int fd)
{
    AUTO_FREE char *names = memory_resize(NULL, 1, XATTR_LIST_MAX);
    ssize_t length = flistxattr(fd, names, XATTR_LIST_MAX);
    for (const char *name = names; name - names < length; name += strlen(name) + 1)
        if (layer_file_keeps_xattr(name) && fremovexattr(fd, name) < 0 &&
            err_is_host_failure(errno))
            return -1;
    return length < 0 && err_is_host_failure(errno) ? -1 : 0;
}

static int write_data(struct work *work, int fd)
{
    const void *block;
    size_t length;
    la_int64_t offset;
    int64_t end = 0;
    int64_t written = 0;
    for (int outcome;
         (outcome = archive_read_data_block(work->tar, &block, &length, &offset)) != ARCHIVE_EOF;) {
        if (outcome != ARCHIVE_OK)
            return refuse(work,
                          work->padded ? "the tar is truncated" : archive_error_string(work->tar));
        if (check_real(work, length) < 0 || (offset != end && lseek(fd, offset, SEEK_SET) < 0) ||
            fd_write_all(fd, block, length) < 0)
            return -1;
        end = offset + (int64_t)length;
        written += (int64_t)length;
    }
    /* The disk can work meanwhile, which shortens the wait for it at the end. */
    if (end >= EARLY_WRITEBACK)
        sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE);
    int64_t size = archive_entry_size(work->entry);
    /* Holes count towards the size limit, because whoever copies the file may fill them. */
    if (merged_tree_charge(work->tree, size - written) < 0)
        return -1;
    return size != end ? ftruncate(fd, size) : 0;
}

static int make_file(struct work *work, int dir, const char *name)
{
    const int flags = O_WRONLY | O_CREAT | O_EXCL | O_NOFOLLOW | O_CLOEXEC;
    const struct attributes wanted = attributes_of(work);
    AUTO_CLOSE int fd = openat(dir, name, flags, wanted.mode & 0777);
    if (fd < 0 && errno == EEXIST && merged_tree_clear(work->tree, name) == 0)
        fd = openat(dir, name, flags, wanted.mode & 0777);
    if (fd < 0 || write_data(work, fd) < 0)
        return -1;
    /* In this order: writing and chown clear the setuid bits and the capabilities. */
    bool owned = !wanted.uid && !wanted.gid && !work->tree->levels[work->tree->depth].setgid;
    if ((!owned && fchown(fd, wanted.uid, wanted.gid) < 0) ||
        ((wanted.mode & 07000) && fchmod(fd, wanted.mode) < 0))
        return -1;
    return set_xattrs(work, fd) < 0 ? -1 : futimens(fd, wanted.times);
}

/* The mode need not wait for the directory's contents, because no mode stops the map's root. */
static int make_directory(struct work *work, const char *name)
{
    const struct attributes wanted = attributes_of(work);
    int fd = merged_tree_make_directory(work->tree, name);
    if (fd < 0 || fchown(fd, wanted.uid, wanted.gid) < 0 || fchmod(fd, wanted.mode) < 0)
        return -1;
    struct merged_tree_level *level = &work->tree->levels[work->tree->depth];
    level->modified = wanted.times[1];
    level->setgid = wanted.mode & S_ISGID;
    return clear_xattrs(fd) < 0 ? -1 : set_xattrs(work, fd);
}

static int make_link_or_fifo(struct work *work, int dir, const char *name)
{
    const struct attributes wanted = attributes_of(work);
    const char *target = archive_entry_symlink(work->entry);
    bool is_link = archive_entry_filetype(work->entry) == AE_IFLNK;
    if (is_link && (!target || !*target))
        return refuse(work, "a symbolic link has no target");
    if (merged_tree_clear(work->tree, name) < 0 ||
        (is_link ? symlinkat(target, dir, name) : mkfifoat(dir, name, wanted.mode & 0777)) < 0 ||
        fchownat(dir, name, wanted.uid, wanted.gid, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    return utimensat(dir, name, wanted.times, AT_SYMLINK_NOFOLLOW);
}

/* Splits a clean path in place, and returns its last name. */
static const char *split(char *path, const char **parent)
{
    char *slash = strrchr(path, '/');
    *parent = slash ? path : "";
    if (slash)
        *slash = '\0';
    return slash ? slash + 1 : path;
}

static int make_hard_link(struct work *work, const char *parent, const char *name)
{
    const char *target_parent;
    AUTO_FREE char *target = tar_clean_path(archive_entry_hardlink(work->entry));
    if (!target || !*target)
        return refuse(work, "a hard link leads outside the layer");
    const char *target_name = split(target, &target_parent);
    int found = merged_tree_enter(work->tree, target_parent) < 0
                    ? -1
                    : merged_tree_copy_up(work->tree, target_name);
    if (found < 0 && errno == ENOENT)
        return refuse(work, "a hard link's target is not in the image");
    AUTO_CLOSE int from = found < 0 ? -1 : fcntl(found, F_DUPFD_CLOEXEC, 0);
    AUTO_FREE char *from_path = string_copy(work->tree->path);
    int dir = from < 0 || merged_tree_enter(work->tree, parent) < 0
                  ? -1
                  : merged_tree_directory(work->tree);
    bool is_itself = text_equal(from_path, work->tree->path) && text_equal(target_name, name);
    if (dir < 0 || (!is_itself && (merged_tree_clear(work->tree, name) < 0 ||
                                   linkat(from, target_name, dir, name, 0) < 0)))
        return -1;
    return merged_tree_adopt(work->tree, name) < 0 ? -1 : 0;
}

static int apply_whiteout(struct work *work, const char *parent, const char *name)
{
    const char *hidden = name + strlen(TAR_WHITEOUT);
    if (!*hidden || text_equal(hidden, ".") || text_equal(hidden, ".."))
        return refuse(work, "a whiteout names no file");
    /* Beneath a file there is nothing to hide. */
    if (merged_tree_enter(work->tree, parent) < 0)
        return errno == ENOTDIR ? 0 : -1;
    if (text_equal(name, TAR_OPAQUE))
        return merged_tree_hide_all(work->tree);
    return merged_tree_hide(work->tree, hidden);
}

static int apply_entry(struct work *work)
{
    const char *parent;
    AUTO_FREE char *path = tar_clean_path(archive_entry_pathname(work->entry));
    if (!path)
        return refuse(work, "the path leads outside the layer");
    const char *name = split(path, &parent);
    /* A sandbox's root gets its attributes elsewhere, and the rest is AUFS's own bookkeeping. */
    if (!*name || text_after(parent, TAR_WHITEOUT) || strstr(parent, "/" TAR_WHITEOUT))
        return 0;
    if (text_after(name, TAR_WHITEOUT))
        return apply_whiteout(work, parent, name);
    if (archive_entry_hardlink(work->entry))
        return make_hard_link(work, parent, name);
    int dir = merged_tree_enter(work->tree, parent) < 0 ? -1 : merged_tree_directory(work->tree);
    if (dir < 0)
        return -1;
    if (strlen(work->tree->path) + 1 + strlen(name) >= PATH_MAX) {
        errno = ENAMETOOLONG;
        return -1;
    }
    switch (archive_entry_filetype(work->entry)) {
    case AE_IFREG:
        return make_file(work, dir, name);
    case AE_IFDIR:
        return make_directory(work, name);
    case AE_IFLNK:
    case AE_IFIFO:
        return make_link_or_fifo(work, dir, name);
    default:
        /* No device is made, but it still takes the place of what was there. */
        return merged_tree_clear(work->tree, name) < 0 ? -1 : merged_tree_hide(work->tree, name);
    }
}

static int explain(struct work *work)
{
    int number = errno;
    const char *path = archive_entry_pathname(work->entry);
    if (work->explained)
        return err_prefix(work->err, "'%.200s'", path ? path : "");
    if (work->tree->room < 0)
        return unpack_too_large(work->err);
    bool is_damage =
        number == ENAMETOOLONG || number == ELOOP || number == ENOTDIR || number == EISDIR;
    const char *hint = number == EOPNOTSUPP ? "Choose a --store on a filesystem with extended "
                                              "attributes, such as ext4, XFS or Btrfs."
                                            : NULL;
    err_errno(work->err, is_damage ? DAMAGED_HINT : hint, "cannot unpack '%.200s'", path);
    work->err->code = is_damage ? ERR_ARGUMENT : ERR_SYSTEM;
    return -1;
}

static int apply_entries(struct work *work)
{
    struct unpack *unpack = work->unpack;
    archive_read_support_format_tar(work->tar);
    if (archive_read_open(work->tar, work, NULL, supply, NULL) != ARCHIVE_OK)
        return refuse(work, "it is not a tar, plain or compressed with gzip, zstd or xz");
    for (int64_t entries = 1;; entries++) {
        /* Names stay the bytes that they are in the C locale, where libarchive warns of them. */
        int outcome = tar_next(work->tar, &work->bound, &work->entry);
        if (work->bound.passed)
            return tar_headers_too_large(work->err);
        if (outcome == ARCHIVE_EOF)
            return 0;
        if (outcome != ARCHIVE_OK && outcome != ARCHIVE_WARN)
            return refuse(work, archive_error_string(work->tar));
        if (check_real(work, 0) < 0 || apply_entry(work) < 0)
            return explain(work);
        unpack->files = entries + work->tree->made;
        unpack->charged = unpack->bytes_left - work->tree->room;
        if (unpack->files > unpack->files_left)
            return err_set(work->err, ERR_POLICY,
                           "If you trust the image, raise --max-image-files.",
                           "the image has more entries than the limit");
    }
}

int unpack_layer(struct unpack *unpack, struct stream *stream, int root, struct err *err)
{
    AUTO_MERGED_TREE struct merged_tree *tree = merged_tree_new(
        root, unpack->lowers, unpack->lower_count, unpack->index, unpack->bytes_left);
    AUTO_TAR_READER struct archive *tar = memory_check(archive_read_new());
    struct work work = {.unpack = unpack, .tree = tree, .stream = stream, .tar = tar, .err = err};
    return apply_entries(&work);
}
