/* Finding a project's changes, and judging each against the baseline. */
#include "changes.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "cowfold/base/clock.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"

#define PATH_BYTES_MAX (256 * MIB)

struct collector {
    struct changes *changes;
    struct baseline baseline;
    struct hide_rules rules;
    int pinned;
    bool thorough;
    size_t capacity;
    int64_t path_bytes;
    char *const *next_hidden; /* the walk passes the survey's hidden paths in their order */
};

static void collector_done(struct collector *collector)
{
    baseline_done(&collector->baseline);
    hide_rules_done(&collector->rules);
    fd_close(&collector->pinned);
}

void changes_done(struct changes *changes)
{
    for (size_t i = 0; i < changes->count; i++) {
        free(changes->items[i]->path);
        free(changes->items[i]);
    }
    for (size_t i = 0; i < changes->stack.count; i++)
        fd_close(&changes->stack.layers[i]);
    free(changes->items);
    free(changes->stack.layers);
    *changes = (struct changes){0};
}

/* Identifies a version of the sandbox's file. The sandbox cannot set a ctime. */
static uint64_t version_of(const struct stat *status)
{
    if (!status->st_mode || S_ISDIR(status->st_mode))
        return status->st_mode + 1;
    return ((uint64_t)clock_file_changed(status) ^ (uint64_t)status->st_ino << 40) | (uint64_t)1
                                                                                         << 63;
}

bool changes_is_delivered(const struct change *change)
{
    return change->base.delivered == version_of(&change->after.status);
}

void changes_mark_delivered(const struct changes *changes, struct change *change)
{
    const struct stat *host = &change->before.status;
    const struct stat *own = &change->after.status;
    /* A file written in this very tick could be written again and keep its ctime. */
    bool at_rest =
        !own->st_mode || S_ISDIR(own->st_mode) || clock_file_changed(own) <= changes->started;
    bool numbered = change->base.inode != INODE_UNKNOWN;
    change->base = (struct baseline_entry){
        .time = clock_file_changed(host),
        .inode = !host->st_mode ? INODE_ABSENT
                 : numbered     ? host->st_ino
                                : INODE_UNKNOWN,
        .delivered = at_rest ? version_of(own) : 0,
    };
    change->differs = change->conflict = false;
}

static bool host_has_changed(const struct change *change)
{
    const struct stat *host = &change->before.status;
    const struct baseline_entry *base = &change->base;
    if (!host->st_mode || base->inode == INODE_ABSENT)
        return !host->st_mode != (base->inode == INODE_ABSENT);
    /* A directory is removed only once it is empty, so its entries speak for it. */
    if (S_ISDIR(host->st_mode) && !S_ISDIR(change->after.status.st_mode))
        return false;
    /* The number catches an old file that came here with its directory. */
    return clock_file_changed(host) > base->time ||
           (base->inode != INODE_UNKNOWN && base->inode != host->st_ino);
}

/* A pinned tree is the original, so it can show that only one side has really changed. */
static void consult_pinned(const struct collector *collector, struct change *change)
{
    struct tree_node original = {.layer = collector->pinned};
    if (path_status(collector->pinned, change->path, &original.status) < 0 &&
        !path_is_absent(errno))
        return;
    if (tree_node_same(&original, &change->after, change->path))
        change->differs = change->conflict = false;
    else if (tree_node_same(&original, &change->before, change->path))
        change->conflict = false;
}

static void judge(const struct collector *collector, struct change *change)
{
    if (change->hidden) {
        change->differs = change->after.status.st_mode != 0;
        if (change->differs)
            change->before.status = (struct stat){0};
        return;
    }
    if (changes_is_delivered(change) && !change->too_deep)
        return;
    change->differs = true;
    change->conflict = host_has_changed(change);
    bool compare =
        collector->thorough || change->conflict || !S_ISREG(change->after.status.st_mode);
    if (compare && !change->too_deep &&
        tree_node_same(&change->before, &change->after, change->path))
        changes_mark_delivered(collector->changes, change);
    else if (change->conflict && collector->pinned >= 0 && !change->base.delivered)
        consult_pinned(collector, change);
}

static bool is_hidden(struct collector *collector, const struct change *change)
{
    char *const **next = &collector->next_hidden;
    while (*next && **next && path_compare(**next, change->path) < 0)
        ++*next;
    mode_t host = change->before.status.st_mode;
    if ((*next && text_equal(**next, change->path)) ||
        (host && hide_judge(&collector->rules, change->path, S_ISDIR(host))))
        return true;
    /* Our own paths need not exist, and a link above one would lead it elsewhere. */
    STRV_FOREACH (private, &collector->rules.private)
        if (text_equal(private, change->path) ||
            (path_within(private, change->path) && S_ISLNK(change->after.status.st_mode)))
            return true;
    return false;
}

static bool is_mount_point(const struct shares *shares, const char *path)
{
    for (size_t i = 0; i < shares->count; i++)
        if (text_equal(path_within(shares->items[i].spec.target, WORKSPACE), path))
            return true;
    return false;
}

static int add(struct collector *collector, const struct tree_entry *entry,
               const struct baseline_entry *base, struct err *err)
{
    struct changes *changes = collector->changes;
    collector->path_bytes += (int64_t)strlen(entry->path);
    if (changes->count == CHANGES_MAX || collector->path_bytes > PATH_BYTES_MAX)
        return err_set(err, ERR_ARGUMENT, "Remove generated files in the sandbox, and try again.",
                       "the changes exceed the limit of %d paths or 256 MiB of names", CHANGES_MAX);
    struct change *parent = changes->count ? changes->items[changes->count - 1] : NULL;
    while (parent && !path_within(entry->path, parent->path))
        parent = parent->parent;
    if (is_mount_point(changes->shares, entry->path)) {
        if (parent)
            parent->implied = true;
        return TREE_SKIP;
    }
    if (changes->count == collector->capacity) {
        collector->capacity = 2 * collector->capacity + 64;
        changes->items = memory_resize(changes->items, collector->capacity, sizeof(void *));
    }
    struct change *change = changes->items[changes->count++] = memory_new(sizeof *change);
    *change = (struct change){string_copy(entry->path),
                              entry->before,
                              entry->after,
                              *base,
                              parent,
                              entry->merged,
                              entry->covered,
                              .too_deep = entry->too_deep};
    change->hidden = is_hidden(collector, change);
    judge(collector, change);
    return change->hidden ? TREE_SKIP : 0;
}

/* Delivered paths that the walk does not meet, up to `path` or to the end. A file that was added,
 * applied and removed again leaves no whiteout if the sandbox's lower tree never showed it. And a
 * removal that was applied must be remembered for as long as the host index lists that file. */
static int add_unvisited(struct collector *collector, const char *path, struct err *err)
{
    const char *next;
    while ((next = baseline_peek(&collector->baseline)) &&
           (!path || path_compare(next, path) < 0)) {
        struct baseline_entry base = baseline_find(&collector->baseline, next);
        struct tree_entry entry = {next, .before.layer = collector->changes->stack.layers[0]};
        if (!base.delivered || base.released)
            continue;
        if (base.inode != INODE_ABSENT &&
            path_status(entry.before.layer, next, &entry.before.status) < 0) {
            if (path_is_absent(errno))
                continue;
            return err_errno(err, NULL, "cannot examine '%s'", next);
        }
        if (add(collector, &entry, &base, err) < 0)
            return -1;
    }
    return 0;
}

static int visit(const struct tree_entry *entry, void *context, struct err *err)
{
    struct collector *collector = context;
    if (add_unvisited(collector, entry->path, err) < 0)
        return -1;
    struct baseline_entry base = baseline_find(&collector->baseline, entry->path);
    base.released = 0;
    return add(collector, entry, &base, err);
}

/* Children come after their parent, so going backwards finishes each before it is looked at. */
static void relate(const struct changes *changes)
{
    for (size_t i = changes->count; i-- > 0;) {
        struct change *change = changes->items[i];
        struct change *parent = change->parent;
        change->implied &= !change->before.status.st_mode != !change->after.status.st_mode;
        if (!parent)
            continue;
        parent->implied |= change->differs || change->implied;
        /* Removing a directory does not remove what the sandbox never saw in it. */
        if (!change->differs && change->before.status.st_mode && !parent->after.status.st_mode)
            parent->differs = parent->conflict = false;
    }
}

static int open_stack(struct changes *changes, struct err *err)
{
    AUTO_STRV struct strv uppers = {0};
    struct tree_stack *stack = &changes->stack;
    share_state_paths(changes->shares, changes->project, "upper", &uppers);
    stack->layers = memory_resize(NULL, uppers.count + 1, sizeof(int));
    stack->lower_count = 1;
    if ((stack->layers[stack->count++] = share_open_source(changes->project, err)) < 0)
        return -1;
    STRV_FOREACH (path, &uppers)
        if ((stack->layers[stack->count++] =
                 share_open_stored(changes->shares->store->fd, path, err)) < 0)
            return -1;
    return 0;
}

static char *newest(const struct changes *changes, const char *leaf)
{
    AUTO_STRV struct strv paths = {0};
    share_state_paths(changes->shares, changes->project, leaf, &paths);
    return strv_pop(&paths);
}

static int open_records(struct collector *collector, struct err *err)
{
    const struct changes *changes = collector->changes;
    int store = changes->shares->store->fd;
    AUTO_FREE char *host_index = newest(changes, "census");
    AUTO_FREE char *baseline = newest(changes, "ledger");
    AUTO_FREE char *pinned =
        changes->project->spec.mode == MODE_COPY ? newest(changes, "pinned") : NULL;
    if (pinned && (collector->pinned = share_open_stored(store, pinned, err)) < 0)
        return -1;
    return baseline_read(&collector->baseline, store, host_index, baseline, err);
}

int changes_collect(const struct shares *shares, bool thorough, struct changes *changes,
                    struct err *err)
{
    const struct share *project = share_find(shares, SHARE_PROJECT);
    *changes = (struct changes){shares, project, .started = clock_file_passed()};
    AUTO(collector_done)
    struct collector collector = {changes, .pinned = -1, .thorough = thorough,
                                  .next_hidden = project->found.hidden.items};
    hide_rules_init(&collector.rules, &shares->record->settings.mounts, project->spec.source,
                    project->spec.target);
    if (open_stack(changes, err) < 0 || open_records(&collector, err) < 0 ||
        tree_diff_walk(&changes->stack, visit, &collector, err) < 0 ||
        add_unvisited(&collector, NULL, err) < 0)
        return -1;
    relate(changes);
    return 0;
}

bool changes_is_listed(const struct change *change)
{
    return change->differs && !change->implied;
}

const char *changes_kind(const struct change *change)
{
    if (!change->after.status.st_mode)
        return "deleted";
    return change->before.status.st_mode ? "modified" : "added";
}
