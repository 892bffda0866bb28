/* Walking the steps, in the cloned child. Nothing here allocates or logs. */
#include "cowfold/linux/mounts.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cowfold/base/fd.h"
#include "cowfold/linux/idmap.h"

int mounts_clone_tree(int dir, const char *path, unsigned attributes)
{
    struct mount_attr change = {.attr_set = attributes};
    AUTO_CLOSE int tree =
        open_tree(dir, path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE | AT_EMPTY_PATH);
    if (tree < 0 || (attributes && mount_setattr(tree, "", AT_EMPTY_PATH | AT_RECURSIVE, &change,
                                                 sizeof change) < 0))
        return -1;
    return fd_take(&tree);
}

int mounts_attach(int tree, int target)
{
    return move_mount(tree, "", target, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH);
}

int mounts_new_filesystem(const char *type, const char *const *options, unsigned attributes)
{
    AUTO_CLOSE int context = fsopen(type, FSOPEN_CLOEXEC);
    if (context < 0 || fsconfig(context, FSCONFIG_SET_STRING, "source", type, 0) < 0)
        return -1;
    for (; options && *options; options += 2)
        if (fsconfig(context, FSCONFIG_SET_STRING, options[0], options[1], 0) < 0)
            return -1;
    if (fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
        return -1;
    return fsmount(context, FSMOUNT_CLOEXEC, attributes);
}

static int fail(struct mount_failure *failure, const char *action, const char *object)
{
    *failure = (struct mount_failure){action, object};
    return -1;
}

static int open_target(int root, const struct mount_step *step, int flags)
{
    if (!step->follows)
        return fd_open_beneath(root, step->target, flags, 0);
    return fd_open_resolved(root, step->target, flags, 0, RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS);
}

static bool is_root(int root, int target)
{
    struct stat top, status;
    return fstat(root, &top) < 0 || fstat(target, &status) < 0 ||
           (status.st_dev == top.st_dev && status.st_ino == top.st_ino);
}

static int create(int root, const struct mount_step *step)
{
    if (step->kind == MOUNT_FILE) {
        AUTO_CLOSE int file =
            fd_open_beneath(root, step->target, O_WRONLY | O_CREAT | O_EXCL, step->mode);
        return file < 0 ? -1 : fd_write_all(file, step->source, strlen(step->source));
    }
    char *slash = strrchr(step->target, '/');
    AUTO_CLOSE int parent = -1;
    if (slash) {
        *slash = '\0';
        parent = open_target(root, step, O_PATH | O_DIRECTORY);
        *slash = '/';
        if (parent < 0)
            return -1;
    }
    int dir = slash ? parent : root;
    const char *name = slash ? slash + 1 : step->target;
    if (step->kind == MOUNT_LINK)
        return symlinkat(step->source, dir, name);
    if (mkdirat(dir, name, step->mode) < 0)
        return errno == EEXIST ? 0 : -1;
    if ((step->uid || step->gid) &&
        fchownat(dir, name, step->uid, step->gid, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    return step->mode & S_ISGID ? fchmodat(dir, name, step->mode, 0) : 0;
}

/* One empty filesystem covers every directory, since a copy of a mount costs much less. */
static int cover_directory(int *lid)
{
    if (*lid >= 0)
        return mounts_clone_tree(*lid, "", 0);
    *lid = mounts_new_filesystem("tmpfs", NULL, MOUNT_ATTR_RDONLY);
    return *lid < 0 ? -1 : fcntl(*lid, F_DUPFD_CLOEXEC, 0);
}

static int make_filesystem(const struct mount_step *step)
{
    return mounts_new_filesystem(step->source, (const char *const *)step->options.items,
                                 step->attributes);
}

int mounts_make_early(struct mount_list *list, const char *type)
{
    for (struct mount_step *step = list->steps; step < list->steps + list->count; step++)
        if (step->kind == MOUNT_FILESYSTEM && strcmp(step->source, type) == 0)
            return step->tree = make_filesystem(step);
    return -1;
}

static int tree_for(int root, int target, struct mount_step *step, int *lid)
{
    struct stat status;
    switch (step->kind) {
    case MOUNT_FILESYSTEM:
        return step->tree >= 0 ? fd_take(&step->tree) : make_filesystem(step);
    case MOUNT_HOST:
        return fd_take(&step->tree);
    case MOUNT_REBIND:
        return mounts_clone_tree(target, "", step->attributes);
    default:
        if (fstat(target, &status) < 0)
            return -1;
        return S_ISDIR(status.st_mode) ? cover_directory(lid)
                                       : mounts_clone_tree(root, step->source, 0);
    }
}

/* By descriptor: a name that was checked and then used could have come to mean something else. */
static int mount_one(int root, struct mount_step *step, int *lid)
{
    AUTO_CLOSE int target = open_target(root, step, O_PATH);
    if (target < 0)
        return errno == ENOENT && step->kind >= MOUNT_REBIND ? 0 : -1;
    /* The pivot counts on there being nothing on top of the root. */
    if (step->follows && is_root(root, target)) {
        errno = ELOOP;
        return -1;
    }
    AUTO_CLOSE int tree = tree_for(root, target, step, lid);
    return tree < 0 ? -1 : mounts_attach(tree, target);
}

static int walk(int root, struct mount_list *list, struct mount_failure *failure)
{
    AUTO_CLOSE int lid = -1;
    for (struct mount_step *step = list->steps; step < list->steps + list->count; step++) {
        bool creates = step->kind < MOUNT_FILESYSTEM;
        if ((creates ? create(root, step) : mount_one(root, step, &lid)) < 0 && !step->optional)
            return fail(failure, creates ? "create" : "mount", step->target);
    }
    return 0;
}

struct overlay_options {
    char text[4096];
    size_t length;
};

static bool add_option(struct overlay_options *options, const char *prefix, int fd)
{
    size_t room = sizeof options->text - options->length;
    size_t length = (size_t)snprintf(options->text + options->length, room, "%s%d", prefix, fd);
    options->length += length < room ? length : 0;
    return length < room;
}

/* overlayfs is given descriptor numbers, relative to /proc/self/fd. So no host path shows in the
 * sandbox's mountinfo, none needs escaping, and 500 layers fit the page that options must.
 *
 * Without xino, layers on several filesystems give files another device than their directories,
 * and directories a new inode number whenever the kernel has forgotten them. It is safe over a live
 * directory too: in a user namespace overlayfs follows no stored handle to a lower file. */
int mounts_overlay(const struct overlay *overlay, int target)
{
    struct overlay_options options = {.length = 0};
    struct overlay_options where = {.length = 0};
    options.length =
        (size_t)snprintf(options.text, sizeof options.text, "userxattr,xino=on%s%s",
                         overlay->live ? ",index=off" : "", overlay->durable ? "" : ",volatile");
    bool fits = add_option(&options, ",upperdir=", overlay->upper) &&
                add_option(&options, ",workdir=", overlay->work) && add_option(&where, "", target);
    for (size_t i = overlay->count; fits && i-- > 0;)
        fits =
            add_option(&options, i + 1 == overlay->count ? ",lowerdir=" : ":", overlay->lowers[i]);
    if (!fits) {
        errno = E2BIG;
        return -1;
    }
    if (chdir("/proc/self/fd") < 0)
        return -1;
    return mount("overlay", where.text, "overlay", MS_NODEV | (overlay->live ? MS_NOSUID : 0),
                 options.text);
}

/* These stay open until the exec. */
static int open_layer(int dir, const char *path)
{
    return openat(dir, path, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

struct sources {
    struct overlay overlay;
    size_t scaffold_index;
    int stage;
};

static int open_layers(const struct strv *paths, struct overlay *overlay,
                       struct mount_failure *failure)
{
    STRV_FOREACH (path, paths)
        if ((overlay->lowers[overlay->count++] = open_layer(AT_FDCWD, path)) < 0)
            return fail(failure, "open the layer", path);
    return 0;
}

static int open_host_trees(struct mount_list *list, struct mount_failure *failure)
{
    for (struct mount_step *step = list->steps; step < list->steps + list->count; step++)
        if (step->kind == MOUNT_HOST && step->tree < 0 &&
            (step->tree = mounts_clone_tree(AT_FDCWD, step->source, step->attributes)) < 0)
            return fail(failure, "bind the host's", step->source);
    return 0;
}

static int open_sources(struct root_plan *plan, struct sources *sources,
                        struct mount_failure *failure)
{
    if (plan->sealed.count + 1 + plan->layers.count > MOUNTS_LAYERS_MAX) {
        errno = E2BIG;
        return fail(failure, "stack more than 500", "layers");
    }
    struct overlay *overlay = &sources->overlay;
    if (open_layers(&plan->layers, overlay, failure) < 0)
        return -1;
    sources->scaffold_index = overlay->count++;
    if (open_layers(&plan->sealed, overlay, failure) < 0)
        return -1;
    overlay->upper = open_layer(AT_FDCWD, plan->upper);
    overlay->work = open_layer(AT_FDCWD, plan->work);
    sources->stage = open_layer(AT_FDCWD, plan->stage);
    if (overlay->upper < 0 || overlay->work < 0 || sources->stage < 0)
        return fail(failure, "open", plan->stage);
    return open_host_trees(&plan->root, failure) < 0 ? -1 : open_host_trees(&plan->sys, failure);
}

/* Returns the merged root. It and the generated layer live on one private tmpfs. */
static int merge_layers(struct root_plan *plan, struct sources *sources,
                        struct mount_failure *failure)
{
    AUTO_CLOSE int stage = mounts_new_filesystem("tmpfs", NULL, MOUNT_ATTR_NODEV);
    if (stage < 0 || mounts_attach(stage, sources->stage) < 0 || mkdirat(stage, "root", 0755) < 0 ||
        mkdirat(stage, "scaffold", 0755) < 0)
        return fail(failure, "mount", "a tmpfs");
    AUTO_CLOSE int scaffold = open_layer(stage, "scaffold");
    if (walk(scaffold, &plan->scaffold, failure) < 0)
        return -1;
    sources->overlay.lowers[sources->scaffold_index] = scaffold;
    AUTO_CLOSE int target = open_layer(stage, "root");
    int root = target < 0 || mounts_overlay(&sources->overlay, target) < 0
                   ? -1
                   : open_layer(stage, "root");
    return root < 0 ? fail(failure, "mount", "the overlay") : root;
}

int mounts_build_root(struct root_plan *plan, struct mount_failure *failure)
{
    struct sources sources = {.overlay.durable = plan->durable};
    /* First with the ids of the store's owner, which only they can open. Then with the map's,
     * because overlayfs works with the credentials of whoever mounted it. */
    if (open_sources(plan, &sources, failure) < 0)
        return -1;
    if (idmap_become_root() < 0)
        return fail(failure, "become root of", "the user namespace");
    umask(0);
    AUTO_CLOSE int root = merge_layers(plan, &sources, failure);
    return root < 0 || walk(root, &plan->root, failure) < 0 ? -1 : fd_take(&root);
}

int mounts_build_bare_root(struct root_plan *plan, struct mount_failure *failure)
{
    static const char *const small[] = {"mode", "755", "size", "1m", "nr_inodes", "1k", NULL};
    AUTO_CLOSE int stage = open_layer(AT_FDCWD, plan->stage);
    if (stage < 0)
        return fail(failure, "open", plan->stage);
    if (open_host_trees(&plan->root, failure) < 0)
        return -1;
    if (idmap_become_root() < 0)
        return fail(failure, "become root of", "the user namespace");
    AUTO_CLOSE int root = mounts_new_filesystem("tmpfs", small, MOUNT_ATTR_NODEV);
    if (root < 0 || mounts_attach(root, stage) < 0)
        return fail(failure, "mount", "a tmpfs");
    return walk(root, &plan->root, failure) < 0 ? -1 : fd_take(&root);
}

int mounts_enter_root(int root, struct root_plan *plan, struct mount_failure *failure)
{
    if (walk(root, &plan->sys, failure) < 0)
        return -1;
    umask(022);
    /* The old root lands on top of the new one, and is detached from there. */
    if (fchdir(root) < 0 || syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0 ||
        chdir("/") < 0)
        return fail(failure, "pivot into", "the root");
    return 0;
}
