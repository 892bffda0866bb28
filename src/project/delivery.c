#include "delivery.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "cowfold/base/clock.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/path.h"
#include "cowfold/layer/tree_copy.h"

/* Not by ctime, which our own work changes for a directory or for a file with several names. */
static bool host_is_unchanged(int parent, const struct change *change)
{
    const struct stat *then = &change->before.status;
    struct stat now;
    if (fstatat(parent, path_name(change->path), &now, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT && !then->st_mode;
    return now.st_ino == then->st_ino && now.st_mode == then->st_mode &&
           (S_ISDIR(now.st_mode) ||
            (now.st_size == then->st_size && now.st_mtim.tv_sec == then->st_mtim.tv_sec &&
             now.st_mtim.tv_nsec == then->st_mtim.tv_nsec));
}

/* A user's files are theirs already, and their group may be one that a worker cannot name. */
static int give(const struct delivery *delivery, const struct change *change, int dir,
                const char *name)
{
    const struct stat *like =
        change->before.status.st_mode ? &change->before.status : &delivery->owner;
    if (delivery->changes->shares->uid == 0)
        return 0;
    return fchownat(dir, name, like->st_uid, like->st_gid, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH);
}

/* Leaves it to `pending`, unless the filesystem has no nameless files. */
static int draft_file(const struct delivery *delivery, struct pending *pending, int parent,
                      struct err *err)
{
    const struct change *change = pending->change;
    const struct stat *wanted = &change->after.status;
    AUTO_CLOSE int from = tree_node_open(&change->after, change->path, err);
    if (from < 0)
        return -1;
    bool nameless;
    AUTO_CLOSE int to = fd_open_draft(parent, delivery->draft, 0600, &nameless);
    struct stat copied, made;
    if (to < 0 ||
        (change->merges ? fd_write_all(to, change->merge.data, change->merge.length)
                        : tree_copy_bytes(from, to)) < 0 ||
        fstat(from, &copied) < 0)
        return err_errno(err, NULL, "cannot write it");
    if (copied.st_ino != wanted->st_ino ||
        clock_file_changed(&copied) != clock_file_changed(wanted))
        return err_set(err, ERR_POLICY, NULL, "the sandbox changed it while it was being applied");
    if (give(delivery, change, to, "") < 0 || fchmod(to, wanted->st_mode & 07777) < 0 ||
        (nameless ? fstat(to, &made) : fsync(to)) < 0)
        return err_errno(err, NULL, "cannot write it");
    if (nameless) {
        pending->device = made.st_dev;
        pending->file = fd_take(&to);
    }
    return 0;
}

static int make_draft(const struct delivery *delivery, struct pending *pending, int parent,
                      const char *link, struct err *err)
{
    const struct change *change = pending->change;
    mode_t mode = change->after.status.st_mode;
    if (S_ISREG(mode))
        return draft_file(delivery, pending, parent, err);
    if ((link ? symlinkat(link, parent, delivery->draft)
              : mkdirat(parent, delivery->draft, mode & 01777)) < 0 ||
        give(delivery, change, parent, delivery->draft) < 0)
        return err_errno(err, NULL, "cannot make it");
    return 0;
}

static int remove_name(int parent, const char *name)
{
    if (unlinkat(parent, name, 0) == 0)
        return 0;
    return errno == EISDIR ? unlinkat(parent, name, AT_REMOVEDIR) : -1;
}

/* A rename does not put a directory in the place of a file, or the reverse. */
static int exchange(int parent, const char *draft, const char *name)
{
    if (renameat2(parent, draft, parent, name, RENAME_EXCHANGE) < 0) {
        if (errno != EINVAL || remove_name(parent, name) < 0)
            return -1;
        return renameat(parent, draft, parent, name);
    }
    if (remove_name(parent, draft) == 0)
        return 0;
    int number = errno;
    renameat2(parent, draft, parent, name, RENAME_EXCHANGE);
    errno = number;
    return -1;
}

static int put_in_place(const struct delivery *delivery, const struct change *change, int parent)
{
    const char *name = path_name(change->path);
    mode_t before = change->before.status.st_mode;
    if (before && S_ISDIR(before) != S_ISDIR(change->after.status.st_mode))
        return exchange(parent, delivery->draft, name);
    if (!before && renameat2(parent, delivery->draft, parent, name, RENAME_NOREPLACE) == 0)
        return 0;
    return before || errno == EINVAL ? renameat(parent, delivery->draft, parent, name) : -1;
}

static int change_dir_mode(const struct change *change, int parent)
{
    AUTO_CLOSE int dir =
        fd_open_beneath(parent, path_name(change->path), O_RDONLY | O_DIRECTORY, 0);
    mode_t mode =
        (change->after.status.st_mode & 01777) | (change->before.status.st_mode & S_ISGID);
    return dir < 0 ? -1 : fchmod(dir, mode);
}

static bool still_holds_files(const struct change *change, int parent)
{
    AUTO_STRV struct strv names = {0};
    return S_ISDIR(change->before.status.st_mode) && !S_ISDIR(change->after.status.st_mode) &&
           (file_list(parent, path_name(change->path), &names, &(struct err){0}) < 0 ||
            names.count > 0);
}

static bool needs_draft(const struct change *change)
{
    mode_t after = change->after.status.st_mode;
    return after && !(S_ISDIR(after) && S_ISDIR(change->before.status.st_mode));
}

/* Its draft, if it needs one, has its temporary name. */
static int complete(const struct delivery *delivery, struct change *change, int parent,
                    struct err *err)
{
    const char *name = path_name(change->path);
    mode_t after = change->after.status.st_mode;
    /* As late as can be: no filesystem offers a rename on condition. */
    if (!host_is_unchanged(parent, change))
        return err_set(err, ERR_POLICY, NULL, DELIVERY_CONFLICT);
    int result = !after                ? remove_name(parent, name)
                 : needs_draft(change) ? put_in_place(delivery, change, parent)
                                       : change_dir_mode(change, parent);
    if (result < 0)
        return err_errno(err, NULL, "cannot %s it", after ? "replace" : "remove");
    change->unflushed = true;
    if (!after)
        change->before.status = (struct stat){0};
    else if (fstatat(parent, name, &change->before.status, AT_SYMLINK_NOFOLLOW) < 0)
        return err_errno(err, NULL, "it was written, but cannot be examined");
    changes_mark_delivered(delivery->changes, change);
    return 0;
}

int delivery_start(const struct delivery *delivery, struct pending *pending, const char *link,
                   struct err *err)
{
    struct change *change = pending->change;
    AUTO_CLOSE int parent = path_open_parent(delivery->host, change->path);
    if (parent < 0)
        return err_errno(err, NULL, "cannot open its directory");
    remove_name(parent, delivery->draft);
    if (still_holds_files(change, parent))
        return err_set(err, ERR_POLICY, NULL,
                       "the directory holds files on the host that were not removed");
    if ((needs_draft(change) && make_draft(delivery, pending, parent, link, err) < 0) ||
        (pending->file < 0 && complete(delivery, change, parent, err) < 0)) {
        remove_name(parent, delivery->draft);
        return -1;
    }
    return 0;
}

int delivery_finish(const struct delivery *delivery, const struct pending *pending, bool synced,
                    struct err *err)
{
    if (!synced && fsync(pending->file) < 0)
        return err_errno(err, NULL, "cannot write it");
    AUTO_CLOSE int parent = path_open_parent(delivery->host, pending->change->path);
    if (parent < 0)
        return err_errno(err, NULL, "cannot open its directory");
    if (fd_name_draft(pending->file, parent, delivery->draft) < 0)
        return err_errno(err, NULL, "cannot write it");
    if (complete(delivery, pending->change, parent, err) == 0)
        return 0;
    remove_name(parent, delivery->draft);
    return -1;
}
