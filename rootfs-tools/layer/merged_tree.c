#include "merged_tree.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/limits.h>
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

/* Marks what came up from below without an entry of its own, which a whiteout therefore still
 * hides. A file has several names, so its mark says which. overlayfs hides all of this namespace.
 */
#define IMPLIED "user.overlay.cowfold.implied"
#define LINKS_MAX 40
#define DIRECTORY_FLAGS (O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)

/* What a name leads to: `path` from `dir`, which is the current directory or a lower root. */
struct found {
    int dir;
    char path[PATH_MAX];
    struct stat status; /* a mode of 0 for nothing */
};

static int fail(int number)
{
    errno = number;
    return -1;
}

static struct view_level *current(struct view *view)
{
    return &view->levels[view->depth];
}

static int look(int dir, const char *path, struct stat *status)
{
    status->st_mode = 0;
    return dir < 0 || fstatat(dir, path, status, AT_SYMLINK_NOFOLLOW) == 0 || errno == ENOENT ? 0
                                                                                              : -1;
}

static int child_path(const struct view *view, const char *name, char path[PATH_MAX])
{
    int length = snprintf(path, PATH_MAX, "%s%s%s", view->path, view->depth ? "/" : "", name);
    return length < PATH_MAX && strlen(name) <= NAME_MAX ? length : fail(ENAMETOOLONG);
}

static int find_below(struct view *view, const char *name, struct found *found)
{
    const struct view_level *level = current(view);
    found->status.st_mode = 0;
    if (child_path(view, name, found->path) < 0)
        return -1;
    for (size_t i = 0; i < level->lower_count && !found->status.st_mode; i++) {
        found->dir = view->lowers[level->lowers[i]];
        if (look(found->dir, found->path, &found->status) < 0)
            return -1;
    }
    if (overlay_is_whiteout(&found->status))
        found->status.st_mode = 0;
    return 0;
}

/* A whiteout in the new layer is found as itself. */
static int find(struct view *view, const char *name, struct found *found)
{
    found->dir = current(view)->fd;
    snprintf(found->path, sizeof found->path, "%s", name);
    if (look(found->dir, name, &found->status) < 0)
        return -1;
    return found->status.st_mode ? 0 : find_below(view, name, found);
}

static int open_level(struct view_level *level, int parent, const char *name)
{
    struct stat status;
    level->fd = openat(parent, name, DIRECTORY_FLAGS);
    if (level->fd < 0 || fstat(level->fd, &status) < 0)
        return -1;
    level->modified = status.st_mtim;
    level->setgid = status.st_mode & S_ISGID;
    return 0;
}

/* As overlayfs merges: downwards, until something opaque or something that is no directory. */
static int merge_lowers(struct view *view)
{
    struct view_level *level = current(view);
    const struct view_level *parent = level - 1;
    for (size_t i = 0; i < parent->lower_count; i++) {
        AUTO_CLOSE int fd = openat(view->lowers[parent->lowers[i]], view->path, DIRECTORY_FLAGS);
        if (fd < 0 && errno == ENOENT)
            continue;
        if (fd < 0)
            return errno == ENOTDIR || errno == ELOOP ? 0 : -1;
        level->lowers[level->lower_count++] = parent->lowers[i];
        int opaque = overlay_is_opaque(fd);
        if (opaque != 0)
            return opaque < 0 ? -1 : 0;
    }
    return 0;
}

/* `upper` is the mode of what the new layer has under that name. */
static int descend(struct view *view, const char *name, mode_t upper)
{
    char path[PATH_MAX];
    int length = child_path(view, name, path);
    if (length < 0 || view->depth == VIEW_DEPTH_MAX)
        return fail(ENAMETOOLONG);
    memcpy(view->path, path, (size_t)length + 1);
    struct view_level *level = &view->levels[++view->depth];
    level->fd = -1;
    level->length = (size_t)length;
    level->lower_count = 0;
    if (S_ISDIR(upper) && open_level(level, level[-1].fd, name) < 0)
        return -1;
    if (level[-1].lower_count == 0)
        return 0;
    int covers = S_ISDIR(upper) ? overlay_is_opaque(level->fd) : upper != 0;
    return covers < 0 ? -1 : covers ? 0 : merge_lowers(view);
}

static void ascend_to(struct view *view, size_t depth)
{
    for (; view->depth > depth; view->depth--) {
        struct view_level *level = current(view);
        if (level->fd >= 0)
            futimens(level->fd, (struct timespec[]){level->modified, level->modified});
        fd_close(&level->fd);
    }
    view->path[current(view)->length] = '\0';
}

struct view *view_new(int root, const int *lowers, size_t count, int64_t room)
{
    struct view *view = memory_new(sizeof *view);
    view->lowers = lowers;
    view->room = room;
    view->levels[0].fd = root;
    while (count > 0)
        view->levels[0].lowers[view->levels[0].lower_count++] = (uint16_t)--count;
    return view;
}

void view_release(struct view **view)
{
    ascend_to(*view, 0);
    free(TAKE(*view));
}

static char *level_name(const struct view *view, size_t depth)
{
    size_t start = view->levels[depth - 1].length + (depth > 1);
    return string_copy_n(view->path + start, view->levels[depth].length - start);
}

/* Takes one step from level *depth. For a link, it stays and returns 1 with the link's text. */
static int step(struct view *view, size_t *depth, const char *name, char link[PATH_MAX])
{
    if (!*name || text_equal(name, ".") || text_equal(name, "..")) {
        *depth -= *depth > 0 && text_equal(name, "..");
        return 0;
    }
    AUTO_FREE char *open_name = *depth < view->depth ? level_name(view, *depth + 1) : NULL;
    if (!text_equal(open_name, name)) {
        struct found found;
        ascend_to(view, *depth);
        if (find(view, name, &found) < 0)
            return -1;
        mode_t upper = found.dir == current(view)->fd ? found.status.st_mode : 0;
        if (S_ISLNK(found.status.st_mode)) {
            ssize_t length = readlinkat(found.dir, found.path, link, PATH_MAX - 1);
            link[length < 0 ? 0 : length] = '\0';
            return length < 0 ? -1 : 1;
        }
        if (upper && !S_ISDIR(upper) && !overlay_is_whiteout(&found.status))
            return fail(ENOTDIR);
        if (descend(view, name, upper) < 0)
            return -1;
    }
    ++*depth;
    return 0;
}

int view_enter(struct view *view, const char *path)
{
    if (strcmp(view->path, path) == 0)
        return 0;
    AUTO_FREE char *pending = string_copy(path);
    size_t depth = 0;
    int links = 0;
    for (char *rest = pending; rest;) {
        char link[PATH_MAX];
        int outcome = step(view, &depth, strsep(&rest, "/"), link);
        if (outcome < 0)
            return -1;
        if (outcome == 0)
            continue;
        if (++links > LINKS_MAX)
            return fail(ELOOP);
        depth = link[0] == '/' ? 0 : depth;
        rest = string_format("%s/%s", link, rest ? rest : "");
        free(pending);
        pending = rest;
    }
    ascend_to(view, depth);
    return 0;
}

static int make_level(struct view *view, size_t depth)
{
    struct view_level *level = &view->levels[depth];
    int parent = level[-1].fd;
    AUTO_FREE char *name = level_name(view, depth);
    bool was_hidden = level[-1].lower_count > 0 && unlinkat(parent, name, 0) == 0;
    if (mkdirat(parent, name, 0755) < 0 || open_level(level, parent, name) < 0 ||
        (was_hidden && fsetxattr(level->fd, OVERLAY_OPAQUE, "y", 1, 0) < 0))
        return -1;
    view->made++;
    if (level->lower_count == 0)
        return 0;
    struct stat status;
    AUTO_FREE char *path = string_copy_n(view->path, level->length);
    AUTO_CLOSE int below = openat(view->lowers[level->lowers[0]], path, DIRECTORY_FLAGS);
    if (below < 0 || fstat(below, &status) < 0)
        return -1;
    level->modified = status.st_mtim;
    level->setgid = status.st_mode & S_ISGID;
    if (fsetxattr(level->fd, IMPLIED, "", 0, 0) < 0)
        return -1;
    return layer_file_copy_attributes(below, level->fd, &status);
}

int view_directory(struct view *view)
{
    for (size_t depth = 1; current(view)->fd < 0; depth++)
        if (view->levels[depth].fd < 0 && make_level(view, depth) < 0)
            return -1;
    return current(view)->fd;
}

int view_clear(struct view *view, const char *name)
{
    struct err err;
    int dir = current(view)->fd;
    return dir >= 0 && file_remove_tree(dir, name, &err) < 0 ? fail(err.number) : 0;
}

int view_make_directory(struct view *view, const char *name)
{
    struct stat upper;
    if (view_directory(view) < 0 || look(current(view)->fd, name, &upper) < 0)
        return -1;
    /* A file of this layer has done away with what was below, and that must stay hidden. */
    if (upper.st_mode && !S_ISDIR(upper.st_mode) &&
        (view_clear(view, name) < 0 || view_hide(view, name) < 0))
        return -1;
    if (descend(view, name, upper.st_mode) < 0)
        return -1;
    view->made -= current(view)->fd < 0;
    int fd = view_directory(view);
    return fd >= 0 && fremovexattr(fd, IMPLIED) < 0 && errno != ENODATA ? -1 : fd;
}

static int copy_file(const struct found *found, int dir, const char *name)
{
    if (!S_ISREG(found->status.st_mode))
        return layer_file_copy_special(found->dir, found->path, &found->status, dir, name);
    const uint64_t mark = text_hash(TEXT_HASH_START, found->path);
    AUTO_CLOSE int copy = layer_file_copy(found->dir, found->path, &found->status, dir, name);
    return copy < 0 ? -1 : fsetxattr(copy, IMPLIED, &mark, sizeof mark, 0);
}

int view_charge(struct view *view, int64_t bytes)
{
    view->room -= bytes > 0 ? bytes : 0;
    return view->room < 0 ? fail(EFBIG) : 0;
}

int view_copy_up(struct view *view, const char *name)
{
    struct found found;
    if (find(view, name, &found) < 0)
        return -1;
    const struct stat *status = &found.status;
    if (!status->st_mode || overlay_is_whiteout(status) || S_ISDIR(status->st_mode))
        return fail(S_ISDIR(status->st_mode) ? EISDIR : ENOENT);
    if (found.dir == current(view)->fd)
        return found.dir;
    view->has_copies = true;
    int dir = view_charge(view, status->st_size) < 0 ? -1 : view_directory(view);
    if (dir < 0 || copy_file(&found, dir, name) < 0 ||
        utimensat(dir, name, (struct timespec[]){status->st_mtim, status->st_mtim},
                  AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    return dir;
}

int view_adopt(struct view *view, const char *name)
{
    char path[PATH_MAX];
    uint64_t mark;
    if (!view->has_copies || child_path(view, name, path) < 0)
        return 0;
    AUTO_CLOSE int fd = fd_open_beneath(current(view)->fd, name, O_RDONLY | O_NONBLOCK, 0);
    ssize_t length = fd < 0 ? -1 : fgetxattr(fd, IMPLIED, &mark, sizeof mark);
    if (length != sizeof mark || mark != text_hash(TEXT_HASH_START, path))
        return length < 0 && err_is_host_failure(errno) ? -1 : 0;
    return fremovexattr(fd, IMPLIED) < 0 ? -1 : 1;
}

static int list(int dir, const char *path, struct strv *names)
{
    struct err err;
    return file_list(dir, path, names, &err) < 0 ? fail(err.number) : 0;
}

/* NOLINTBEGIN(misc-no-recursion): no deeper than VIEW_DEPTH_MAX. */

/* overlayfs lists a whiteout that has nothing to hide, so those that came earlier must go. Each
 * directory is marked on the way, and so is never swept twice. */
static int make_opaque(struct view *view)
{
    AUTO_STRV struct strv names = {0};
    int dir = view_directory(view);
    if (dir < 0 || list(dir, ".", &names) < 0)
        return -1;
    STRV_FOREACH (name, &names) {
        struct stat status;
        if (view_hide(view, name) < 0 || look(dir, name, &status) < 0 ||
            (overlay_is_whiteout(&status) && unlinkat(dir, name, 0) < 0))
            return -1;
    }
    current(view)->lower_count = 0;
    return fsetxattr(dir, OVERLAY_OPAQUE, "y", 1, 0);
}

int view_hide(struct view *view, const char *name)
{
    struct stat upper;
    if (look(current(view)->fd, name, &upper) < 0)
        return -1;
    if (S_ISDIR(upper.st_mode)) {
        if (descend(view, name, upper.st_mode) < 0 || view_hide_all(view) < 0)
            return -1;
        bool is_implied = fgetxattr(current(view)->fd, IMPLIED, NULL, 0) == 0;
        if (!is_implied && err_is_host_failure(errno))
            return -1;
        ascend_to(view, view->depth - 1);
        /* If it was there only to hold whiteouts, it goes with them. */
        if (!is_implied)
            return 0;
        if (unlinkat(current(view)->fd, name, AT_REMOVEDIR) < 0)
            return errno == ENOTEMPTY || errno == EEXIST ? 0 : -1;
        upper.st_mode = 0;
    }
    int copy = S_ISREG(upper.st_mode) ? view_adopt(view, name) : 0;
    if (copy < 0 || (copy && unlinkat(current(view)->fd, name, 0) < 0))
        return -1;
    if (copy)
        upper.st_mode = 0;
    AUTO_FREE struct found *below = memory_new(sizeof *below);
    if (!upper.st_mode && find_below(view, name, below) < 0)
        return -1;
    if (!below->status.st_mode)
        return 0;
    int dir = view_directory(view);
    return dir < 0 ? -1 : mknodat(dir, name, S_IFCHR, 0);
}

int view_hide_all(struct view *view)
{
    struct view_level *level = current(view);
    if (view->depth > 0)
        return level->lower_count ? make_opaque(view) : 0;
    /* overlayfs ignores the mark on a layer's root, so each name there needs its own. */
    for (size_t i = 0; i < level->lower_count && !view->root_hidden; i++) {
        AUTO_STRV struct strv names = {0};
        if (list(view->lowers[level->lowers[i]], ".", &names) < 0)
            return -1;
        STRV_FOREACH (name, &names)
            if (view_hide(view, name) < 0)
                return -1;
    }
    view->root_hidden = true;
    return 0;
}

/* NOLINTEND(misc-no-recursion) */
