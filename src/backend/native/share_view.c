/* Changing what a running sandbox sees of a share.
 *
 * The sandbox may write the same file at any moment, and must never lose that. A lease shows that
 * no process has the file open for writing, and holds back any that opens it. A name is only ever
 * moved, so that what it led to can be examined afterwards and put back. */
#include <fcntl.h>
#include <linux/openat2.h>
#include <linux/securebits.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/fsuid.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/xattr.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "cowfold/layer/overlay.h"
#include "cowfold/layer/tree_copy.h"
#include "cowfold/linux/namespace.h"
#include "native.h"

#define WITHIN_MOUNT (RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV)
#define MOVED_SIZE_MOST MIB /* moving a file of the host's copies it */

struct place {
    const struct shares *shares;
    const struct share *share;
    const struct view_edit *edit;
    int upper;
    int parent; /* in the mount */
    const char *name;
    const char *draft;
};

static int fail_with(int number)
{
    errno = number;
    return -1;
}

/* Reconfiguring a filesystem, even to no effect, drops the names that it has cached. */
static int forget(const struct share *share)
{
    const unsigned flags = FSPICK_CLOEXEC | FSPICK_EMPTY_PATH;
    AUTO_CLOSE int context = fspick(share->mount, "", flags);
    /* A user has that right only in a mount namespace of their own. */
    if (context < 0 && errno == EPERM && unshare(CLONE_NEWNS) == 0)
        context = fspick(share->mount, "", flags);
    return context < 0 ? -1 : fsconfig(context, FSCONFIG_CMD_RECONFIGURE, NULL, NULL, 0);
}

static bool is_mounted_on(int parent, const char *name)
{
    AUTO_CLOSE int plain = fd_open_resolved(parent, name, O_PATH | O_NOFOLLOW, 0, WITHIN_MOUNT);
    return plain < 0 && errno == EXDEV;
}

static bool is_same_version(const struct stat *one, const struct stat *other)
{
    return one->st_mode == other->st_mode && one->st_size == other->st_size &&
           clock_file_changed(one) == clock_file_changed(other);
}

/* Opens what the sandbox sees there, under a lease if it is a file, unless it has been written. */
static int hold(const struct place *place, const struct stat *own, struct stat *shown)
{
    struct stat upper = {0};
    int flags = S_ISREG(shown->st_mode) ? O_RDONLY | O_NONBLOCK | O_NOCTTY : O_PATH | O_NOFOLLOW;
    AUTO_CLOSE int fd = fd_open_resolved(place->parent, place->name, flags, 0, WITHIN_MOUNT);
    if (fd < 0 || (S_ISREG(shown->st_mode) && fcntl(fd, F_SETLEASE, F_WRLCK) < 0 &&
                   fcntl(fd, F_SETLEASE, F_RDLCK) < 0))
        return -1;
    if (path_status(place->upper, place->edit->path, &upper) < 0 && !path_is_absent(errno))
        return -1;
    if (upper.st_ino != own->st_ino || !is_same_version(&upper, own))
        return fail_with(EAGAIN);
    return fd_take(&fd);
}

/* The held file has just been moved to the draft's name, unless the sandbox was quicker. */
static int discard_moved(const struct place *place, int held, unsigned back)
{
    struct stat ours, moved;
    if (fstat(held, &ours) == 0 &&
        fstatat(place->parent, place->draft, &moved, AT_SYMLINK_NOFOLLOW) == 0 &&
        ours.st_ino == moved.st_ino && is_same_version(&ours, &moved) &&
        (!S_ISREG(ours.st_mode) || fcntl(held, F_GETLEASE) != F_UNLCK))
        return 0;
    renameat2(place->parent, place->draft, place->parent, place->name, back);
    return fail_with(EAGAIN);
}

static bool may_be_own(const struct shares *shares, const struct share *share, const char *path)
{
    struct stat own;
    AUTO_STRV struct strv layers = {0};
    share_state_paths(shares, share, "upper", &layers);
    STRV_FOREACH (layer, &layers) {
        AUTO_CLOSE int upper = fd_open_beneath(shares->store->fd, layer, O_PATH | O_DIRECTORY, 0);
        if (path_status(upper, path, &own) == 0 || !path_is_absent(errno))
            return true;
    }
    return false;
}

/* Removing the name takes the cover off, and leaves a whiteout for any process that is there. */
static void remove_covered(const struct shares *shares, const struct share *share,
                           const char *directory)
{
    STRV_FOREACH (path, &share->found.hidden) {
        if (!path_within(path, directory))
            continue;
        AUTO_CLOSE int parent = path_open_parent(share->mount, path);
        if (is_mounted_on(parent, path_name(path)) && !may_be_own(shares, share, path))
            unlinkat(parent, path_name(path), 0);
    }
}

static int remove_directory(const struct place *place)
{
    struct stat left;
    if (unlinkat(place->parent, place->name, AT_REMOVEDIR) == 0)
        return 0;
    /* It may still lead to the host's directory, wherever that has gone. */
    remove_covered(place->shares, place->share, place->edit->path);
    if (forget(place->share) < 0)
        return -1;
    if (unlinkat(place->parent, place->name, AT_REMOVEDIR) == 0)
        return 0;
    if (errno != ENOENT)
        return -1;
    /* That is also the answer for one that a process holds, and the host has removed. */
    return fstatat(place->parent, place->name, &left, AT_SYMLINK_NOFOLLOW) == 0
               ? fail_with(ENOTEMPTY)
               : 0;
}

static int remove_entry(const struct place *place, const struct stat *own, struct stat *shown)
{
    if (S_ISDIR(shown->st_mode))
        return remove_directory(place);
    if (!own->st_mode && shown->st_size > MOVED_SIZE_MOST && !place->edit->wanted.st_mode &&
        forget(place->share) == 0 &&
        fstatat(place->parent, place->name, shown, AT_SYMLINK_NOFOLLOW) < 0)
        return 0;
    AUTO_CLOSE int held = hold(place, own, shown);
    if (held < 0 || renameat(place->parent, place->name, place->parent, place->draft) < 0)
        return -1;
    return discard_moved(place, held, RENAME_NOREPLACE);
}

/* It has gone by itself, but no watcher has heard of that. */
static int announce_removal(const struct place *place)
{
    struct stat made;
    if (mknodat(place->parent, place->name, S_IFREG | 0600, 0) < 0 ||
        path_status(place->upper, place->edit->path, &made) < 0)
        return -1;
    struct stat own = made;
    return made.st_size == 0 ? remove_entry(place, &own, &made) : fail_with(EAGAIN);
}

static int set_status(int fd, const struct stat *wanted)
{
    struct stat status;
    if (fstat(fd, &status) < 0 ||
        ((status.st_mode ^ wanted->st_mode) & 01777 && fchmod(fd, wanted->st_mode & 01777) < 0))
        return -1;
    /* Setting only this time is what a watcher takes for a write. */
    return futimens(fd, (struct timespec[]){{.tv_nsec = UTIME_OMIT}, wanted->st_mtim});
}

static int make_draft(const struct place *place)
{
    const struct view_edit *edit = place->edit;
    if (edit->link)
        return symlinkat(edit->link, place->parent, place->draft);
    AUTO_CLOSE int to = fd_open_beneath(place->parent, place->draft, O_WRONLY | O_CREAT | O_EXCL,
                                        edit->wanted.st_mode & 01777);
    return to < 0 || tree_copy_bytes(edit->content, to) < 0 ? -1 : set_status(to, &edit->wanted);
}

static int replace(const struct place *place, struct stat *shown)
{
    if (make_draft(place) < 0)
        return -1;
    AUTO_CLOSE int held = shown->st_mode ? hold(place, &place->edit->own, shown) : -1;
    if (shown->st_mode && held < 0)
        return -1;
    if (renameat2(place->parent, place->draft, place->parent, place->name,
                  held < 0 ? RENAME_NOREPLACE : RENAME_EXCHANGE) < 0)
        return errno == EEXIST || errno == ENOENT ? fail_with(EAGAIN) : -1;
    return held < 0 ? 0 : discard_moved(place, held, RENAME_EXCHANGE);
}

/* Our own lease would hold us back too, so the bytes go to the file beneath the mount. */
static int overwrite(const struct place *place, struct stat *shown)
{
    const struct view_edit *edit = place->edit;
    struct stat beneath;
    AUTO_CLOSE int held = hold(place, &edit->own, shown);
    /* This makes the copy in the upper layer. */
    if (held < 0 || (!edit->own.st_mode && set_status(held, &edit->wanted) < 0))
        return -1;
    AUTO_CLOSE int to = fd_open_beneath(place->upper, edit->path, O_WRONLY | O_NONBLOCK, 0);
    if (to < 0 || fstat(to, &beneath) < 0 || fstat(held, shown) < 0)
        return -1;
    if (!is_same_version(&beneath, shown))
        return fail_with(EAGAIN);
    if (fsetxattr(to, VIEW_TORN, "", 0, 0) < 0 || ftruncate(to, 0) < 0 ||
        tree_copy_bytes(edit->content, to) < 0 || fremovexattr(to, VIEW_TORN) < 0 ||
        set_status(held, &edit->wanted) < 0)
        return -1;
    fd_close(&held);
    /* For those who wait for a writer to close it. */
    held = fd_open_resolved(place->parent, place->name, O_WRONLY | O_NONBLOCK, 0, WITHIN_MOUNT);
    return 0;
}

/* One that was made through the mount would not show what the host has in it. */
static int make_directory(const struct place *place)
{
    mode_t mode = place->edit->wanted.st_mode & 01777;
    if (forget(place->share) < 0 ||
        (mkdirat(place->parent, place->name, mode) < 0 && errno != EEXIST))
        return -1;
    AUTO_CLOSE int dir =
        fd_open_resolved(place->parent, place->name, O_RDONLY | O_DIRECTORY, 0, WITHIN_MOUNT);
    return dir < 0 ? -1 : fchmod(dir, mode);
}

static int change_entry(const struct place *place)
{
    const struct view_edit *edit = place->edit;
    mode_t wanted = edit->wanted.st_mode;
    struct stat shown = {0};
    if (fstatat(place->parent, place->name, &shown, AT_SYMLINK_NOFOLLOW) < 0 && errno != ENOENT)
        return -1;
    if (!shown.st_mode && edit->own.st_mode && !S_ISDIR(edit->own.st_mode) && wanted)
        return fail_with(EAGAIN);
    if (!wanted)
        return shown.st_mode ? remove_entry(place, &edit->own, &shown) : announce_removal(place);
    if (shown.st_mode && S_ISDIR(shown.st_mode) != S_ISDIR(wanted)) {
        if (remove_entry(place, &edit->own, &shown) < 0)
            return -1;
        unlinkat(place->parent, place->draft, 0);
        shown.st_mode = 0;
    }
    if (S_ISDIR(wanted))
        return make_directory(place);
    /* A program may be running from the old bytes, and another name must keep them. */
    bool in_place = edit->in_place && S_ISREG(wanted) && S_ISREG(shown.st_mode) &&
                    !(shown.st_mode & 0111) && edit->own.st_nlink <= 1;
    return in_place ? overwrite(place, &shown) : replace(place, &shown);
}

/* Only one of the sandbox's ids can make files in its mount. Our capabilities stay. */
static void act_as(uid_t uid, gid_t gid)
{
    prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP, 0, 0, 0);
    setfsgid(gid);
    setfsuid(uid);
    /* A change of ids undoes it. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
}

static int write_edit(const struct shares *shares, const struct share *share,
                      const struct view_edit *edit)
{
    AUTO_FREE char *above = path_parent(edit->path);
    AUTO_FREE char *layer = share_state_path(shares, share, "upper");
    AUTO_FREE char *draft = share_draft_name(shares);
    AUTO_CLOSE int upper = fd_open_beneath(shares->store->fd, layer, O_PATH | O_DIRECTORY, 0);
    AUTO_CLOSE int parent =
        fd_open_resolved(share->mount, *above ? above : ".", O_PATH | O_DIRECTORY, 0, WITHIN_MOUNT);
    if (upper < 0 || parent < 0)
        return upper >= 0 && !edit->wanted.st_mode && path_is_absent(errno) ? 0 : -1;
    signal(SIGIO, SIG_IGN); /* which tells of a process that waits for a lease */
    act_as(shares->uid, shares->gid);
    unlinkat(parent, draft, 0);
    int result = change_entry(
        &(struct place){shares, share, edit, upper, parent, path_name(edit->path), draft});
    int number = errno;
    unlinkat(parent, draft, 0);
    act_as(geteuid(), getegid());
    return result < 0 ? fail_with(number) : 0;
}

/* Overlayfs forgets a name that is removed through it, even one that it remembers as missing. */
static int remove_name(int parent, const char *name)
{
    if (unlinkat(parent, name, 0) == 0 || errno == EISDIR)
        return 0;
    if (errno != ENOENT || mknodat(parent, name, S_IFREG | 0600, 0) < 0)
        return -1;
    return unlinkat(parent, name, 0);
}

static int forget_name(const struct shares *shares, const struct share *share, const char *path)
{
    struct stat left;
    AUTO_FREE char *above = path_parent(path);
    AUTO_FREE char *layer = share_state_path(shares, share, "upper");
    AUTO_CLOSE int upper = fd_open_beneath(shares->store->fd, layer, O_PATH | O_DIRECTORY, 0);
    AUTO_CLOSE int parent =
        fd_open_resolved(share->mount, *above ? above : ".", O_PATH | O_DIRECTORY, 0, WITHIN_MOUNT);
    if (upper < 0 || parent < 0)
        return -1;
    if (path_status(upper, path, &left) == 0 || errno != ENOENT)
        return fail_with(EAGAIN);
    act_as(shares->uid, shares->gid);
    int result = remove_name(parent, path_name(path));
    int number = errno;
    act_as(geteuid(), getegid());
    AUTO_CLOSE int beneath = path_open_parent(upper, path);
    if ((beneath < 0 || unlinkat(beneath, path_name(path), 0) < 0) && errno != ENOENT)
        return -1;
    return result < 0 ? fail_with(number) : 0;
}

static void release(const struct shares *shares, const struct share *share, const char *directory)
{
    act_as(shares->uid, shares->gid);
    remove_covered(shares, share, directory);
    act_as(geteuid(), getegid());
}

const struct view_operations native_view = {write_edit, forget, forget_name, release};

struct covering {
    const struct shares *shares;
    const struct share *share;
    const struct strv *paths;
    int init;
};

/* An empty file and an empty directory, on a mount that older kernels agree to copy from. */
static int make_lids(void)
{
    AUTO_CLOSE int stage = share_open_stored(AT_FDCWD, "tmp", &(struct err){0});
    if (stage < 0 || idmap_become_root() < 0)
        return -1;
    AUTO_CLOSE int lids =
        mounts_new_filesystem("tmpfs", NULL, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV);
    if (lids < 0 || mounts_attach(lids, stage) < 0 || mkdirat(lids, "directory", 0555) < 0 ||
        mknodat(lids, "file", S_IFREG | 0444, 0) < 0)
        return -1;
    return fd_take(&lids);
}

/* Other mounts in a share only keep the sandbox from changing what they show. */
static bool is_covered(int top, const char *path, const struct stat *status)
{
    AUTO_CLOSE int parent = path_open_parent(top, path);
    return is_mounted_on(parent, path_name(path)) &&
           (S_ISDIR(status->st_mode) ? (status->st_mode & 0222) == 0 : status->st_size == 0);
}

static int cover_path(const struct covering *call, int lids, int own_mounts, const char *path)
{
    struct stat status;
    AUTO_CLOSE int point = fd_open_beneath(call->share->mount, path, O_PATH | O_NOFOLLOW, 0);
    if (point < 0)
        return path_is_absent(errno) ? 0 : -1;
    if (fstat(point, &status) < 0 || setns(own_mounts, CLONE_NEWNS) < 0)
        return -1;
    if (is_covered(call->share->mount, path, &status))
        return 0;
    AUTO_CLOSE int lid =
        mounts_clone_tree(lids, S_ISDIR(status.st_mode) ? "directory" : "file", MOUNT_ATTR_RDONLY);
    if (lid < 0 || setns(call->init, CLONE_NEWNS) < 0)
        return -1;
    return mounts_attach(lid, point) < 0 && errno != ENOENT ? -1 : 0;
}

static int cover(void *opaque, struct err *err)
{
    const struct covering *call = opaque;
    if (unshare(CLONE_NEWNS) < 0)
        return err_errno(err, NULL, "cannot make a mount namespace");
    AUTO_CLOSE int own_mounts = open("/proc/self/ns/mnt", O_RDONLY | O_CLOEXEC);
    AUTO_CLOSE int lids = make_lids();
    /* A name that is remembered as missing would come to light later. */
    if (lids < 0 || (share_is_layered(call->share) && forget(call->share) < 0))
        return err_errno(err, NULL, "cannot update '%s'", call->share->spec.target);
    /* A cover moves when its directory is first looked up under a new name, so that comes first. */
    STRV_FOREACH (path, call->paths)
        path_status(call->share->mount, path, &(struct stat){0});
    STRV_FOREACH (path, call->paths)
        if (cover_path(call, lids, own_mounts, path) < 0)
            return err_errno(err, "Stop the sandbox's processes.", "cannot hide '%s'", path);
    return 0;
}

int native_cover(struct backend *backend, const struct shares *shares, const struct share *share,
                 const struct strv *paths, struct err *err)
{
    int init = native_of(backend)->init.pidfd;
    return namespace_call(init, CLONE_NEWUSER, cover,
                          &(struct covering){shares, share, paths, init}, err);
}
