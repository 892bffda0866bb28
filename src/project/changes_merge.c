/* A file that both sides have changed: merging it for the host, and bringing the host's edits into
 * the sandbox. */
#include "changes.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>

#include "cowfold/base/clock.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "cowfold/git/merge.h"

#define TEXT_MOST (16 * MIB)

/* Whether it is text, or nothing at all, and is still what `node` describes. */
static bool read_text(const struct tree_node *node, const char *path, struct buf *text)
{
    struct err why;
    if (!S_ISREG(node->status.st_mode) || node->status.st_size > TEXT_MOST)
        return !node->status.st_mode;
    AUTO_CLOSE int fd = tree_node_open(node, path, &why);
    return fd >= 0 && file_read_fd(fd, path, TEXT_MOST, text, &why) == 0 &&
           tree_node_check(node, path, &why) == 0 && strlen(buf_text(text)) == text->length;
}

enum merge_outcome {
    MERGE_FAILED = -1,
    MERGE_CLEAN,
    MERGE_MARKED,
    MERGE_NOT_TEXT
};

/* Fills change->merge. Sets *old_mode if the base is a known file. */
static enum merge_outcome merge(const struct changes *changes, struct change *change,
                                mode_t *old_mode, struct err *err)
{
    AUTO_BUF struct buf base = {0}, own = {0}, host = {0};
    struct original original;
    bool both = change->before.status.st_mode && change->after.status.st_mode;
    bool based = both && changes_find_original(changes, change, &original) &&
                 S_ISREG(original.node.status.st_mode);
    *old_mode = based ? original.node.status.st_mode : 0;
    if (!change->after.status.st_mode || !read_text(&change->after, change->path, &own) ||
        !read_text(&change->before, change->path, &host))
        return MERGE_NOT_TEXT;
    based = based && read_text(&original.node, change->path, &base);
    return merge_texts(based ? &base : NULL, &own, &host, &change->merge, err);
}

void changes_try_merge(const struct changes *changes, struct change *change)
{
    mode_t host = change->before.status.st_mode, old_mode;
    struct err why;
    if (!change->conflict || change->in_git || !S_ISREG(host))
        return;
    enum merge_outcome outcome = merge(changes, change, &old_mode, &why);
    change->merges = outcome == MERGE_CLEAN && old_mode == host;
    change->conflict = !change->merges;
    change->lacks_program = outcome == MERGE_FAILED;
    if (!change->merges)
        buf_done(&change->merge);
}

bool changes_is_merged_already(const struct change *change)
{
    AUTO_BUF struct buf host = {0};
    return change->merges && change->before.status.st_mode == change->after.status.st_mode &&
           read_text(&change->before, change->path, &host) &&
           text_equal(buf_text(&host), buf_text(&change->merge));
}

void changes_doubt_base(const struct changes *changes, struct change *change)
{
    AUTO_BUF struct buf base = {0}, own = {0};
    struct original original;
    if (!change->differs ||
        (change->after.status.st_mode && changes_find_original(changes, change, &original) &&
         read_text(&original.node, change->path, &base) &&
         read_text(&change->after, change->path, &own) &&
         text_after(buf_text(&own), buf_text(&base))))
        return;
    change->base = (struct baseline_entry){.inode = INODE_UNKNOWN};
    change->conflict = true;
}

bool changes_is_unresolved(const struct changes *changes, const struct change *change)
{
    AUTO_BUF struct buf own = {0}, host = {0};
    if (text_ends_with(change->path, CHANGES_BESIDE))
        return !change->before.status.st_mode;
    if (!changes->synced)
        return false;
    AUTO_FREE char *beside = string_format("%s" CHANGES_BESIDE, change->path);
    const struct change *other = changes_find(changes, beside);
    if (other && other->after.status.st_mode)
        return true;
    read_text(&change->after, change->path, &own);
    read_text(&change->before, change->path, &host);
    return merge_count_markers(&own) > merge_count_markers(&host);
}

static struct view_edit edit_of(const struct changes *changes, const struct change *change)
{
    struct view_edit edit = {change->path, .wanted = change->before.status, .content = -1};
    if (change->after.layer == changes->stack.layers[changes->stack.count - 1])
        edit.own = change->after.status;
    return edit;
}

/* Keeps the host's version as the original of `base`. It can then be read at leisure. */
static int keep_host(const struct changes *changes, const struct change *change,
                     struct original *kept, struct err *err)
{
    const struct stat *host = &change->before.status, *own = &change->after.status;
    struct change next = *change;
    changes_rebase(&next, 0);
    /* Within one tick, a file can change again and keep its ctime. */
    if ((!S_ISDIR(host->st_mode) && clock_file_changed(host) > changes->started) ||
        (!S_ISDIR(own->st_mode) && clock_file_changed(own) > changes->started)) {
        errno = EAGAIN;
        return err_errno(err, NULL, "it is being written");
    }
    if (originals_keep(&changes->originals, change->path, &next.base, &change->before, err) < 0)
        return -1;
    originals_find(&changes->originals, change->path, &next.base, kept);
    return 0;
}

static int write_edit(const struct changes *changes, const struct view_operations *view,
                      const struct view_edit *edit, struct err *err)
{
    if (view->write(changes->shares, changes->project, edit) == 0)
        return 0;
    return err_errno(
        err, NULL, errno == EAGAIN ? "a process in the sandbox is writing it" : "cannot write it");
}

static int write_node(const struct changes *changes, const struct view_operations *view,
                      struct view_edit edit, const struct tree_node *node, struct err *err)
{
    AUTO_CLOSE int content = -1;
    AUTO_FREE char *link = NULL;
    mode_t mode = node->status.st_mode;
    if ((S_ISREG(mode) && (content = tree_node_open(node, edit.path, err)) < 0) ||
        (S_ISLNK(mode) && !(link = tree_node_link(node, edit.path, err))))
        return -1;
    edit.content = content;
    edit.link = link;
    return write_edit(changes, view, &edit, err);
}

int changes_show_host(const struct changes *changes, struct change *change,
                      const struct view_operations *view, struct err *err)
{
    struct original kept = {0};
    struct view_edit edit = edit_of(changes, change);
    edit.in_place = change->base.inode != INODE_ABSENT;
    if (keep_host(changes, change, &kept, err) < 0 ||
        write_node(changes, view, edit, &kept.node, err) < 0)
        return -1;
    changes_rebase(change, DELIVERED_UNSURE);
    return 0;
}

static int write_merge(const struct changes *changes, const struct change *change, mode_t mode,
                       const struct view_operations *view, struct err *err)
{
    struct view_edit edit = edit_of(changes, change);
    AUTO_CLOSE int content = memfd_create("merge", MFD_CLOEXEC);
    if (content < 0 || fd_write_all(content, change->merge.data, change->merge.length) < 0)
        return err_errno(err, NULL, "cannot hold the merge");
    edit.wanted = (struct stat){.st_mode = mode, .st_mtim.tv_nsec = UTIME_NOW};
    edit.content = content;
    return write_edit(changes, view, &edit, err);
}

/* Two versions that cannot be merged are both kept. Where the host has none, that one is empty. */
static int write_beside(const struct changes *changes, struct change *change,
                        const struct tree_node *host, const struct view_operations *view,
                        struct err *err)
{
    AUTO_FREE char *path = string_format("%s" CHANGES_BESIDE, change->path);
    const struct change *earlier = changes_find(changes, path);
    struct change beside = earlier ? *earlier : (struct change){.path = path};
    beside.before = change->before;
    if (!host->status.st_mode)
        return write_merge(changes, &beside, S_IFREG | 0644, view, err);
    return write_node(changes, view, edit_of(changes, &beside), host, err);
}

static int restore(const struct changes *changes, struct change *change,
                   const struct view_operations *view, struct err *err)
{
    struct change *above = change->parent;
    if (above && !above->after.status.st_mode && above->base.delivered != DELIVERED_UNSURE &&
        restore(changes, above, view, err) < 0)
        return -1;
    return changes_show_host(changes, change, view, err);
}

int changes_sync(const struct changes *changes, struct change *change,
                 const struct view_operations *view, struct err *err)
{
    mode_t host = change->before.status.st_mode, own = change->after.status.st_mode, old_mode;
    bool is_new = change->base.inode == INODE_ABSENT;
    struct original kept = {0};
    /* A directory that the sandbox needs is made again with the first file that is applied. */
    if (S_ISDIR(own) && !host) {
        changes_rebase(change, 0);
        return 0;
    }
    if (!own || (S_ISDIR(own) && S_ISDIR(host)))
        return restore(changes, change, view, err) < 0 ? -1 : !is_new;
    if (S_ISDIR(host))
        return err_set(err, ERR_POLICY, NULL, "the host has a directory there: rename yours");
    if (keep_host(changes, change, &kept, err) < 0)
        return -1;
    enum merge_outcome outcome = merge(changes, change, &old_mode, err);
    bool unresolved = changes_is_unresolved(changes, change);
    /* Markers within markers cannot be read. The base stays, so a later sync brings this edit. */
    if (outcome == MERGE_MARKED && unresolved)
        return 1;
    if (outcome == MERGE_FAILED ||
        (outcome != MERGE_NOT_TEXT
             ? write_merge(changes, change, host && own == old_mode ? host : own, view, err)
             : write_beside(changes, change, &kept.node, view, err)) < 0)
        return -1;
    changes_rebase(change, DELIVERED_UNSURE);
    return outcome != MERGE_CLEAN || unresolved;
}
