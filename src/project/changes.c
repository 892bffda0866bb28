/* Finding the paths of a project that a sandbox has touched. */
#include "changes.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>

#include "cowfold/base/clock.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"

#define PATH_BYTES_MAX (256 * MIB)

struct collector {
    struct changes *changes;
    const struct changes_scope *scope;
    struct hide_rules rules;
    char *draft;
    char *skipped; /* the latest path beneath which the walk did not go */
    size_t capacity;
    int64_t path_bytes;
    /* The walk passes these lists in their order. */
    char *const *next_hidden;
    char *const *next_only;
    char *const *next_also;
};

static void collector_done(struct collector *collector)
{
    hide_rules_done(&collector->rules);
    free(collector->draft);
    free(collector->skipped);
}

void changes_done(struct changes *changes)
{
    for (size_t i = 0; i < changes->count; i++) {
        buf_done(&changes->items[i]->merge);
        free(changes->items[i]->path);
        free(changes->items[i]);
    }
    for (size_t i = 0; i < changes->stack.count; i++)
        fd_close(&changes->stack.layers[i]);
    if (changes->pinned)
        fd_close(changes->pinned);
    baseline_done(&changes->baseline);
    originals_done(&changes->originals);
    free(changes->pinned);
    free(changes->items);
    free(changes->stack.layers);
    *changes = (struct changes){0};
}

static bool is_in_scope(struct collector *collector, const char *path)
{
    char *const **next = &collector->next_only;
    while (*next && **next && path_compare(**next, path) < 0 && !path_within(path, **next))
        ++*next;
    return !collector->scope->only ||
           (*next && **next && (path_within(path, **next) || path_within(**next, path)));
}

static void watch_upper(const struct collector *collector, const char *path)
{
    const struct tree_stack *stack = &collector->changes->stack;
    struct watch *watch = collector->scope->watch;
    if (!watch || watch->fd < 0)
        return;
    AUTO_CLOSE int dir = fd_open_beneath(stack->layers[stack->count - 1], *path ? path : ".",
                                         O_PATH | O_DIRECTORY, 0);
    if (dir >= 0)
        watch_add(watch, dir, IN_CREATE | IN_MOVED_TO, SHARE_UPPER, path);
}

static bool is_hidden(struct collector *collector, const struct change *change)
{
    char *const **next = &collector->next_hidden;
    while (*next && **next && path_compare(**next, change->path) < 0)
        ++*next;
    mode_t host = change->before.status.st_mode;
    /* A secret's name has a stand-in only if git shows it anyway. Any other stand-in lacks
     * something that the host's file has, such as a credential. */
    bool stands_in = strv_contains(&collector->changes->project->found.replaced, change->path);
    if ((*next && text_equal(**next, change->path)) ||
        (host && hide_judge(&collector->rules, change->path, S_ISDIR(host)) != stands_in))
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
               const struct baseline_entry *base, bool untouched, struct err *err)
{
    struct changes *changes = collector->changes;
    if (text_equal(path_name(entry->path), collector->draft))
        return TREE_SKIP;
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
                              *base,
                              parent,
                              entry->merged,
                              entry->covered,
                              entry->too_deep,
                              .untouched = untouched};
    change->entered = changes->baseline.source == BASE_ENTERED;
    if (parent && parent->stored.emptied) {
        change->base.emptied = true;
        if (base->time == changes->baseline.host_index.time || !change->entered)
            change->base.inode = INODE_ABSENT;
        change->stored = change->base;
    }
    change->hidden = is_hidden(collector, change);
    change->in_git =
        (parent && parent->in_git) || text_equal(path_name(entry->path), ".git") ||
        (untouched && (text_after(entry->path, ".git/") || strstr(entry->path, "/.git/"))) ||
        strv_contains(&changes->project->found.replaced, entry->path);
    changes_judge(changes, change, collector->scope->thorough);
    changes->synced |= change->differs && change->base.delivered == DELIVERED_UNSURE;
    return change->hidden ? TREE_SKIP : 0;
}

/* A path that the walk does not meet. If the sandbox was given a file there, it has removed it:
 * that leaves no whiteout where its lower tree never showed one. And a removal that was applied
 * must be remembered for as long as the host index lists that file. */
static int add_unvisited(struct collector *collector, const char *path, bool asked, struct err *err)
{
    struct baseline_entry base = baseline_find(&collector->changes->baseline, path);
    struct tree_entry entry = {path, .before.layer = collector->changes->stack.layers[0]};
    bool given = base.delivered && !base.released;
    /* It may have gone with its directory, of which no event names the contents. */
    asked |= collector->scope->also != NULL;
    if ((!given && !asked) || !is_in_scope(collector, path) ||
        (collector->skipped && path_within(path, collector->skipped)))
        return 0;
    bool removed = given && base.inode != INODE_ABSENT;
    if ((removed || asked) && path_status(entry.before.layer, path, &entry.before.status) < 0 &&
        !path_is_absent(errno))
        return err_errno(err, NULL, "cannot examine '%s'", path);
    return add(collector, &entry, &base, asked && !removed, err);
}

/* Up to `path`, or to the end. */
static int add_all_unvisited(struct collector *collector, const char *path, struct err *err)
{
    for (;;) {
        const char *listed = baseline_peek(&collector->changes->baseline);
        const char *asked = collector->next_also ? *collector->next_also : NULL;
        bool is_asked = asked && (!listed || path_compare(asked, listed) <= 0);
        const char *next = is_asked ? asked : listed;
        int order = !next ? 1 : path ? path_compare(next, path) : -1;
        if (is_asked && order <= 0)
            collector->next_also++;
        if (order >= 0)
            return 0;
        if (add_unvisited(collector, next, is_asked, err) < 0)
            return -1;
    }
}

static int visit(const struct tree_entry *entry, void *context, struct err *err)
{
    struct collector *collector = context;
    if (add_all_unvisited(collector, entry->path, err) < 0)
        return -1;
    int verdict = TREE_SKIP;
    if (is_in_scope(collector, entry->path)) {
        struct baseline_entry base = baseline_find(&collector->changes->baseline, entry->path);
        base.released = 0;
        verdict = add(collector, entry, &base, false, err);
        if (verdict == 0 && collector->scope->shallow && !entry->before.status.st_mode &&
            base.inode == INODE_ABSENT)
            verdict = TREE_SKIP;
    }
    if (verdict == TREE_SKIP)
        string_set(&collector->skipped, entry->path);
    else if (verdict == 0 && entry->merged &&
             !collector->changes->items[collector->changes->count - 1]->in_git)
        watch_upper(collector, entry->path);
    return verdict;
}

/* A directory that holds changes cannot give way to a file or link of the host's. */
static bool is_displaced(const struct change *change)
{
    mode_t host = change->before.status.st_mode;
    return change->behind && change->implied && !change->in_git &&
           S_ISDIR(change->after.status.st_mode) && host && !S_ISDIR(host);
}

/* Children come after their parent, so going backwards finishes each before it is looked at. */
static void relate(const struct changes *changes)
{
    for (size_t i = changes->count; i-- > 0;) {
        struct change *change = changes->items[i];
        struct change *parent = change->parent;
        if (is_displaced(change)) {
            change->behind = false;
            change->differs = change->conflict = true;
        }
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

static int open_records(struct changes *changes, struct err *err)
{
    int store = changes->shares->store->fd;
    AUTO_FREE char *host_index = newest(changes, "census");
    AUTO_FREE char *baseline = newest(changes, "ledger");
    AUTO_FREE char *pinned =
        changes->project->spec.mode == MODE_COPY ? newest(changes, "pinned") : NULL;
    changes->pinned = pinned ? memory_new(sizeof(int)) : NULL;
    if (pinned && (*changes->pinned = share_open_stored(store, pinned, err)) < 0)
        return -1;
    originals_open(&changes->originals, changes->shares, changes->project);
    AUTO_FREE char *amendments = newest(changes, "amendments");
    if (baseline_read_amendments(&changes->baseline, store, amendments, err) < 0)
        return -1;
    return baseline_read(&changes->baseline, store, host_index, baseline, err);
}

int changes_collect(const struct shares *shares, const struct changes_scope *scope,
                    struct changes *changes, struct err *err)
{
    const struct share *project = share_find(shares, SHARE_PROJECT);
    *changes = (struct changes){shares, project, .started = clock_file_passed()};
    AUTO(collector_done)
    struct collector collector = {changes,
                                  scope,
                                  .draft = share_draft_name(shares),
                                  .next_hidden = project->found.hidden.items,
                                  .next_only = scope->only ? scope->only->items : NULL,
                                  .next_also = scope->also ? scope->also->items : NULL};
    hide_rules_init(&collector.rules, &shares->record->settings.mounts, project->spec.source,
                    project->spec.target);
    if (open_stack(changes, err) < 0 || open_records(changes, err) < 0)
        return -1;
    watch_upper(&collector, "");
    changes->stack.only = scope->only;
    if (tree_diff_walk(&changes->stack, visit, &collector, err) < 0 ||
        add_all_unvisited(&collector, NULL, err) < 0)
        return -1;
    relate(changes);
    return 0;
}

const char *changes_kind(const struct change *change)
{
    if (!change->after.status.st_mode)
        return "deleted";
    return change->before.status.st_mode ? "modified" : "added";
}
