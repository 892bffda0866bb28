/* Showing an idle sandbox the host's plain edits, at a cost that follows those edits alone. The
 * mount stays, and with it all that the kernel has cached: only the edited names are forgotten.
 * Whatever bears on hiding or on git's state is left to a new mount, as is any doubt. */
#include "cowfold/linux/filesystem.h"
#include "cowfold/project/follow.h"

#include <fcntl.h>
#include <string.h>
#include <sys/inotify.h>

#include "changes.h"
#include "cowfold/base/clock.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "git_state.h"

#define AMENDMENTS_MOST 4096 /* every lookup passes them all */

static bool is_near_any(const struct strv *paths, const char *path)
{
    STRV_FOREACH (each, paths)
        if (path_within(path, each) || path_within(each, path))
            return true;
    return false;
}

/* A link may complete the way from a secret's name to the file that holds it. */
static bool is_plain(const struct share *share, int source, const char *path)
{
    struct stat status = {0};
    AUTO_FREE char *names = string_format("/%s/", path);
    if (!*path || (path_status(source, path, &status) < 0 && !path_is_absent(errno)))
        return false;
    return !S_ISLNK(status.st_mode) && !strstr(names, "/.git/") &&
           !path_is_near(&share->found.hidden, path) && !is_near_any(&share->found.excused, path) &&
           !is_near_any(&share->found.replaced, path) && !is_near_any(&share->found.decisive, path);
}

static bool are_plain(const struct share *share, int source)
{
    STRV_FOREACH (path, &share->touched)
        if (!is_plain(share, source, path))
            return false;
    return true;
}

/* A mere `git status` on the host takes the index's lock, and may refresh the index. An overlay
 * shows neither. */
static void pass_over_refresh(const struct shares *shares, struct share *project)
{
    const struct git_repository repository = {shares, project, ".git"};
    AUTO_STRV struct strv moved = {0};
    if (!strv_contains(&project->found.replaced, ".git/index.lock"))
        return;
    strv_remove(&project->touched, ".git/index.lock");
    if (strv_contains(&project->touched, ".git/index") && project->found.excused.count == 0 &&
        git_state_list_moved(&repository, &moved, &(struct err){0}) == 0 && moved.count == 0)
        strv_remove(&project->touched, ".git/index");
}

/* Adds what is in each new directory to `touched`. Returns 1 if all of them are plain. */
static int scan(struct shares *shares, struct share *share, struct err *err)
{
    struct survey survey = {.shares = shares, .share = share, .source = -1};
    AUTO_STRV struct strv secrets = {0};
    AUTO_CLOSE int source = share_open_source(share, err);
    if (source < 0)
        return -1;
    if (!are_plain(share, source))
        return 0;
    int result = share_scan_touched(&survey, 0, &secrets, err);
    strv_done(&survey.repositories);
    if (result < 0)
        return -1;
    return secrets.count == 0 && shares->watch.fd >= 0 &&
           share->touched.count <= FOLLOW_IDLE_MOST && are_plain(share, source);
}

/* Whether the sandbox is to see the host's version, or has good reason not to. */
static bool can_stay(const struct change *change)
{
    const struct stat *host = &change->before.status;
    bool is_directory = S_ISDIR(host->st_mode);
    if (change->hidden || change->in_git || change->covered ||
        (is_directory && change->stored.emptied))
        return false;
    if (!change->untouched)
        return is_directory ? change->merged && !change->differs && !change->behind
                            : change->differs && !S_ISDIR(change->after.status.st_mode);
    /* No event names the other links to a file. */
    if (!is_directory)
        return host->st_nlink <= 1;
    return change->base.inode == INODE_ABSENT || change->base.inode == host->st_ino;
}

static int append(const struct changes *changes, const struct buf *amendments, struct err *err)
{
    AUTO_FREE char *path = share_state_path(changes->shares, changes->project, "amendments");
    AUTO_CLOSE int fd =
        fd_open_beneath(changes->shares->store->fd, path, O_WRONLY | O_CREAT | O_APPEND, 0600);
    if (fd < 0 || fd_write_all(fd, buf_text(amendments), amendments->length) < 0)
        return err_errno(err, NULL, "cannot amend the list of the host's files");
    return 0;
}

/* A directory that was there is only on the way to an edit. */
static bool is_stale(const struct change *change)
{
    mode_t host = change->before.status.st_mode;
    bool was_absent = change->base.inode == INODE_ABSENT;
    return change->untouched && (S_ISDIR(host) ? was_absent : host || !was_absent);
}

/* So that a whiteout which a kill leaves behind is taken for no change of the sandbox's. */
static int disown_whiteouts(const struct changes *changes, struct err *err)
{
    AUTO_BUF struct buf amendments = {0};
    const struct baseline_entry passing = {.inode = INODE_UNKNOWN, .delivered = DELIVERED_REMOVAL};
    for (size_t i = 0; i < changes->count; i++)
        if (is_stale(changes->items[i]))
            baseline_amend(&changes->baseline, changes->items[i]->path, &passing, &amendments);
    return append(changes, &amendments, err);
}

/* A directory that has come into the upper layer is as one that the sandbox has written in. It may
 * have come from a snapshot's layer. */
static int adopt_directory(struct follow *follow, const struct changes *changes,
                           const struct change *change, struct err *err)
{
    AUTO_CLOSE int dir = fd_open_beneath(changes->stack.layers[changes->stack.count - 1],
                                         change->path, O_PATH | O_DIRECTORY, 0);
    struct tree_node copy = {.layer = -1};
    if (dir < 0 && errno == ENOENT)
        return 0;
    if (dir < 0 || fstat(dir, &copy.status) < 0)
        return err_errno(err, NULL, "cannot open '%s' in the store", change->path);
    watch_add(&follow->shares->watch, dir, IN_CREATE | IN_MOVED_TO, SHARE_UPPER, change->path);
    if (!change->untouched)
        return 0;
    return originals_keep(&changes->originals, change->path, &change->base, &copy, err);
}

static bool is_shown(const struct share *project, const struct change *change)
{
    const struct stat *host = &change->before.status;
    struct stat shown = {0};
    if (path_status(project->mount, change->path, &shown) < 0 && !path_is_absent(errno))
        return false;
    return shown.st_mode == host->st_mode &&
           (S_ISDIR(host->st_mode) || clock_file_changed(&shown) == clock_file_changed(host));
}

/* The base of a path moves on only once the sandbox can no longer get an older version. */
static int rebase_all(struct follow *follow, struct changes *changes, struct err *err)
{
    AUTO_BUF struct buf amendments = {0};
    int64_t latest = 0;
    for (size_t i = 0; i < changes->count; i++) {
        struct change *change = changes->items[i];
        if (is_stale(change)) {
            changes_rebase(change, 0);
            change->base.emptied = false;
            baseline_amend(&changes->baseline, change->path, &change->base, &amendments);
            latest = change->base.time > latest ? change->base.time : latest;
        }
        if (S_ISDIR(change->before.status.st_mode) &&
            adopt_directory(follow, changes, change, err) < 0)
            return -1;
    }
    /* So that a file which the sandbox reads cannot change again and keep its ctime. */
    if (!filesystem_has(changes->stack.layers[0], FILESYSTEM_FINE_TIMES))
        clock_file_wait_past(latest);
    return append(changes, &amendments, err);
}

static void add_with_ancestors(struct strv *all, const struct strv *paths)
{
    STRV_FOREACH (path, paths) {
        for (const char *end = strchr(path, '/'); end; end = strchr(end + 1, '/'))
            strv_add_owned(all, string_copy_n(path, (size_t)(end - path)));
        strv_add(all, path);
    }
    path_sort(all, false);
}

static int show_project(struct follow *follow, struct share *project, struct err *err)
{
    AUTO_STRV struct strv all = {0};
    AUTO_CHANGES struct changes changes = {0};
    add_with_ancestors(&all, &project->touched);
    path_sort(&project->touched, true);
    const struct changes_scope scope = {.only = &project->touched, .also = &all};
    if (project->mount < 0)
        return 0;
    if (changes_collect(follow->shares, &scope, &changes, err) < 0)
        return -1;
    if (changes.count != all.count ||
        baseline_count_amendments(&changes.baseline) > AMENDMENTS_MOST)
        return 0;
    /* An amendment says nothing of a path that has an entry of its own. */
    for (size_t i = 0; i < changes.count; i++)
        if (!can_stay(changes.items[i]) ||
            (changes.items[i]->entered && is_stale(changes.items[i])))
            return 0;
    if (disown_whiteouts(&changes, err) < 0)
        return -1;
    for (size_t i = 0; i < changes.count; i++)
        if (is_stale(changes.items[i]) &&
            follow->view->forget_name(follow->shares, project, changes.items[i]->path) < 0)
            return 0;
    for (size_t i = 0; i < changes.count; i++)
        if (changes.items[i]->untouched && !is_shown(project, changes.items[i]))
            return 0;
    changes_name_diverged(&changes, &follow->shares->diverged);
    return rebase_all(follow, &changes, err) < 0 ? -1 : 1;
}

int follow_idle(struct follow *follow, struct err *err)
{
    struct shares *shares = follow->shares;
    for (struct share *share = shares->items; share < shares->items + shares->count; share++) {
        bool is_overlay = share->role == SHARE_PROJECT && share->spec.mode == MODE_OVERLAY;
        path_sort(&share->touched, false);
        if (is_overlay)
            pass_over_refresh(shares, share);
        if (share->touched.count == 0)
            continue;
        /* What a writable bind must guard depends on more than names. */
        if (share->role == SHARE_REPOSITORY || (!is_overlay && share->spec.mode != MODE_RO))
            return 0;
        int shown = scan(shares, share, err);
        if (shown > 0 && is_overlay)
            shown = show_project(follow, share, err);
        if (shown <= 0)
            return shown;
    }
    return 1;
}
