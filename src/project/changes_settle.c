/* Storing the baseline, and letting the host's files show again wherever the sandbox has no change.
 */
#include "changes.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/path.h"
#include "git_state.h"

static bool has_moved(const struct change *change)
{
    return change->base.time != change->stored.time || change->base.inode != change->stored.inode;
}

enum entries {
    ALSO_EARLIER, /* those for paths that were not collected, which the host index may be behind */
    ALSO_RELEASED,
    ONLY_KEPT,
};

static int write_baseline(struct changes *changes, enum entries which, struct err *err)
{
    const struct shares *shares = changes->shares;
    AUTO_BUF struct buf entries = {0};
    if (changes_flush(changes, err) < 0)
        return -1;
    changes->baseline.cursor = which == ALSO_EARLIER ? 0 : changes->baseline.entries.length;
    for (size_t i = 0; i < changes->count; i++) {
        const struct change *change = changes->items[i];
        baseline_carry_over(&changes->baseline, change->path, &entries);
        struct baseline_entry base = change->base;
        base.emptied &= which != ONLY_KEPT; /* a new host index is about to count */
        if (which != ONLY_KEPT || !base.released)
            baseline_add(&entries, change->path, &base);
    }
    baseline_carry_over(&changes->baseline, NULL, &entries);
    AUTO_FREE char *path = share_state_path(shares, changes->project, "ledger");
    if (file_replace(shares->store->fd, path, buf_text(&entries), entries.length,
                     shares->record->persistent && entries.length > 0, err) < 0)
        return -1;
    for (size_t i = 0; i < changes->count && which != ALSO_RELEASED; i++)
        if (has_moved(changes->items[i]) || changes->items[i]->base.released)
            originals_drop(&changes->originals, changes->items[i]->path,
                           &changes->items[i]->stored);
    return 0;
}

/* An older baseline can only report more conflicts, and a full store must not keep work in it. */
static int unless_full(const struct err *err)
{
    return err->number == ENOSPC || err->number == EDQUOT ? 0 : -1;
}

int changes_write_baseline(struct changes *changes, struct err *err)
{
    for (size_t i = 0; i < changes->count; i++) {
        const struct change *change = changes->items[i];
        if (has_moved(change) || (change->base.delivered != change->stored.delivered &&
                                  S_ISREG(change->after.status.st_mode)))
            return write_baseline(changes, ALSO_EARLIER, err) < 0 ? unless_full(err) : 0;
    }
    return 0;
}

static bool is_sealed(const struct changes *changes, const char *path)
{
    struct stat status;
    for (size_t i = 1; i + 1 < changes->stack.count; i++)
        if (path_status(changes->stack.layers[i], path, &status) == 0 || !path_is_absent(errno))
            return true;
    return false;
}

/* A path can go if neither it nor any beneath it is a change, and no sealed version would show.
 * One that an opaque directory covers can only go with that directory. Returns whether any can. */
static bool choose_released(const struct changes *changes)
{
    bool any = false;
    for (size_t i = 0; i < changes->count; i++) {
        struct change *change = changes->items[i];
        change->base.released = change->hidden ? !change->differs && !change->retained
                                               : change->behind || changes_is_delivered(change);
    }
    for (size_t i = changes->count; i-- > 0;) {
        struct change *change = changes->items[i];
        if (change->base.released &&
            (git_state_covers(change->path) || is_sealed(changes, change->path)))
            change->base.released = false;
        if (change->parent && !change->base.released)
            change->parent->base.released = false;
    }
    for (size_t i = 0; i < changes->count; i++) {
        struct change *change = changes->items[i];
        if (change->covered && change->parent && !change->parent->base.released)
            change->base.released = false;
        any |= change->base.released != 0;
    }
    return any;
}

/* The upper layer is not mounted, and so nothing else is changing it. */
static int rewrite_upper(const struct changes *changes, struct err *err)
{
    int upper = changes->stack.layers[changes->stack.count - 1];
    for (size_t i = 0; i < changes->count; i++) {
        const struct change *change = changes->items[i];
        bool withdrawn = change->differs && !change->after.status.st_mode && !change->covered;
        if (!change->base.released && !withdrawn)
            continue;
        AUTO_CLOSE int parent = path_open_parent(upper, change->path);
        if (parent < 0 && path_is_absent(errno))
            continue;
        if (parent < 0)
            return err_errno(err, NULL, "cannot open the directory of '%s'", change->path);
        const char *name = path_name(change->path);
        if (change->base.released && file_remove_tree(parent, name, err) < 0)
            return -1;
        /* Most deletions have their whiteout already; see add_unvisited for the others. */
        if (withdrawn && mknodat(parent, name, S_IFCHR, 0) < 0 && errno != EEXIST)
            return err_errno(err, NULL, "cannot record the removal of '%s'", change->path);
    }
    return 0;
}

int changes_settle(struct survey *survey, struct err *err)
{
    struct shares *shares = survey->shares;
    bool live = survey->share->spec.mode == MODE_OVERLAY;
    const struct changes_scope scope = {.watch = live ? &shares->watch : NULL};
    AUTO_CHANGES struct changes changes = {0};
    /* With too many changes to list, the sandbox must still run so that it can remove them. The old
     * host index then stays, which can only report more conflicts. */
    if (changes_collect(shares, &scope, &changes, err) < 0)
        return err->code == ERR_ARGUMENT ? 0 : -1;
    /* Git must not be told to pass over an edit that the sandbox has yet to commit. */
    for (size_t i = 0; i < changes.count; i++)
        if (changes.items[i]->retained)
            strv_remove(&survey->tracked, changes.items[i]->path);
    /* In this order, a crash leaves no path that seems withdrawn or has lost its baseline. */
    if (live && ((choose_released(&changes) && write_baseline(&changes, ALSO_RELEASED, err) < 0) ||
                 rewrite_upper(&changes, err) < 0))
        return unless_full(err);
    if (live)
        changes_keep_originals(&changes);
    changes_name_diverged(&changes, &shares->diverged);
    for (size_t i = 0; i < changes.count && live; i++)
        if (changes.items[i]->behind && !changes.items[i]->base.released)
            strv_add(&survey->share->touched, changes.items[i]->path);
    AUTO_FREE char *path = share_state_path(shares, survey->share, "census");
    AUTO_FREE char *amendments = share_state_path(shares, survey->share, "amendments");
    if (shares->watch.fd >= 0)
        host_index_arrange(&survey->host_index);
    if (write_baseline(&changes, ONLY_KEPT, err) < 0 ||
        host_index_write(&survey->host_index, shares->store->fd, path, shares->record->persistent,
                         err) < 0)
        return unless_full(err);
    unlinkat(shares->store->fd, amendments, 0);
    return 0;
}
