/* Mounting shares. Each is assembled, with its covers, in a private copy of the host's mount
 * namespace, and only then attached in the sandbox, so nothing hidden is ever within reach. */
#include "cowfold/project/share.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <sched.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/path.h"
#include "cowfold/layer/tree_copy.h"
#include "cowfold/linux/kernel.h"
#include "cowfold/linux/mounts.h"
#include "cowfold/linux/namespace.h"
#include "cowfold/linux/owner_map.h"
#include "native.h"

#define HARMLESS (MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV)

/* The descriptors of one share's parts, or -1. */
struct assembly {
    const struct shares *shares;
    struct share *share;
    int init;
    int tree; /* the source, detached; for a pinned tree, unused */
    int mask;
    int work;
    int stage;
    int layers[MOUNTS_LAYERS_MAX]; /* lowest first; the last is the upper */
    size_t count;
    int pinned;
};

static void assembly_done(struct assembly *parts)
{
    fd_close(&parts->tree);
    fd_close(&parts->mask);
    fd_close(&parts->work);
    fd_close(&parts->stage);
    fd_close(&parts->pinned);
    while (parts->count > 0)
        fd_close(&parts->layers[--parts->count]);
}

/* Private, or a cover that we mount on a copy of a shared mount would appear on the host too. */
static int clone_source(const struct share *share, struct err *err)
{
    bool is_host = share_is_host(share);
    AUTO_CLOSE int source = is_host ? share_open_source(share, err)
                                    : fd_open_beneath(AT_FDCWD, share->spec.source, O_PATH, 0);
    if (source < 0)
        return is_host ? -1
                       : err_errno(err, NULL, "cannot open '%s' in the store", share->spec.source);
    struct mount_attr private = {.propagation = MS_PRIVATE};
    AUTO_CLOSE int tree = mounts_clone_tree(
        source, "", HARMLESS | (share->spec.mode == MODE_RW ? 0 : MOUNT_ATTR_RDONLY));
    if (tree < 0 ||
        mount_setattr(tree, "", AT_EMPTY_PATH | AT_RECURSIVE, &private, sizeof private) < 0)
        return err_errno(err, NULL, "cannot bind '%s'", share->spec.source);
    return fd_take(&tree);
}

/* Only the real root can do this, so it happens outside the sandbox's user namespace. */
static int map_source(struct assembly *parts, struct err *err)
{
    const struct share *share = parts->share;
    parts->tree = clone_source(share, err);
    if (parts->tree < 0)
        return -1;
    if (owner_map_mount(parts->tree, &parts->shares->store->map, share->spec.mode == MODE_RW,
                        err) == 0)
        return 0;
    /* Unmapped, a read-only bind still shows what anyone on the host may read. */
    if (share->spec.mode == MODE_RO && err->number == EINVAL)
        return 0;
    err_prefix(err, "cannot mount '%s' as root", share->spec.source);
    return err_hint(err, "Its filesystem must support id-mapped mounts: see HOSTS in cowfold(1). "
                         "Use --project-mode copy, or run cowfold as the directory's owner.");
}

static int open_scratch(const struct assembly *parts, const char *leaf, struct err *err)
{
    AUTO_FREE char *path = share_scratch_path(parts->shares, parts->share, leaf);
    return share_open_stored(AT_FDCWD, path, err);
}

static int open_layers(struct assembly *parts, struct err *err)
{
    AUTO_STRV struct strv uppers = {0};
    AUTO_STRV struct strv pinned = {0};
    share_state_paths(parts->shares, parts->share, "upper", &uppers);
    share_state_paths(parts->shares, parts->share, "pinned", &pinned);
    if (uppers.count >= MOUNTS_LAYERS_MAX)
        return err_set(err, ERR_SYSTEM, "Apply the changes and make a new sandbox.",
                       "'%s' has more layers than overlayfs can stack", parts->share->spec.target);
    STRV_FOREACH (path, &uppers)
        if ((parts->layers[parts->count++] = share_open_stored(AT_FDCWD, path, err)) < 0)
            return -1;
    if (parts->share->spec.mode == MODE_COPY && pinned.count > 0 &&
        (parts->pinned = share_open_stored(AT_FDCWD, pinned.items[0], err)) < 0)
        return -1;
    parts->work = open_scratch(parts, "work", err);
    return parts->work < 0 ? -1 : 0;
}

/* The store is closed to the map's root, so this comes before we take that id. */
static int open_parts(struct assembly *parts, struct err *err)
{
    const struct share *share = parts->share;
    if (parts->tree < 0 && share->spec.mode != MODE_COPY &&
        (parts->tree = clone_source(share, err)) < 0)
        return -1;
    if (share_is_host(share) && (parts->mask = open_scratch(parts, "mask", err)) < 0)
        return -1;
    if (share_is_layered(share) && open_layers(parts, err) < 0)
        return -1;
    parts->stage = share_open_stored(AT_FDCWD, "tmp", err);
    return parts->stage < 0 ? -1 : 0;
}

static int make_point(int dir, const char *name, bool is_file)
{
    if ((is_file ? mknodat(dir, name, S_IFREG | 0644, 0) : mkdirat(dir, name, 0755)) < 0)
        return -1;
    return fd_open_beneath(dir, name, O_PATH, 0);
}

/* Older kernels use or copy only such mounts as are attached in the caller's namespace. */
static int set_stage(struct assembly *parts)
{
    AUTO_CLOSE int stage = mounts_new_filesystem("tmpfs", NULL, HARMLESS);
    if (stage < 0 || mounts_attach(stage, parts->stage) < 0)
        return -1;
    fd_close(&parts->stage);
    parts->stage = fd_take(&stage);
    if (parts->tree < 0)
        return 0;
    AUTO_CLOSE int point = make_point(parts->stage, "source", fd_is_regular(parts->tree));
    return point < 0 ? -1 : mounts_attach(parts->tree, point);
}

/* overlayfs refuses a lower layer that lies within another. */
static int move_mask_aside(struct assembly *parts, struct err *err)
{
    if (tree_copy(parts->mask, parts->stage, "mask", NULL, err) < 0)
        return -1;
    fd_close(&parts->mask);
    parts->mask = share_open_stored(parts->stage, "mask", err);
    return parts->mask < 0 ? -1 : 0;
}

static int mount_overlay(struct assembly *parts, struct err *err)
{
    const struct share *share = parts->share;
    bool holds_store =
        parts->tree >= 0 && path_within(parts->shares->store->path, share->spec.source);
    if (holds_store && move_mask_aside(parts, err) < 0)
        return -1;
    struct overlay overlay = {.lowers = {parts->tree >= 0 ? parts->tree : parts->pinned},
                              .count = 1,
                              .upper = parts->layers[parts->count - 1],
                              .work = parts->work,
                              .durable = parts->shares->record->persistent,
                              .live = true};
    if (share->found.hidden.count + share->found.replaced.count > 0)
        overlay.lowers[overlay.count++] = parts->mask;
    for (size_t i = 0; i + 1 < parts->count; i++)
        overlay.lowers[overlay.count++] = parts->layers[i];
    AUTO_CLOSE int point = make_point(parts->stage, "merged", false);
    if (point < 0 || mounts_overlay(&overlay, point) < 0) {
        err_errno(err,
                  holds_store ? "Keep the store outside this directory: see --store."
                              : "Use --project-mode copy, or a mode that binds.",
                  "cannot mount an overlay on '%s'", share->spec.source);
        return kernel_explain(KERNEL_MAPPED_OVERLAY, err);
    }
    int merged = mounts_clone_tree(parts->stage, "merged", 0);
    return merged < 0 ? err_errno(err, NULL, "cannot move the overlay") : merged;
}

/* Mounts on each path either its twin in `from` or, with no `from`, the path itself. */
static int cover(const struct assembly *parts, const struct strv *paths, int from,
                 unsigned attributes, struct err *err)
{
    STRV_FOREACH (path, paths) {
        AUTO_CLOSE int point = fd_open_beneath(parts->tree, path, O_PATH | O_NOFOLLOW, 0);
        /* What we cannot reach, the sandbox cannot either. */
        if (point < 0 && (errno == ENOENT || errno == ENOTDIR || errno == EACCES))
            continue;
        AUTO_CLOSE int lid = point < 0 ? -1
                                       : mounts_clone_tree(from < 0 ? point : from,
                                                           from < 0 ? "" : path, attributes);
        if (lid < 0 || mounts_attach(lid, point) < 0)
            return err_errno(err, NULL, "cannot protect '%s' in '%s'", path,
                             parts->share->spec.source);
    }
    return 0;
}

static int bind_tree(const struct assembly *parts, struct err *err)
{
    const struct share_findings *found = &parts->share->found;
    if (share_is_host(parts->share) &&
        (cover(parts, &found->fixed, -1, 0, err) < 0 ||
         cover(parts, &found->guarded, -1, MOUNT_ATTR_RDONLY, err) < 0 ||
         cover(parts, &found->replaced, parts->mask, HARMLESS | MOUNT_ATTR_RDONLY, err) < 0 ||
         cover(parts, &found->hidden, parts->mask, HARMLESS | MOUNT_ATTR_RDONLY, err) < 0))
        return -1;
    int bound = mounts_clone_tree(parts->tree, "", 0);
    return bound < 0 ? err_errno(err, NULL, "cannot bind '%s'", parts->share->spec.source) : bound;
}

static int open_or_make(int top, const char *path, uint64_t resolve, bool is_file, bool may_make)
{
    int found = fd_open_resolved(top, *path ? path : ".", O_PATH, 0, resolve);
    if (found >= 0 || errno != ENOENT || !may_make || !*path)
        return found;
    AUTO_FREE char *above = path_parent(path);
    AUTO_CLOSE int parent = open_or_make(top, above, resolve, false, true);
    return parent < 0 ? -1 : make_point(parent, path_name(path), is_file);
}

/* The image or the sandbox may have put links on the way. */
static bool is_fit_point(int root, int point)
{
    /* The last two are plain directories where another kernel mounts its own on them. */
    static const char *const reserved[] = {".", "proc", "sys"};
    struct stat other, status;
    struct statfs filesystem;
    if (fstat(point, &status) < 0 || fstatfs(point, &filesystem) < 0 ||
        filesystem.f_type == PROC_SUPER_MAGIC || filesystem.f_type == SYSFS_MAGIC)
        return false;
    for (size_t i = 0; i < COUNT(reserved); i++)
        if (fstatat(root, reserved[i], &other, AT_SYMLINK_NOFOLLOW) < 0
                ? errno != ENOENT
                : status.st_dev == other.st_dev && status.st_ino == other.st_ino)
            return false;
    return true;
}

static int attach(const struct assembly *parts, int tree, struct err *err)
{
    const char *target = parts->share->spec.target;
    const struct share *outer = NULL;
    for (const struct share *each = parts->shares->items; each < parts->share; each++)
        if (path_within(target, each->spec.target))
            outer = each;
    if (setns(parts->init, CLONE_NEWNS) < 0)
        return err_errno(err, NULL, "cannot join the sandbox's mount namespace");
    AUTO_CLOSE int root = open("/", O_PATH | O_CLOEXEC);
    /* As in Docker, a writable volume gets the mount point that it lacks. */
    bool on_host = outer && share_is_host(outer) && !share_is_layered(outer) &&
                   !(outer->role == SHARE_VOLUME && outer->spec.mode == MODE_RW);
    AUTO_CLOSE int point =
        outer ? open_or_make(outer->mount, path_within(target, outer->spec.target),
                             RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS, fd_is_regular(tree), !on_host)
              : open_or_make(root, target + 1, RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS,
                             fd_is_regular(tree), true);
    if (point >= 0 && !is_fit_point(root, point))
        return err_set(err, ERR_POLICY, "Choose another destination.",
                       "'%s' leads to a place where nothing may be mounted", target);
    if (point < 0 || mounts_attach(tree, point) < 0)
        return err_errno(err,
                         on_host ? "It lies in a bound directory, so make it on the host first."
                                 : "Choose another destination.",
                         "cannot mount on '%s'", target);
    return 0;
}

static int assemble(void *opaque, struct err *err)
{
    struct assembly *parts = opaque;
    if (unshare(CLONE_NEWNS) < 0)
        return err_errno(err, idmap_restriction_hint(), "cannot make a mount namespace");
    umask(0);
    if (open_parts(parts, err) < 0)
        return -1;
    if (idmap_become_root() < 0 || set_stage(parts) < 0)
        return err_errno(err, NULL, "cannot prepare to mount '%s'", parts->share->spec.target);
    AUTO_CLOSE int tree =
        share_is_layered(parts->share) ? mount_overlay(parts, err) : bind_tree(parts, err);
    if (tree < 0 || attach(parts, tree, err) < 0)
        return -1;
    parts->share->mount = fd_take(&tree);
    return 0;
}

int native_mount(struct backend *backend, struct shares *shares, struct err *err)
{
    int init = native_of(backend)->init.pidfd;
    for (struct share *share = shares->items; share < shares->items + shares->count; share++) {
        AUTO(assembly_done)
        struct assembly parts = {shares,     share,      init,        .tree = -1,
                                 .mask = -1, .work = -1, .stage = -1, .pinned = -1};
        if (geteuid() == 0 && share_is_host(share) && share->spec.mode != MODE_COPY &&
            map_source(&parts, err) < 0)
            return -1;
        if (namespace_call(init, CLONE_NEWUSER, assemble, &parts, err) < 0)
            return -1;
    }
    return 0;
}

struct unmounting {
    struct shares *shares;
    int init;
};

/* By descriptor, because the sandbox can rename the directories above a mount. */
static int unmount(void *opaque, struct err *err)
{
    const struct unmounting *call = opaque;
    AUTO_CLOSE int descriptors = open("/proc/self/fd", O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (descriptors < 0 || setns(call->init, CLONE_NEWNS) < 0 || fchdir(descriptors) < 0)
        return err_errno(err, NULL, "cannot join the sandbox's mount namespace");
    for (size_t i = call->shares->count; i-- > 0;) {
        struct share *share = &call->shares->items[i];
        AUTO_FREE char *name = string_format("%d", share->mount);
        /* The host detaches a mount by removing the directory under it. */
        if (share->mount >= 0 && umount2(name, MNT_DETACH) < 0 && errno != EINVAL)
            return err_errno(err, NULL, "cannot unmount '%s'", share->spec.target);
        fd_close(&share->mount);
    }
    return 0;
}

int native_unmount(struct backend *backend, struct shares *shares, struct err *err)
{
    int init = native_of(backend)->init.pidfd;
    return namespace_call(init, CLONE_NEWUSER, unmount, &(struct unmounting){shares, init}, err);
}
