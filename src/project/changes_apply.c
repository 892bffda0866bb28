/* Carrying changes home: which may go, and in what order. A second run finds only what is left to
 * do. Writes come before removals, since a file that was renamed must not be missing under both
 * names.
 *
 * That must hold after a power cut too, so the names are on the disk before anything is removed.
 * Files wait in a batch, open and nameless, so that one sync serves them all and a kill leaves none
 * of them behind. */
#include "changes.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/text.h"
#include "delivery.h"
#include "rename_guess.h"
#include "unsafe_path.h"

#define BATCH_FILES_MOST 4096
#define BATCH_BYTES_MOST (256 * MIB) /* for which the host needs room beside the old files */

struct batch {
    struct pending *items;
    size_t count;
    size_t most;
    int64_t bytes;
};

struct applying {
    struct delivery delivery;
    const struct unsafe_paths *unsafe;
    bool allow_unsafe;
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
        return refuse(err, change->lacks_program ? DELIVERY_CONFLICT
                               ", and diff3, from diffutils, could not be run to merge it"
                                                 : DELIVERY_CONFLICT);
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

    return delivery_start(&applying->delivery, pending, link, err);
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
            each->file < 0 || delivery_finish(&applying->delivery, each,
                                              synced && each->device == first->device, &why) == 0;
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
    struct applying applying = {.delivery = {changes, .draft = draft},
                                .unsafe = &unsafe,
                                .allow_unsafe = allow_unsafe,
                                .refused = &refused,
                                .left_out = &left_out,
                                .batch.most = batch_size(),
                                .report = report,
                                .context = context};
    if (unsafe_paths_init(&unsafe, changes, err) < 0)
        return -1;
    applying.delivery.host = unsafe.host;
    if (fstat(unsafe.host, &applying.delivery.owner) < 0)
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
