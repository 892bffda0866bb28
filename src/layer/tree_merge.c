/* Layers are taken from the highest down, and each fills in only what those above left open. */
#include "cowfold/layer/tree_merge.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/text.h"
#include "cowfold/layer/overlay.h"
#include "cowfold/layer/tree_copy.h"

#define DEPTH_MOST 1000

static bool skip_all(const char *path, mode_t mode, void *context)
{
    (void)path, (void)mode, (void)context;
    return true;
}

static int fill_dir(int from, int to, size_t depth, struct err *err);

/* NOLINTNEXTLINE(misc-no-recursion): bounded by DEPTH_MOST. */
static int fill_entry(int from, const char *source, int to, const char *name, size_t depth,
                      struct err *err)
{
    struct stat theirs;
    struct stat ours;
    if (fstatat(from, source, &theirs, AT_SYMLINK_NOFOLLOW) < 0)
        return err_errno(err, NULL, "cannot examine '%s'", source);
    bool fresh = fstatat(to, name, &ours, AT_SYMLINK_NOFOLLOW) < 0;
    if (fresh && errno != ENOENT)
        return err_errno(err, NULL, "cannot examine '%s'", source);
    /* Overlayfs links all its whiteouts to one inode, which would soon have too many links. */
    if (fresh && S_ISCHR(theirs.st_mode))
        return mknodat(to, name, S_IFCHR, 0) < 0 ? err_errno(err, NULL, "cannot copy '%s'", source)
                                                 : 0;
    if (fresh && !S_ISDIR(theirs.st_mode))
        return linkat(from, source, to, name, 0) < 0
                   ? err_errno(err, NULL, "cannot link '%s'", source)
                   : 0;
    if (!fresh && !S_ISDIR(ours.st_mode))
        return 0;
    AUTO_CLOSE int lower =
        S_ISDIR(theirs.st_mode) ? fd_open_beneath(from, source, O_RDONLY | O_DIRECTORY, 0) : -1;
    if (fresh && lower >= 0 &&
        tree_copy(lower, to, name, &(struct tree_copy_options){.skip = skip_all}, err) < 0)
        return -1;
    AUTO_CLOSE int merged = fd_open_beneath(to, name, O_RDONLY | O_DIRECTORY, 0);
    if (merged < 0 || (S_ISDIR(theirs.st_mode) && lower < 0))
        return err_errno(err, NULL, "cannot open '%s'", source);
    int covered = fresh ? 0 : overlay_is_opaque(merged);
    if (covered != 0)
        return covered < 0 ? err_errno(err, NULL, "cannot examine '%s'", source) : 0;
    if (lower >= 0 && fill_dir(lower, merged, depth + 1, err) < 0)
        return -1;
    const struct stat *highest = fresh ? &theirs : &ours;
    /* A file or a whiteout beneath a directory hides all lower layers, as an opaque one does. */
    int opaque = lower < 0 ? 1 : overlay_is_opaque(lower);
    if (opaque < 0 || (opaque && fsetxattr(merged, OVERLAY_OPAQUE, "y", 1, 0) < 0) ||
        futimens(merged, (struct timespec[]){highest->st_atim, highest->st_mtim}) < 0)
        return err_errno(err, NULL, "cannot finish '%s'", source);
    return 0;
}

/* NOLINTNEXTLINE(misc-no-recursion): bounded by DEPTH_MOST. */
static int fill_dir(int from, int to, size_t depth, struct err *err)
{
    AUTO_STRV struct strv names = {0};
    if (depth > DEPTH_MOST)
        return err_set(err, ERR_ARGUMENT, "Start again from an earlier snapshot.",
                       "a snapshot holds directories more than %d deep", DEPTH_MOST);
    if (file_list(from, ".", &names, err) < 0)
        return -1;
    STRV_FOREACH (name, &names)
        if (fill_entry(from, name, to, name, depth, err) < 0)
            return -1;
    return 0;
}

/* An estimate, which leaves out what it cannot read, and stops once it is past `most`. */
/* NOLINTNEXTLINE(misc-no-recursion): bounded by DEPTH_MOST. */
static size_t count_entries(int parent, const char *path, size_t most, size_t depth)
{
    AUTO_CLOSE int fd = fd_open_beneath(parent, path, O_RDONLY | O_DIRECTORY, 0);
    DIR *stream = fd < 0 || depth > DEPTH_MOST ? NULL : fdopendir(fd);
    size_t count = 0;
    if (!stream)
        return 0;
    const int dir = fd_take(&fd);
    for (const struct dirent *entry; count <= most && (entry = readdir(stream));) {
        if (text_equal(entry->d_name, ".") || text_equal(entry->d_name, ".."))
            continue;
        if (++count <= most && (entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN))
            count += count_entries(dir, entry->d_name, most - count, depth + 1);
    }
    closedir(stream);
    return count;
}

size_t tree_merge_choose(int dir, const struct strv *layers)
{
    size_t chosen = 0;
    for (size_t above = 0; chosen < layers->count; chosen++) {
        size_t most = chosen < 2 ? SIZE_MAX : above;
        size_t count = count_entries(dir, layers->items[layers->count - 1 - chosen], most, 0);
        if (count > most)
            break;
        above += count;
    }
    return chosen;
}

int tree_merge(int dir, const struct strv *layers, int parent, const char *name, struct err *err)
{
    for (size_t i = layers->count; i-- > 0;)
        if (fill_entry(dir, layers->items[i], parent, name, 0, err) < 0)
            return -1;
    return 0;
}
