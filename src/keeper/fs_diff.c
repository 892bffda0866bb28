/* A listing has each path that the sandbox's writable layers touch, with a mark for the file
 * there and one for what lies beneath it. Two of them are compared path by path. */

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cowfold/base/array.h"
#include "cowfold/base/clock.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/glob.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "cowfold/layer/tree_diff.h"
#include "cowfold/project/share.h"
#include "fs_diff.h"

#define LISTING_MOST ((size_t)512 << 20)

/* Lines are "MARK MARK PATH", with marks of a fixed width, so that they sort by what follows. */
#define MARK_WIDTH ((size_t)16)
#define PATH_COLUMN (2 * (MARK_WIDTH + 1))
#define ABSENT "0000000000000000"

struct listing {
    const struct root_plan *plan;
    const struct shares *shares;
    int64_t limit;
    const struct strv *except;
    bool since_made;
    const char *mount;         /* where the tree being walked is in the sandbox */
    const struct share *share; /* that tree, unless it is the root */
    const struct strv *layers; /* of that tree */
    char *const *next_hidden;  /* the walk passes these in their order; may be NULL */
    struct strv lines;
    size_t size;
    bool partial;
};

/* A directory's times change with its entries, which speak for themselves. */
static uint64_t mark_of(const struct stat *status)
{
    if (!status->st_mode)
        return 0;
    uint64_t identity =
        S_ISDIR(status->st_mode) ? 0 : (uint64_t)clock_file_changed(status) * 31 + status->st_ino;
    return identity << 16 | status->st_mode;
}

/* The generated layer is in no stack, since it exists only in the sandbox's memory. */
static uint64_t mark_generated(const struct mount_list *scaffold, const char *path)
{
    for (const struct mount_step *step = scaffold->steps; step < scaffold->steps + scaffold->count;
         step++)
        if (text_equal(step->target, path))
            return step->mode | (step->kind == MOUNT_DIR    ? S_IFDIR
                                 : step->kind == MOUNT_LINK ? S_IFLNK
                                                            : S_IFREG);
    return 0;
}

static bool is_hidden(struct listing *listing, const char *path)
{
    char *const **next = &listing->next_hidden;
    while (*next && **next && path_compare(**next, path) < 0 && !path_within(path, **next))
        ++*next;
    return *next && **next && path_within(path, **next);
}

/* Git rewrites its index merely to refresh it, so that is known by what it stages. */
static void mark_index(const struct listing *listing, const struct tree_entry *entry, uint64_t *now,
                       uint64_t *beneath)
{
    AUTO_STRV struct strv layers = {0};
    strv_add_all(&layers, listing->layers);
    for (uint64_t *mark = now; mark; mark = mark == now ? beneath : NULL) {
        uint64_t staged =
            S_ISREG((mode_t)*mark)
                ? share_git_hash_index(listing->shares, listing->share, &layers, entry->path)
                : 0;
        *mark = staged ? staged << 16 | S_IFREG : *mark;
        free(strv_pop(&layers));
    }
}

static int note_entry(const struct tree_entry *entry, void *context, struct err *err)
{
    struct listing *listing = context;
    /* The sandbox has never seen what is hidden, and must not learn of it by writing there. */
    bool hidden = is_hidden(listing, entry->path);
    uint64_t beneath = hidden ? 0 : mark_of(&entry->before.status);
    /* Opening a file for writing copies it up, whether or not anything is written. */
    bool untouched = beneath && tree_node_same(&entry->before, &entry->after, entry->path);
    uint64_t now = untouched ? beneath : mark_of(&entry->after.status);
    if (listing->share && !hidden && text_equal(path_name(entry->path), "index"))
        mark_index(listing, entry, &now, &beneath);
    if (!beneath && !*listing->mount)
        beneath = mark_generated(&listing->plan->scaffold, entry->path);
    if (hidden && !entry->after.status.st_mode)
        return TREE_SKIP;
    listing->partial |= entry->too_deep;
    listing->size += PATH_COLUMN + strlen(listing->mount) + strlen(entry->path) + 2;
    if (listing->size > LISTING_MOST)
        return err_set(err, ERR_ARGUMENT, "Do without the list.",
                       "the sandbox has too many files to list their changes");
    strv_format(&listing->lines, "%016llx %016llx %s/%s", (unsigned long long)now,
                (unsigned long long)beneath, listing->mount, entry->path);
    return 0;
}

/* The last of `paths` is the one that is written to. Each is absolute, or in the store. */
static int note_tree(struct listing *listing, const char *mount, const struct strv *paths,
                     struct err *err)
{
    AUTO_FREE int *layers = memory_resize(NULL, paths->count, sizeof *layers);
    struct tree_stack stack = {.layers = layers,
                               .lower_count = paths->count - 1,
                               .plain = listing->share && !share_is_layered(listing->share)};
    int result = 0;
    for (; stack.count < paths->count && result == 0; stack.count++)
        if ((layers[stack.count] = openat(listing->shares->store->fd, paths->items[stack.count],
                                          O_PATH | O_CLOEXEC)) < 0)
            result = err_errno(err, NULL, "cannot open '%s'", paths->items[stack.count]);
    listing->mount = mount;
    listing->layers = paths;
    if (result == 0)
        result = tree_diff_walk(&stack, note_entry, listing, err);
    listing->layers = NULL;
    while (stack.count > 0)
        fd_close(&layers[--stack.count]);
    return result;
}

static int note_share(struct listing *listing, const struct share *share, struct err *err)
{
    const struct shares *shares = listing->shares;
    AUTO_STRV struct strv paths = {0};
    if (share->spec.mode == MODE_RO || (listing->since_made && !share_is_layered(share)))
        return 0;
    if (share->spec.mode == MODE_COPY)
        share_state_paths(shares, share, "pinned", &paths);
    else
        strv_add(&paths, share->spec.source);
    if (share_is_layered(share)) {
        /* Or what the host's git has done since would count as the sandbox's doing. */
        if (share_git_list_twins(shares, share, &paths, err) < 0)
            return -1;
        share_state_paths(shares, share, "upper", &paths);
    }
    struct stat status;
    if (fstatat(listing->shares->store->fd, paths.items[paths.count - 1], &status, 0) < 0)
        return err_errno(err, NULL, "cannot examine '%s'", share->spec.target);
    /* No walk names its own top, which can be changed like anything in it. */
    strv_format(&listing->lines, "%016llx " ABSENT " %s", (unsigned long long)mark_of(&status),
                share->spec.target);
    listing->share = share;
    listing->next_hidden = share_is_layered(share) ? share->found.hidden.items : NULL;
    return S_ISDIR(status.st_mode) ? note_tree(listing, share->spec.target, &paths, err) : 0;
}

static int by_path(const void *left, const void *right)
{
    return path_compare(*(char *const *)left + PATH_COLUMN, *(char *const *)right + PATH_COLUMN);
}

static int note_all(struct listing *listing, struct err *err)
{
    const struct shares *shares = listing->shares;
    AUTO_STRV struct strv root = {0};

    strv_add_all(&root, &listing->plan->layers);
    strv_add_all(&root, &listing->plan->sealed);
    strv_add(&root, listing->plan->upper);
    if (note_tree(listing, "", &root, err) < 0)
        return -1;
    for (size_t i = 0; i < shares->count; i++)
        if (note_share(listing, &shares->items[i], err) < 0)
            return -1;
    array_sort(listing->lines.items, listing->lines.count, sizeof(char *), by_path);
    return 0;
}

static void listing_done(struct listing *listing)
{
    strv_done(&listing->lines);
}

int fs_diff_note(const struct root_plan *plan, const struct shares *shares, int file,
                 struct err *err)
{
    AUTO(listing_done) struct listing listing = {.plan = plan, .shares = shares};
    AUTO_BUF struct buf text = {0};
    if (note_all(&listing, err) < 0)
        return -1;
    STRV_FOREACH (line, &listing.lines)
        buf_add(&text, line, strlen(line) + 1);
    if (fd_write_all(file, text.data, text.length) < 0)
        return err_errno(err, NULL, "cannot keep the list of files");
    /* A write within the same tick of the file clock would leave no trace. */
    clock_file_wait_past(clock_file_now());
    return 0;
}

struct change_of_file {
    const char *path;
    const char *kind;
    mode_t mode;
};

static bool shows_beneath(const char *line)
{
    return !line || memcmp(line, line + MARK_WIDTH + 1, MARK_WIDTH) == 0;
}

/* Either line may be NULL, and then that moment had what the other says lies beneath. */
static struct change_of_file change_between(const char *then, const char *now)
{
    const char *line = now ? now : then;
    /* If it differs even so, then only what lies beneath has changed. */
    if (!line || (shows_beneath(then) && shows_beneath(now)))
        return (struct change_of_file){0};
    uint64_t old = strtoull(then ? then : line + MARK_WIDTH + 1, NULL, 16);
    uint64_t new = strtoull(now ? now : line + MARK_WIDTH + 1, NULL, 16);
    const char *kind = old == new ? NULL : !old ? "added" : !new ? "deleted" : "modified";
    return (struct change_of_file){line + PATH_COLUMN, kind, (mode_t)(new ? new : old) & 0xffff};
}

/* Mount points and links, which a first moment would have had already. */
static bool is_made_by_boot(const struct listing *listing, const struct change_of_file *change)
{
    const struct mount_list *root = &listing->plan->root;
    if (!text_equal(change->kind, "added"))
        return false;
    for (size_t i = 0; i < listing->shares->count; i++)
        if (text_equal(listing->shares->items[i].spec.target, change->path))
            return true;
    for (const struct mount_step *step = root->steps; step < root->steps + root->count; step++)
        if (text_equal(step->target, change->path + 1) &&
            (step->kind == MOUNT_HOST ||
             (step->kind == MOUNT_LINK ? S_ISLNK(change->mode) : S_ISDIR(change->mode))))
            return true;
    return false;
}

static void add_change(struct listing *listing, const struct change_of_file *change, cJSON *list)
{
    const char *relative = text_after(change->path, WORKSPACE "/");
    const char *path = relative ? relative : change->path;
    if (listing->since_made && is_made_by_boot(listing, change))
        return;
    STRV_FOREACH (glob, listing->except)
        if ((*glob == '/') == (*path == '/') && glob_covers(glob, path))
            return;
    listing->partial |= listing->limit == 0;
    if (listing->limit == 0)
        return;
    listing->limit--;
    cJSON *item = json_add(list, NULL, json_object());
    json_add_string(item, "path", path);
    json_add_string(item, "kind", change->kind);
    json_add_string(item, "type",
                    S_ISREG(change->mode)   ? "file"
                    : S_ISDIR(change->mode) ? "directory"
                    : S_ISLNK(change->mode) ? "link"
                                            : "special");
}

/* Each change waits for the next, since a directory is left out if something in it follows. */
static void compare(struct listing *listing, const struct buf *before, cJSON *list)
{
    const char *end = buf_text(before) + before->length;
    const char *then = buf_text(before);
    struct change_of_file held = {0};
    for (size_t next = 0; then < end || next < listing->lines.count;) {
        const char *now = next < listing->lines.count ? listing->lines.items[next] : NULL;
        int order = !now ? -1 : then >= end ? 1 : by_path(&then, &now);
        struct change_of_file change =
            change_between(order <= 0 ? then : NULL, order >= 0 ? now : NULL);
        if (change.kind && held.kind &&
            !(text_equal(held.kind, change.kind) && !text_equal(held.kind, "modified") &&
              path_within(change.path, held.path)))
            add_change(listing, &held, list);
        held = change.kind ? change : held;
        then += order <= 0 ? strlen(then) + 1 : 0;
        next += order >= 0;
    }
    if (held.kind)
        add_change(listing, &held, list);
}

int fs_diff_report(const struct root_plan *plan, const struct shares *shares, int file,
                   const struct fs_diff_request *request, struct fs_diff_reply *reply,
                   struct err *err)
{
    AUTO(listing_done)
    struct listing listing = {plan, shares, request->limit, &request->except,
                              .since_made = request->since_made};
    AUTO_BUF struct buf before = {0};
    if (!request->since_made && lseek(file, 0, SEEK_SET) < 0)
        return err_errno(err, NULL, "cannot read the list of files");
    if ((!request->since_made &&
         file_read_fd(file, "the list of files", 2 * LISTING_MOST, &before, err) < 0) ||
        note_all(&listing, err) < 0)
        return -1;
    reply->changes = json_array();
    compare(&listing, &before, reply->changes);
    reply->truncated = listing.partial;
    return 0;
}
