/* Carrying changes home. Each path is made under another name and then renamed, so the host always
 * has its old version or its new one, and a second run finds only what is left to do. Writes come
 * before removals, since a file that was renamed must not be missing under both names.
 *
 * That must hold after a power cut too. So a file's bytes are on the disk before it gets its name,
 * and the names are before anything is removed. Files wait in a batch, open and nameless, so that
 * one sync serves them all and a kill leaves none of them behind. */
#include "changes.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <unistd.h>

#include "cowfold/base/clock.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "cowfold/layer/tree_copy.h"
#include "rename_guess.h"
#include "unsafe_path.h"

#define CONFLICT "conflict: the host has changed it since the sandbox took its copy"

#define BATCH_FILES_MOST 4096
#define BATCH_BYTES_MOST (256 * MIB) /* for which the host needs room beside the old files */

/* A change that has yet to be reported. */
struct pending {
    struct change *change;
    int file; /* its nameless draft, or -1 if it is applied already */
    dev_t device;
};

struct batch {
    struct pending *items;
    size_t count;
    size_t most;
    int64_t bytes;
};

struct applying {
    struct changes *changes;
    const struct unsafe_paths *unsafe;
    bool allow_unsafe;
    struct stat owner; /* the project's */
    char *draft;       /* the same in each run, so that a rerun removes what a kill left */
    bool sets_owner;
    struct rename_guess *refused;
    const struct strv *left_out; /* see list_left_out */
    struct batch batch;
    changes_reporter *report;
    void *context;
};

static int refuse(struct err *err, const char *reason)
{
    return err_set(err, ERR_POLICY, NULL, "%s", reason);
}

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
static int give(const struct applying *applying, const struct change *change, int dir,
                const char *name)
{
    const struct stat *like =
        change->before.status.st_mode ? &change->before.status : &applying->owner;
    if (!applying->sets_owner)
        return 0;
    return fchownat(dir, name, like->st_uid, like->st_gid, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH);
}

/* Leaves it to `pending`, unless the filesystem has no nameless files. */
static int draft_file(const struct applying *applying, struct pending *pending, int parent,
                      struct err *err)
{
    const struct change *change = pending->change;
    const struct stat *wanted = &change->after.status;
    AUTO_CLOSE int from = tree_node_open(&change->after, change->path, err);
    if (from < 0)
        return -1;
    bool nameless;
    AUTO_CLOSE int to = fd_open_draft(parent, applying->draft, 0600, &nameless);
    struct stat copied, made;
    if (to < 0 ||
        (change->merges ? fd_write_all(to, change->merge.data, change->merge.length)
                        : tree_copy_bytes(from, to)) < 0 ||
        fstat(from, &copied) < 0)
        return err_errno(err, NULL, "cannot write it");
    if (copied.st_ino != wanted->st_ino ||
        clock_file_changed(&copied) != clock_file_changed(wanted))
        return refuse(err, "the sandbox changed it while it was being applied");
    if (give(applying, change, to, "") < 0 || fchmod(to, wanted->st_mode & 07777) < 0 ||
        (nameless ? fstat(to, &made) : fsync(to)) < 0)
        return err_errno(err, NULL, "cannot write it");
    if (nameless) {
        pending->device = made.st_dev;
        pending->file = fd_take(&to);
    }
    return 0;
}

static int make_draft(const struct applying *applying, struct pending *pending, int parent,
                      const char *link, struct err *err)
{
    const struct change *change = pending->change;
    mode_t mode = change->after.status.st_mode;
    if (S_ISREG(mode))
        return draft_file(applying, pending, parent, err);
    if ((link ? symlinkat(link, parent, applying->draft)
              : mkdirat(parent, applying->draft, mode & 01777)) < 0 ||
        give(applying, change, parent, applying->draft) < 0)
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

static int put_in_place(const struct applying *applying, const struct change *change, int parent)
{
    const char *name = path_name(change->path);
    mode_t before = change->before.status.st_mode;
    if (before && S_ISDIR(before) != S_ISDIR(change->after.status.st_mode))
        return exchange(parent, applying->draft, name);
    if (!before && renameat2(parent, applying->draft, parent, name, RENAME_NOREPLACE) == 0)
        return 0;
    return before || errno == EINVAL ? renameat(parent, applying->draft, parent, name) : -1;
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
static int complete(const struct applying *applying, struct change *change, int parent,
                    struct err *err)
{
    const char *name = path_name(change->path);
    mode_t after = change->after.status.st_mode;
    /* As late as can be: no filesystem offers a rename on condition. */
    if (!host_is_unchanged(parent, change))
        return refuse(err, CONFLICT);
    int result = !after                ? remove_name(parent, name)
                 : needs_draft(change) ? put_in_place(applying, change, parent)
                                       : change_dir_mode(change, parent);
    if (result < 0)
        return err_errno(err, NULL, "cannot %s it", after ? "replace" : "remove");
    change->unflushed = true;
    if (!after)
        change->before.status = (struct stat){0};
    else if (fstatat(parent, name, &change->before.status, AT_SYMLINK_NOFOLLOW) < 0)
        return err_errno(err, NULL, "it was written, but cannot be examined");
    changes_mark_delivered(applying->changes, change);
    return 0;
}

/* Also if something of another type takes its place. */
static bool is_removal(const struct change *change)
{
    mode_t before = change->before.status.st_mode, after = change->after.status.st_mode;
    return change->differs && before && (!after || S_ISDIR(before) != S_ISDIR(after));
}

static bool needs_removal(const struct change *change)
{
    while (change && !is_removal(change))
        change = change->parent;
    return change != NULL;
}

static char *size_of(const struct tree_node *node)
{
    bool has_bytes = S_ISREG(node->status.st_mode) && node->status.st_size > 0;
    return has_bytes ? string_format("%lld", (long long)node->status.st_size) : NULL;
}

/* The sorted prints of ignored files that stay behind, and have the size of one that is to go. Only
 * exact copies count, since a build folder has the words of every source file. */
static void list_left_out(const struct changes *changes, struct strv *prints)
{
    AUTO_STRV struct strv sizes = {0};
    for (size_t i = 0; i < changes->count; i++) {
        const struct change *change = changes->items[i];
        char *size = change->chosen && is_removal(change) ? size_of(&change->before) : NULL;
        if (size)
            strv_add_owned(&sizes, size);
    }
    strv_sort(&sizes);
    for (size_t i = 0; i < changes->count && sizes.count > 0; i++) {
        const struct change *change = changes->items[i];
        bool stays = change->ignored && !change->chosen && change->differs;
        AUTO_FREE char *size = stays ? size_of(&change->after) : NULL;
        char *print = size && strv_contains_sorted(&sizes, size)
                          ? rename_guess_print(&change->after, change->path)
                          : NULL;
        if (print)
            strv_add_owned(prints, print);
    }
    strv_sort(prints);
}

static bool has_moved_out(const struct applying *applying, const struct change *change)
{
    if (applying->left_out->count == 0 || !S_ISREG(change->before.status.st_mode))
        return false;
    AUTO_FREE char *print = rename_guess_print(&change->before, change->path);
    return print && strv_contains_sorted(applying->left_out, print);
}

static int check(const struct applying *applying, const struct change *change, const char *link,
                 struct err *err)
{
    mode_t mode = change->after.status.st_mode;
    if (change->hidden)
        return refuse(err, "the host's file is hidden from the sandbox");
    if (change->too_deep)
        return refuse(err, "its path is too long");
    if (mode && !S_ISREG(mode) && !S_ISDIR(mode) && !S_ISLNK(mode))
        return refuse(err, "it is a FIFO, socket or device");
    const char *danger =
        applying->allow_unsafe ? NULL : unsafe_path_reason(applying->unsafe, change, link);
    if (danger)
        return err_set(err, ERR_POLICY, NULL, "unsafe: %s", danger);
    /* A directory that the host has removed is made again for a file that is new in it. */
    if (change->conflict && !(change->implied && mode))
        return refuse(err, change->lacks_program ? CONFLICT
                               ", and diff3, from diffutils, could not be run to merge it"
                                                 : CONFLICT);
    if (change->unresolved)
        return refuse(err, "conflict: it has the markers or the " CHANGES_BESIDE
                           " file that a sync left to be resolved");
    if (is_removal(change) &&
        rename_guess_matches(applying->refused, &change->before, change->path))
        return refuse(err, "it may have been renamed to a path that was not applied");
    if (is_removal(change) && has_moved_out(applying, change))
        return refuse(err, "it may have been renamed to a path that git ignores: name that path "
                           "too, or this one alone");
    return 0;
}

/* Applies the change, or gets as far as a nameless draft. */
static int start_one(const struct applying *applying, struct pending *pending, struct err *err)
{
    struct change *change = pending->change;
    AUTO_FREE char *link = NULL;
    if (S_ISLNK(change->after.status.st_mode) &&
        !(link = tree_node_link(&change->after, change->path, err)))
        return -1;
    if (check(applying, change, link, err) < 0)
        return -1;
    struct change *above = change->parent;
    bool needs_parent = above && change->after.status.st_mode &&
                        (!above->before.status.st_mode ||
                         (above->differs && !S_ISDIR(above->before.status.st_mode)));
    if (needs_parent && start_one(applying, &(struct pending){above, .file = -1}, err) < 0)
        return err->code == ERR_POLICY ? -1 : refuse(err, "its directory could not be made");

    AUTO_CLOSE int parent = path_open_parent(applying->unsafe->host, change->path);
    if (parent < 0)
        return err_errno(err, NULL, "cannot open its directory");
    remove_name(parent, applying->draft);
    if (still_holds_files(change, parent))
        return refuse(err, "the directory holds files on the host that were not removed");
    if ((needs_draft(change) && make_draft(applying, pending, parent, link, err) < 0) ||
        (pending->file < 0 && complete(applying, change, parent, err) < 0)) {
        remove_name(parent, applying->draft);
        return -1;
    }
    return 0;
}

static int finish_one(const struct applying *applying, const struct pending *pending, bool synced,
                      struct err *err)
{
    if (!synced && fsync(pending->file) < 0)
        return err_errno(err, NULL, "cannot write it");
    AUTO_CLOSE int parent = path_open_parent(applying->unsafe->host, pending->change->path);
    if (parent < 0)
        return err_errno(err, NULL, "cannot open its directory");
    if (fd_name_draft(pending->file, parent, applying->draft) < 0)
        return err_errno(err, NULL, "cannot write it");
    if (complete(applying, pending->change, parent, err) == 0)
        return 0;
    remove_name(parent, applying->draft);
    return -1;
}

static void tell(const struct applying *applying, const struct change *change, const char *refusal)
{
    if (refusal)
        rename_guess_add(applying->refused, &change->after, change->path);
    if (!change->implied)
        applying->report(change, refusal, applying->context);
}

static void finish_batch(struct applying *applying)
{
    struct batch *batch = &applying->batch;
    const struct pending *first = NULL;
    size_t files = 0;
    for (size_t i = batch->count; i-- > 0;)
        if (batch->items[i].file >= 0)
            first = &batch->items[i], files++;
    bool synced = first && changes_flush_filesystem(first->file, files);
    for (struct pending *each = batch->items; each < batch->items + batch->count; each++) {
        struct err why;
        bool applied =
            each->file < 0 ||
            finish_one(applying, each, synced && each->device == first->device, &why) == 0;
        fd_close(&each->file);
        tell(applying, each->change, applied ? NULL : why.cause);
    }
    batch->count = 0;
    batch->bytes = 0;
}

/* An implied directory is made when a file needs it, and removed when it has been emptied. */
static void attempt(struct applying *applying, struct change *change)
{
    struct batch *batch = &applying->batch;
    struct pending pending = {change, .file = -1};
    struct err why;
    if (!change->chosen || !change->differs || (change->implied && change->after.status.st_mode))
        return;
    int result = start_one(applying, &pending, &why);
    /* The old files that the batch replaces may make room. */
    if (result < 0 && (why.number == ENOSPC || why.number == EDQUOT) && batch->count > 0) {
        finish_batch(applying);
        result = start_one(applying, &pending, &why);
    }
    if (result < 0) {
        tell(applying, change, why.cause);
        return;
    }
    batch->items[batch->count++] = pending;
    batch->bytes += change->after.status.st_blocks * 512;
    if (batch->count == batch->most || batch->bytes >= BATCH_BYTES_MOST)
        finish_batch(applying);
}

/* Half of the file descriptors stay free for all else. */
static size_t batch_size(void)
{
    struct rlimit files = {0};
    getrlimit(RLIMIT_NOFILE, &files);
    return MAX(1, MIN(BATCH_FILES_MOST, files.rlim_cur / 2));
}

/* For a write that has to wait for the removals. */
static void foresee(const struct applying *applying, const struct change *change)
{
    struct err why;
    AUTO_FREE char *link = S_ISLNK(change->after.status.st_mode)
                               ? tree_node_link(&change->after, change->path, &why)
                               : NULL;
    if (change->chosen && change->differs && check(applying, change, link, &why) < 0)
        rename_guess_add(applying->refused, &change->after, change->path);
}

int changes_apply(struct changes *changes, bool allow_unsafe, changes_reporter *report,
                  void *context, struct err *err)
{
    AUTO_FREE char *draft = share_draft_name(changes->shares);
    AUTO(rename_guess_done) struct rename_guess refused = {0};
    AUTO(unsafe_paths_done) struct unsafe_paths unsafe;
    AUTO_STRV struct strv left_out = {0};
    list_left_out(changes, &left_out);
    struct applying applying = {changes,
                                &unsafe,
                                .allow_unsafe = allow_unsafe,
                                .draft = draft,
                                .sets_owner = changes->shares->uid != 0,
                                .refused = &refused,
                                .left_out = &left_out,
                                .batch.most = batch_size(),
                                .report = report,
                                .context = context};
    if (unsafe_paths_init(&unsafe, changes, err) < 0)
        return -1;
    if (fstat(unsafe.host, &applying.owner) < 0)
        return err_errno(err, NULL, "cannot examine the project");
    AUTO_FREE struct pending *room = memory_resize(NULL, applying.batch.most, sizeof *room);
    applying.batch.items = room;
    AUTO_FREE bool *waits = memory_new(changes->count + 1);
    for (size_t i = 0; i < changes->count; i++) {
        struct change *change = changes->items[i];
        waits[i] = change->after.status.st_mode && needs_removal(change);
        if (waits[i])
            foresee(&applying, change);
        else if (change->after.status.st_mode)
            attempt(&applying, change);
    }
    finish_batch(&applying);
    if (changes_flush(changes, err) < 0)
        return -1;
    for (size_t i = changes->count; i-- > 0;)
        if (!changes->items[i]->after.status.st_mode)
            attempt(&applying, changes->items[i]);
    for (size_t i = 0; i < changes->count; i++)
        if (waits[i])
            attempt(&applying, changes->items[i]);
    finish_batch(&applying);
    return changes_flush(changes, err);
}
