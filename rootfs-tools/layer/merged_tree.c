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

static struct merged_tree_level *current(struct merged_tree *tree)
{
    return &tree->levels[tree->depth];
}

static int look(int dir, const char *path, struct stat *status)
{
    status->st_mode = 0;
    return dir < 0 || fstatat(dir, path, status, AT_SYMLINK_NOFOLLOW) == 0 || errno == ENOENT ? 0
                                                                                              : -1;
}

static int child_path(const struct merged_tree *tree, const char *name, char path[PATH_MAX])
{
    int length = snprintf(path, PATH_MAX, "%s%s%s", tree->path, tree->depth ? "/" : "", name);
    return length < PATH_MAX && strlen(name) <= NAME_MAX ? length : fail(ENAMETOOLONG);
}

static int find_below(struct merged_tree *tree, const char *name, struct found *found)
{
    const struct merged_tree_level *level = current(tree);
    found->status.st_mode = 0;
    if (child_path(tree, name, found->path) < 0)
        return -1;
    for (size_t i = 0; i < level->lower_count && !found->status.st_mode; i++) {
        found->dir = tree->lowers[level->lowers[i]];
        if (lower_index_may_have(tree->index, level->lowers[i], found->path) &&
            look(found->dir, found->path, &found->status) < 0)
            return -1;
    }
    if (overlay_is_whiteout(&found->status))
        found->status.st_mode = 0;
    return 0;
}

/* A whiteout in the new layer is found as itself. */
static int find(struct merged_tree *tree, const char *name, struct found *found)
{
    found->dir = current(tree)->fd;
    snprintf(found->path, sizeof found->path, "%s", name);
    if (look(found->dir, name, &found->status) < 0)
        return -1;
    return found->status.st_mode ? 0 : find_below(tree, name, found);
}

static int open_level(struct merged_tree_level *level, int parent, const char *name)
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
static int merge_lowers(struct merged_tree *tree)
{
    struct merged_tree_level *level = current(tree);
    const struct merged_tree_level *parent = level - 1;
    struct lower_directory *directory = NULL;
    for (size_t i = 0; i < parent->lower_count; i++) {
        uint16_t layer = parent->lowers[i];
        int kind =
            lower_index_enter(tree->index, layer, tree->lowers[layer], tree->path, &directory);
        if (kind == LOWER_MERGES || kind == LOWER_OPAQUE)
            level->lowers[level->lower_count++] = layer;
        if (kind != LOWER_MERGES && kind != LOWER_ABSENT)
            return kind < 0 ? -1 : 0;
    }
    return 0;
}

/* `upper` is the mode of what the new layer has under that name. */
static int descend(struct merged_tree *tree, const char *name, mode_t upper)
{
    char path[PATH_MAX];
    int length = child_path(tree, name, path);
    if (length < 0 || tree->depth == MERGED_TREE_DEPTH_MAX)
        return fail(ENAMETOOLONG);
    memcpy(tree->path, path, (size_t)length + 1);
    struct merged_tree_level *level = &tree->levels[++tree->depth];
    level->fd = -1;
    level->length = (size_t)length;
    level->lower_count = 0;
    if (S_ISDIR(upper) && open_level(level, level[-1].fd, name) < 0)
        return -1;
    if (level[-1].lower_count == 0)
        return 0;
    int covers = S_ISDIR(upper) ? overlay_is_opaque(level->fd) : upper != 0;
    return covers < 0 ? -1 : covers ? 0 : merge_lowers(tree);
}

static void ascend_to(struct merged_tree *tree, size_t depth)
{
    for (; tree->depth > depth; tree->depth--) {
        struct merged_tree_level *level = current(tree);
        if (level->fd >= 0)
            futimens(level->fd, (struct timespec[]){level->modified, level->modified});
        fd_close(&level->fd);
    }
    tree->path[current(tree)->length] = '\0';
}

struct merged_tree *merged_tree_new(int root, const int *lowers, size_t count,
                                    struct lower_index *index, int64_t room)
{
    struct merged_tree *tree = memory_new(sizeof *tree);
    tree->lowers = lowers;
    tree->index = index;
    lower_index_enter_roots(index, lowers, count);
    tree->room = room;
    tree->levels[0].fd = root;
    while (count > 0)
        tree->levels[0].lowers[tree->levels[0].lower_count++] = (uint16_t)--count;
    return tree;
}

void merged_tree_release(struct merged_tree **tree)
{
    ascend_to(*tree, 0);
    free(TAKE(*tree));
}

static char *level_name(const struct merged_tree *tree, size_t depth)
{
    size_t start = tree->levels[depth - 1].length + (depth > 1);
    return string_copy_n(tree->path + start, tree->levels[depth].length - start);
}

/* Takes one step from level *depth. For a link, it stays and returns 1 with the link's text. */
static int step(struct merged_tree *tree, size_t *depth, const char *name, char link[PATH_MAX])
{
    if (!*name || text_equal(name, ".") || text_equal(name, "..")) {
        *depth -= *depth > 0 && text_equal(name, "..");
        return 0;
    }
    AUTO_FREE char *open_name = *depth < tree->depth ? level_name(tree, *depth + 1) : NULL;
    if (!text_equal(open_name, name)) {
        struct found found;
        ascend_to(tree, *depth);
        if (find(tree, name, &found) < 0)
            return -1;
        mode_t upper = found.dir == current(tree)->fd ? found.status.st_mode : 0;
        if (S_ISLNK(found.status.st_mode)) {
            ssize_t length = readlinkat(found.dir, found.path, link, PATH_MAX - 1);
            link[length < 0 ? 0 : length] = '\0';
            return length < 0 ? -1 : 1;
        }
        if (upper && !S_ISDIR(upper) && !overlay_is_whiteout(&found.status))
            return fail(ENOTDIR);
        if (descend(tree, name, upper) < 0)
            return -1;
    }
    ++*depth;
    return 0;
}

int merged_tree_enter(struct merged_tree *tree, const char *path)
{
    if (strcmp(tree->path, path) == 0)
        return 0;
    AUTO_FREE char *pending = string_copy(path);
    size_t depth = 0;
    int links = 0;
    for (char *rest = pending; rest;) {
        char link[PATH_MAX];
        int outcome = step(tree, &depth, strsep(&rest, "/"), link);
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
    ascend_to(tree, depth);
    return 0;
}

static int make_level(struct merged_tree *tree, size_t depth)
{
    struct merged_tree_level *level = &tree->levels[depth];
    int parent = level[-1].fd;
    AUTO_FREE char *name = level_name(tree, depth);
    bool was_hidden = level[-1].lower_count > 0 && unlinkat(parent, name, 0) == 0;
    if (mkdirat(parent, name, 0755) < 0 || open_level(level, parent, name) < 0 ||
        (was_hidden && fsetxattr(level->fd, OVERLAY_OPAQUE, "y", 1, 0) < 0))
        return -1;
    tree->made++;
    if (level->lower_count == 0)
        return 0;
    struct stat status;
    AUTO_FREE char *path = string_copy_n(tree->path, level->length);
    AUTO_CLOSE int below = openat(tree->lowers[level->lowers[0]], path, DIRECTORY_FLAGS);
    if (below < 0 || fstat(below, &status) < 0)
        return -1;
    level->modified = status.st_mtim;
    level->setgid = status.st_mode & S_ISGID;
    if (fsetxattr(level->fd, IMPLIED, "", 0, 0) < 0)
        return -1;
    return layer_file_copy_attributes(below, level->fd, &status);
}

int merged_tree_directory(struct merged_tree *tree)
{
    for (size_t depth = 1; current(tree)->fd < 0; depth++)
        if (tree->levels[depth].fd < 0 && make_level(tree, depth) < 0)
            return -1;
    return current(tree)->fd;
}

int merged_tree_clear(struct merged_tree *tree, const char *name)
{
    struct err err;
    int dir = current(tree)->fd;
    return dir >= 0 && file_remove_tree(dir, name, &err) < 0 ? fail(err.number) : 0;
}

int merged_tree_make_directory(struct merged_tree *tree, const char *name)
{
    struct stat upper;
    if (merged_tree_directory(tree) < 0 || look(current(tree)->fd, name, &upper) < 0)
        return -1;
    /* A file of this layer has done away with what was below, and that must stay hidden. */
    if (upper.st_mode && !S_ISDIR(upper.st_mode) &&
        (merged_tree_clear(tree, name) < 0 || merged_tree_hide(tree, name) < 0))
        return -1;
    if (descend(tree, name, upper.st_mode) < 0)
        return -1;
    tree->made -= current(tree)->fd < 0;
    int fd = merged_tree_directory(tree);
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

int merged_tree_charge(struct merged_tree *tree, int64_t bytes)
{
    tree->room -= bytes > 0 ? bytes : 0;
    return tree->room < 0 ? fail(EFBIG) : 0;
}

int merged_tree_copy_up(struct merged_tree *tree, const char *name)
{
    struct found found;
    if (find(tree, name, &found) < 0)
        return -1;
    const struct stat *status = &found.status;
    if (!status->st_mode || overlay_is_whiteout(status) || S_ISDIR(status->st_mode))
        return fail(S_ISDIR(status->st_mode) ? EISDIR : ENOENT);
    if (found.dir == current(tree)->fd)
        return found.dir;
    tree->has_copies = true;
    int dir = merged_tree_charge(tree, status->st_size) < 0 ? -1 : merged_tree_directory(tree);
    if (dir < 0 || copy_file(&found, dir, name) < 0 ||
        utimensat(dir, name, (struct timespec[]){status->st_mtim, status->st_mtim},
                  AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    return dir;
}

int merged_tree_adopt(struct merged_tree *tree, const char *name)
{
    char path[PATH_MAX];
    uint64_t mark;
    if (!tree->has_copies || child_path(tree, name, path) < 0)
        return 0;
    AUTO_CLOSE int fd = fd_open_beneath(current(tree)->fd, name, O_RDONLY | O_NONBLOCK, 0);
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

/* NOLINTBEGIN(misc-no-recursion): no deeper than MERGED_TREE_DEPTH_MAX. */

/* overlayfs lists a whiteout that has nothing to hide, so those that came earlier must go. Each
 * directory is marked on the way, and so is never swept twice. */
static int make_opaque(struct merged_tree *tree)
{
    AUTO_STRV struct strv names = {0};
    int dir = merged_tree_directory(tree);
    if (dir < 0 || list(dir, ".", &names) < 0)
        return -1;
    STRV_FOREACH (name, &names) {
        struct stat status;
        if (merged_tree_hide(tree, name) < 0 || look(dir, name, &status) < 0 ||
            (overlay_is_whiteout(&status) && unlinkat(dir, name, 0) < 0))
            return -1;
    }
    current(tree)->lower_count = 0;
    return fsetxattr(dir, OVERLAY_OPAQUE, "y", 1, 0);
}

int merged_tree_hide(struct merged_tree *tree, const char *name)
{
    struct stat upper;
    if (look(current(tree)->fd, name, &upper) < 0)
        return -1;
    if (S_ISDIR(upper.st_mode)) {
        if (descend(tree, name, upper.st_mode) < 0 || merged_tree_hide_all(tree) < 0)
            return -1;
        bool is_implied = fgetxattr(current(tree)->fd, IMPLIED, NULL, 0) == 0;
        if (!is_implied && err_is_host_failure(errno))
            return -1;
        ascend_to(tree, tree->depth - 1);
        /* If it was there only to hold whiteouts, it goes with them. */
        if (!is_implied)
            return 0;
        if (unlinkat(current(tree)->fd, name, AT_REMOVEDIR) < 0)
            return errno == ENOTEMPTY || errno == EEXIST ? 0 : -1;
        upper.st_mode = 0;
    }
    int copy = S_ISREG(upper.st_mode) ? merged_tree_adopt(tree, name) : 0;
    if (copy < 0 || (copy && unlinkat(current(tree)->fd, name, 0) < 0))
        return -1;
    if (copy)
        upper.st_mode = 0;
    AUTO_FREE struct found *below = memory_new(sizeof *below);
    if (!upper.st_mode && find_below(tree, name, below) < 0)
        return -1;
    if (!below->status.st_mode)
        return 0;
    int dir = merged_tree_directory(tree);
    return dir < 0 ? -1 : mknodat(dir, name, S_IFCHR, 0);
}

int merged_tree_hide_all(struct merged_tree *tree)
{
    struct merged_tree_level *level = current(tree);
    if (tree->depth > 0)
        return level->lower_count ? make_opaque(tree) : 0;
    /* overlayfs ignores the mark on a layer's root, so each name there needs its own. */
    for (size_t i = 0; i < level->lower_count && !tree->root_hidden; i++) {
        AUTO_STRV struct strv names = {0};
        if (list(tree->lowers[level->lowers[i]], ".", &names) < 0)
            return -1;
        STRV_FOREACH (name, &names)
            if (merged_tree_hide(tree, name) < 0)
                return -1;
    }
    tree->root_hidden = true;
    return 0;
}

/* NOLINTEND(misc-no-recursion) */
