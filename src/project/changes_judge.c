/* Which side has changed a path: the sandbox's version and the host's, against the original. */
#include "changes.h"

#include <fcntl.h>
#include <sys/xattr.h>

#include "cowfold/base/clock.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"

#define ORIGINAL_SIZE_MOST (64 * MIB)
/* For what the sandbox has removed or applied, which took it no room to do. */
#define SPARE_COUNT_MOST 2000
#define SPARE_SIZE_MOST (64 * MIB)
#define DIVERGED_MOST 100

/* Identifies a version of the sandbox's file. The sandbox cannot set a ctime. */
static uint64_t version_of(const struct stat *status)
{
    if (!status->st_mode || S_ISDIR(status->st_mode))
        return status->st_mode + 1;
    uint64_t mark = (uint64_t)clock_file_changed(status) ^ (uint64_t)status->st_ino << 40;
    return mark | (uint64_t)1 << 63;
}

bool changes_is_delivered(const struct change *change)
{
    return change->base.delivered == version_of(&change->after.status);
}

/* By its status alone, so its bytes may be the same all the same. */
static bool host_has_moved(const struct change *change)
{
    const struct stat *host = &change->before.status;
    const struct baseline_entry *base = &change->base;
    if (!host->st_mode || base->inode == INODE_ABSENT)
        return !host->st_mode != (base->inode == INODE_ABSENT);
    /* The number catches an old file that came here with its directory. */
    return clock_file_changed(host) > base->time ||
           (base->inode != INODE_UNKNOWN && base->inode != host->st_ino);
}

void changes_rebase(struct change *change, uint64_t delivered)
{
    const struct stat *host = &change->before.status;
    struct baseline_entry *base = &change->base;
    if (host_has_moved(change)) {
        base->time = clock_file_changed(host);
        base->inode = !host->st_mode                 ? INODE_ABSENT
                      : base->inode == INODE_UNKNOWN ? INODE_UNKNOWN
                                                     : host->st_ino;
    }
    base->delivered = delivered;
    base->emptied |= !S_ISDIR(host->st_mode);
    change->differs = change->conflict = change->behind = false;
}

void changes_mark_delivered(const struct changes *changes, struct change *change)
{
    const struct stat *own = &change->after.status;
    /* A file written in this very tick could be written again and keep its ctime. */
    bool at_rest =
        !own->st_mode || S_ISDIR(own->st_mode) || clock_file_changed(own) <= changes->started;
    /* Whoever wrote it, the sandbox's own copy may now be dropped. */
    change->unflushed |= host_has_moved(change) && !S_ISDIR(own->st_mode) &&
                         change->base.delivered != DELIVERED_UNSURE;
    changes_rebase(change, at_rest ? version_of(own) : DELIVERED_UNSURE);
    if (!change->merges)
        return;
    /* The sandbox has yet to see the merge, so its own version is the base: one that the host has
     * moved on from. */
    change->base.time = clock_file_changed(&change->before.status) - 1;
    originals_keep(&changes->originals, change->path, &change->base, &change->after,
                   &(struct err){0});
}

bool changes_find_original(const struct changes *changes, const struct change *change,
                           struct original *original)
{
    if (originals_find(&changes->originals, change->path, &change->base, original))
        return true;
    if (!changes->pinned || change->base.time != changes->baseline.host_index.time)
        return false;
    original->node = (struct tree_node){.layer = *changes->pinned};
    return path_status(*changes->pinned, change->path, &original->node.status) == 0;
}

static bool is_torn(const struct change *change)
{
    if (!S_ISREG(change->after.status.st_mode))
        return false;
    AUTO_CLOSE int fd = tree_node_open(&change->after, change->path, &(struct err){0});
    return fgetxattr(fd, VIEW_TORN, NULL, 0) >= 0;
}

/* The host's file has moved, and the two sides disagree. */
static void judge_both(const struct changes *changes, struct change *change)
{
    mode_t host = change->before.status.st_mode, own = change->after.status.st_mode;
    struct original original;
    if (is_torn(change))
        change->base = (struct baseline_entry){.inode = INODE_UNKNOWN};
    bool known =
        (!change->in_git || changes->pinned) && changes_find_original(changes, change, &original);
    /* What the host has added to a directory is in the way of its removal. */
    bool in_the_way = !own && change->base.inode == INODE_ABSENT && change->parent &&
                      change->parent->differs && !S_ISDIR(change->parent->after.status.st_mode) &&
                      !changes->pinned;
    bool unchanged = known ? tree_node_same(&original.node, &change->after, change->path)
                           : S_ISDIR(own) && !host && !change->in_git;
    change->behind = changes_is_delivered(change) || (unchanged && !in_the_way);
    change->differs = !change->behind;
    /* A directory is removed only once it is empty, so its entries speak for it. */
    bool hollow = S_ISDIR(host) && !S_ISDIR(own) && change->base.inode != INODE_ABSENT &&
                  (!known || S_ISDIR(original.node.status.st_mode));
    change->conflict = change->differs && !hollow &&
                       !(known && tree_node_same(&original.node, &change->before, change->path));
}

static bool is_as_given(const struct changes *changes, const struct change *change)
{
    struct original original;
    return change->base.delivered && S_ISREG(change->after.status.st_mode) &&
           changes_find_original(changes, change, &original) &&
           tree_node_same(&original.node, &change->after, change->path);
}

void changes_judge(const struct changes *changes, struct change *change, bool thorough)
{
    const struct stat *own = &change->after.status;
    bool moved = host_has_moved(change);
    if (change->hidden) {
        bool is_own = own->st_mode && !is_as_given(changes, change);
        change->retained = is_own && S_ISREG(own->st_mode) && changes_is_delivered(change);
        change->differs = is_own && !change->retained;
        if (change->differs)
            change->before.status = (struct stat){0};
    } else if (change->untouched) {
        change->behind = moved;
    } else if (change->too_deep) {
        change->differs = true;
        change->conflict = moved;
    } else if (moved || !changes_is_delivered(change)) {
        bool compare = thorough || moved || change->base.delivered == DELIVERED_UNSURE ||
                       !S_ISREG(own->st_mode) || own->st_size > ORIGINAL_SIZE_MOST;
        change->differs = true;
        if (compare && tree_node_same(&change->before, &change->after, change->path))
            changes_mark_delivered(changes, change);
        else if (moved)
            judge_both(changes, change);
    }
}

void changes_keep_originals(const struct changes *changes)
{
    int64_t spare_count = 0, spare_size = 0;
    for (size_t i = 0; i < changes->count; i++) {
        const struct change *change = changes->items[i];
        const struct stat *host = &change->before.status;
        if (!host->st_mode || change->hidden || change->in_git || change->untouched ||
            change->base.released || host->st_size > ORIGINAL_SIZE_MOST || host_has_moved(change) ||
            (changes->pinned && change->base.time == changes->baseline.host_index.time))
            continue;
        bool spare = !change->after.status.st_mode || !change->differs;
        if (spare &&
            (spare_count == SPARE_COUNT_MOST || spare_size + host->st_size > SPARE_SIZE_MOST))
            continue;
        spare_count += spare;
        spare_size += spare ? host->st_size : 0;
        originals_keep(&changes->originals, change->path, &change->base, &change->before,
                       &(struct err){0});
    }
}

bool changes_is_listed(const struct change *change)
{
    return change->differs && !change->implied;
}

void changes_name_diverged(const struct changes *changes, struct strv *names)
{
    for (size_t i = 0; i < changes->count && names->count < DIVERGED_MOST; i++) {
        const struct change *change = changes->items[i];
        if (change->conflict && !change->in_git && changes_is_listed(change))
            strv_format(names, "%llx/%s",
                        (unsigned long long)clock_file_changed(&change->before.status),
                        change->path);
    }
}
