#include "cowfold/project/follow.h"

#include <fcntl.h>
#include <sys/inotify.h>

#include "changes.h"
#include "cowfold/base/clock.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/log.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "git_live.h"

#define ANNOUNCED_SIZE_MOST MIB
#define ANNOUNCED_COST_LEAST (16 * KIB)

/* A build on the host must not fill the store. What is not announced still shows. */
static bool affords(struct follow *follow, const struct change *change)
{
    int64_t size = change->before.status.st_size;
    int64_t cost = size > ANNOUNCED_COST_LEAST ? size : ANNOUNCED_COST_LEAST;
    if (size > ANNOUNCED_SIZE_MOST || cost > follow->credit)
        return false;
    follow->credit -= cost;
    return true;
}

/* Announcing it would copy up a directory that the host has replaced, which may then not be
 * announced itself, and so would stay. */
static bool is_beneath_file(const struct change *change)
{
    for (const struct change *above = change->parent; above; above = above->parent)
        if (above->before.status.st_mode && !S_ISDIR(above->before.status.st_mode))
            return true;
    return false;
}

static void show(struct follow *follow, struct changes *changes, struct change *change)
{
    struct err why;
    if (!change->behind || change->in_git ||
        (change->untouched && (is_beneath_file(change) || !affords(follow, change))))
        return;
    struct share *project = share_find(follow->shares, SHARE_PROJECT);
    if (changes_show_host(changes, change, follow->view, &why) < 0) {
        if (why.number == EAGAIN && !change->untouched)
            strv_add(&project->touched, change->path);
        return;
    }
    if (!follow->has_job || !S_ISREG(change->before.status.st_mode))
        return;
    AUTO_CLOSE int file = fd_open_beneath(project->mount, change->path, O_PATH, 0);
    if (file >= 0)
        watch_add(&follow->shares->watch, file, IN_ACCESS | IN_MODIFY | IN_ATTRIB | IN_ONESHOT,
                  follow->unread_owner, change->path);
    if (follow->shares->watch.fd < 0)
        strv_add(&follow->new_suspect, change->path);
}

/* The base of a path moves on only once the sandbox can no longer get an older version. */
static void check_shown(struct follow *follow, struct share *project, struct change *change)
{
    const struct stat *host = &change->before.status;
    struct stat shown = {0};
    if (path_status(project->mount, change->path, &shown) < 0 && !path_is_absent(errno))
        return;
    if (shown.st_mode != host->st_mode ||
        (!S_ISDIR(host->st_mode) && clock_file_changed(&shown) != clock_file_changed(host))) {
        strv_add(&project->touched, change->path);
        return;
    }
    if (follow->has_job && S_ISREG(host->st_mode) && change->base.inode != INODE_ABSENT)
        strv_add(&follow->new_suspect, change->path);
    changes_rebase(change, 0);
}

static bool is_replaced_directory(const struct change *change)
{
    uint64_t was = change->stored.inode;
    return S_ISDIR(change->before.status.st_mode) && !change->in_git && !change->hidden &&
           was != INODE_ABSENT && was != INODE_UNKNOWN && was != change->before.status.st_ino;
}

static void show_all(struct follow *follow, struct changes *changes, bool forget)
{
    struct share *project = share_find(follow->shares, SHARE_PROJECT);
    for (size_t i = 0; i < changes->count; i++)
        if (is_replaced_directory(changes->items[i]))
            follow->view->release(follow->shares, project, changes->items[i]->path);
    for (size_t i = changes->count; i-- > 0;)
        if (!changes->items[i]->before.status.st_mode)
            show(follow, changes, changes->items[i]);
    for (size_t i = 0; i < changes->count; i++) {
        struct change *change = changes->items[i];
        if (change->before.status.st_mode)
            show(follow, changes, change);
        forget |= change->behind && change->untouched;
    }
    if (!forget || follow->view->forget(project) < 0)
        return;
    for (size_t i = 0; i < changes->count; i++)
        if (changes->items[i]->behind && changes->items[i]->untouched && !changes->items[i]->in_git)
            check_shown(follow, project, changes->items[i]);
}

static int follow_project(struct follow *follow, const struct survey *survey, struct err *err)
{
    struct share *project = survey->share;
    AUTO_STRV struct strv touched = project->touched;
    project->touched = (struct strv){0};
    strv_add_all(&follow->written, &touched);
    strv_add_all(&follow->written, &follow->blind);
    strv_sort(&follow->blind);
    path_sort(&follow->written, true);
    /* So that a file which is read now cannot change again and keep its ctime. */
    if (touched.count > 0)
        clock_file_wait_past(clock_file_now());
    const struct changes_scope scope = {.only = follow->all_written ? NULL : &follow->written,
                                        .also = &touched,
                                        .shallow = true,
                                        .watch = &follow->shares->watch};
    AUTO_CHANGES struct changes changes = {0};
    if (changes_collect(follow->shares, &scope, &changes, err) < 0)
        return -1;
    for (size_t i = 0; i < changes.count; i++)
        if (strv_contains_sorted(&follow->blind, changes.items[i]->path) ||
            strv_contains_sorted(&follow->suspect, changes.items[i]->path))
            changes_doubt_base(&changes, changes.items[i]);
    changes_keep_originals(&changes);
    /* A directory may have been replaced by another. And a look finds no path that has gone, but it
     * does find the directory that held it. */
    bool forget = survey->top_changed;
    STRV_FOREACH (path, &touched) {
        const struct change *change = changes_find(&changes, path);
        forget |= change && !change->in_git && S_ISDIR(change->before.status.st_mode);
    }
    if (project->mount >= 0)
        show_all(follow, &changes, forget);
    changes_name_diverged(&changes, &follow->shares->diverged);
    return changes_write_baseline(&changes, err);
}

int follow_pass(struct follow *follow, struct err *err)
{
    struct shares *shares = follow->shares;
    bool git_moved = false;
    for (struct share *share = shares->items; share < shares->items + shares->count; share++) {
        struct survey survey = {.shares = shares, .share = share, .source = -1};
        AUTO_STRV struct strv secrets = {0};
        struct err why;
        if (share_follows_host(share) && (share->touched.count > 0 || follow->since) &&
            share_scan_touched(&survey, follow->since, &secrets, err) < 0)
            return -1;
        git_moved |= git_live_is_touched(share);
        /* A base that is not kept is a conflict later, and no reason to refuse a command now. */
        if (share->role == SHARE_PROJECT && share->spec.mode == MODE_OVERLAY &&
            follow_project(follow, &survey, &why) < 0)
            log_line(LOG_INFO, "cannot follow the project: %s", why.cause);
        else if (share->role == SHARE_PROJECT && git_moved && share->touched.count == 0)
            git_live_follow(shares, follow->view);
        /* Of any other overlay, the keeper needs to know only that it is out of date. */
        if (survey.top_changed && share->role != SHARE_PROJECT)
            strv_add(&share->touched, "");
        strv_done(&share->found.hidden);
        strv_add_all(&share->found.hidden, &secrets);
    }
    return 0;
}
