#include "cowfold/layer/tree_diff.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cowfold/base/clock.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "cowfold/layer/overlay.h"

#define CHUNK ((size_t)1 << 16)
#define BATCH 4096 /* names that are examined at once: a status takes far more room than a name */

/* One name in one of the two trees. */
struct view {
    struct tree_node node;
    size_t *layers; /* for a directory, the layers merged in it, highest first */
    size_t count;
    bool decided; /* no lower layer can add to it */
};

struct walk {
    const struct tree_stack *stack;
    tree_visitor *visit;
    void *context;
    struct err *err;
};

struct listing {
    struct strv names; /* borrowed */
    struct view *before;
    struct view *after;
};

static void listing_done(struct listing *listing)
{
    for (size_t i = 0; listing->before && i < listing->names.count; i++) {
        free(listing->before[i].layers);
        free(listing->after[i].layers);
    }
    free(listing->before);
    free(listing->after);
}

static void view_add(struct view *view, size_t layer)
{
    view->layers = memory_resize(view->layers, view->count + 1, sizeof *view->layers);
    view->layers[view->count++] = layer;
}

static bool shows_lower(const struct walk *walk, const struct view *view)
{
    return view->count > 0 && view->layers[view->count - 1] < walk->stack->lower_count;
}

/* Leaves *dir at -1 for a directory that has gone, or become something else. */
static int open_dir(const struct walk *walk, size_t layer, const char *path, int *dir)
{
    *dir = fd_open_beneath(walk->stack->layers[layer], *path ? path : ".", O_PATH | O_DIRECTORY, 0);
    if (*dir >= 0 || errno == ENOENT || errno == ENOTDIR || errno == ELOOP)
        return 0;
    return err_errno(walk->err, NULL, "cannot open the directory '%s'", path);
}

static int add_names(const struct walk *walk, size_t layer, const char *path, struct strv *names)
{
    AUTO_CLOSE int dir = -1;
    if (open_dir(walk, layer, path, &dir) < 0)
        return -1;
    if (dir < 0 || file_list(dir, ".", names, walk->err) == 0 || walk->err->number == ENOENT)
        return 0;
    return err_prefix(walk->err, "in '%s'", path);
}

static bool is_wanted(const struct walk *walk, const char *directory, const char *name)
{
    AUTO_FREE char *path = walk->stack->only ? path_join(directory, name) : NULL;
    return !path || path_is_near(walk->stack->only, path);
}

static int list_names(const struct walk *walk, const char *path, const struct view *before,
                      const struct view *after, struct strv *names)
{
    AUTO_STRV struct strv all = {0};
    for (size_t i = 0; i < after->count && after->layers[i] >= walk->stack->lower_count; i++)
        if (add_names(walk, after->layers[i], path, &all) < 0)
            return -1;
    for (size_t i = 0; i < before->count && !shows_lower(walk, after); i++)
        if (add_names(walk, before->layers[i], path, &all) < 0)
            return -1;
    strv_sort(&all);
    for (size_t i = 0; i < all.count; i++)
        if ((i == 0 || !text_equal(all.items[i], all.items[i - 1])) &&
            is_wanted(walk, path, all.items[i]))
            strv_add(names, all.items[i]);
    return 0;
}

/* Returns 1 if it is, 0 if it is not or has gone, and -1 if that cannot be told. */
static int is_opaque(int dir, const char *name)
{
    AUTO_CLOSE int fd = fd_open_beneath(dir, name, O_RDONLY | O_DIRECTORY, 0);
    int opaque = fd < 0 ? -1 : overlay_is_opaque(fd);
    return opaque < 0 && path_is_absent(errno) ? 0 : opaque;
}

/* One step of overlayfs's lookup, which goes from the highest layer down. */
static int look_up(const struct walk *walk, size_t layer, int dir, const char *name,
                   struct view *view)
{
    struct stat status;
    if (fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT ? 0 : -1;
    bool whiteout = !walk->stack->plain && overlay_is_whiteout(&status);
    if (!view->node.status.st_mode && !whiteout)
        view->node = (struct tree_node){status, .layer = walk->stack->layers[layer]};
    if (S_ISDIR(status.st_mode))
        view_add(view, layer);
    int last = !S_ISDIR(status.st_mode) ? 1 : layer > 0 ? is_opaque(dir, name) : 0;
    view->decided = last > 0;
    return last < 0 ? -1 : 0;
}

static int look_up_all(const struct walk *walk, const char *path, const struct view *parent,
                       const struct strv *names, struct view *views)
{
    for (size_t i = 0; i < parent->count; i++) {
        AUTO_CLOSE int dir = -1;
        if (open_dir(walk, parent->layers[i], path, &dir) < 0)
            return -1;
        for (size_t n = 0; dir >= 0 && n < names->count; n++)
            if (!views[n].decided &&
                look_up(walk, parent->layers[i], dir, names->items[n], &views[n]) < 0)
                return err_errno(walk->err, NULL, "cannot examine '%s' in '%s'", names->items[n],
                                 path);
    }
    return 0;
}

static int walk_dir(const struct walk *walk, const char *path, const struct view *before,
                    const struct view *after);

static int walk_batch(const struct walk *walk, const char *path, const struct view *before,
                      const struct view *after, struct strv names)
{
    AUTO(listing_done) struct listing here = {.names = names};
    here.before = memory_new((here.names.count + 1) * sizeof *here.before);
    here.after = memory_new((here.names.count + 1) * sizeof *here.after);
    if (look_up_all(walk, path, before, &here.names, here.before) < 0 ||
        look_up_all(walk, path, after, &here.names, here.after) < 0)
        return -1;

    for (size_t i = 0; i < here.names.count; i++) {
        AUTO_FREE char *child = path_join(path, here.names.items[i]);
        bool is_dir = here.before[i].count > 0 || here.after[i].count > 0;
        AUTO_FREE struct tree_entry *entry = memory_new(sizeof *entry);
        entry->path = child;
        entry->before = here.before[i].node;
        entry->after = here.after[i].node;
        entry->merged = shows_lower(walk, &here.after[i]);
        entry->covered = !shows_lower(walk, after);
        entry->too_deep = is_dir && strlen(child) > TREE_PATH_MAX;
        int verdict = walk->visit(entry, walk->context, walk->err);
        if (verdict == 0 && is_dir && !entry->too_deep)
            verdict = walk_dir(walk, child, &here.before[i], &here.after[i]);
        if (verdict < 0)
            return -1;
    }
    return 0;
}

/* Holds no descriptor while it descends, and TREE_PATH_MAX bounds the depth. */
static int walk_dir(const struct walk *walk, const char *path, const struct view *before,
                    const struct view *after)
{
    AUTO_STRV struct strv names = {0};
    int result = list_names(walk, path, before, after, &names);
    for (size_t done = 0; result == 0 && done < names.count; done += BATCH) {
        size_t count = names.count - done < BATCH ? names.count - done : BATCH;
        result = walk_batch(walk, path, before, after,
                            (struct strv){.items = names.items + done, .count = count});
    }
    return result;
}

int tree_diff_walk(const struct tree_stack *stack, tree_visitor *visit, void *context,
                   struct err *err)
{
    AUTO_FREE size_t *layers = memory_resize(NULL, stack->count + 1, sizeof *layers);
    for (size_t i = 0; i < stack->count; i++)
        layers[i] = stack->count - 1 - i;
    struct view after = {.layers = layers, .count = stack->count};
    struct view before = {.layers = layers + stack->count - stack->lower_count,
                          .count = stack->lower_count};
    return walk_dir(&(struct walk){stack, visit, context, err}, "", &before, &after);
}

static const char *place_of(const struct tree_node *node, const char *path)
{
    return node->name ? node->name : path;
}

int tree_node_check(const struct tree_node *node, const char *path, struct err *err)
{
    struct stat now;
    if (path_status(node->layer, place_of(node, path), &now) == 0 &&
        now.st_ino == node->status.st_ino && now.st_size == node->status.st_size &&
        clock_file_changed(&now) == clock_file_changed(&node->status))
        return 0;
    errno = EAGAIN;
    return err_errno(err, "Try again.", "'%s' changed while it was read", path);
}

int tree_node_open(const struct tree_node *node, const char *path, struct err *err)
{
    /* It may have become a FIFO, whose opening would otherwise wait for a writer. */
    AUTO_CLOSE int fd =
        fd_open_beneath(node->layer, place_of(node, path), O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return err_errno(err, NULL, "cannot open '%s'", path);
    if (!S_ISREG(status.st_mode))
        return err_set(err, ERR_ARGUMENT, "Try again.", "'%s' is no longer a regular file", path);
    return fd_take(&fd);
}

char *tree_node_link(const struct tree_node *node, const char *path, struct err *err)
{
    char text[PATH_MAX];
    AUTO_CLOSE int fd = fd_open_beneath(node->layer, place_of(node, path), O_PATH | O_NOFOLLOW, 0);
    ssize_t length = fd < 0 ? -1 : readlinkat(fd, "", text, sizeof text);
    if (length >= 0)
        return string_copy_n(text, (size_t)length);
    err_errno(err, NULL, "cannot read the link '%s'", path);
    return NULL;
}

static bool same_bytes(const struct tree_node *left, const struct tree_node *right,
                       const char *path)
{
    struct err why;
    AUTO_CLOSE int one = tree_node_open(left, path, &why);
    AUTO_CLOSE int other = tree_node_open(right, path, &why);
    AUTO_FREE char *chunks = memory_resize(NULL, 2, CHUNK);
    for (;;) {
        ssize_t got = fd_read_full(one, chunks, CHUNK);
        if (got < 0 || fd_read_full(other, chunks + CHUNK, CHUNK) != got ||
            memcmp(chunks, chunks + CHUNK, (size_t)got) != 0)
            return false;
        if ((size_t)got < CHUNK)
            return true;
    }
}

bool tree_node_same(const struct tree_node *left, const struct tree_node *right, const char *path)
{
    mode_t mode = left->status.st_mode;
    /* A directory inherits its setgid bit from wherever it was made. */
    if ((mode ^ right->status.st_mode) & ~(mode_t)(S_ISDIR(mode) ? S_ISGID : 0))
        return false;
    if (S_ISREG(mode))
        return left->status.st_size == right->status.st_size && same_bytes(left, right, path);
    if (!S_ISLNK(mode))
        return true;
    struct err why;
    AUTO_FREE char *one = tree_node_link(left, path, &why);
    AUTO_FREE char *other = tree_node_link(right, path, &why);
    return one && text_equal(one, other);
}
