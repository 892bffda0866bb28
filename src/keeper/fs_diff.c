/* An inventory lists each path that the sandbox's writable layers touch, with a mark for the file
 * there and one for what lies beneath it. Two of them are compared path by path. */
#include "cowfold/keeper/fs_diff.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cowfold/base/clock.h"
#include "cowfold/base/file.h"
#include "cowfold/base/glob.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "cowfold/keeper/worker.h"
#include "cowfold/keeper/workspace.h"
#include "cowfold/layer/tree_diff.h"
#include "cowfold/project/share.h"
#include "cowfold/proto/channel.h"

#define INVENTORY_MOST ((size_t)512 << 20)

/* Lines are "MARK MARK PATH", with marks of a fixed width, so that they sort by what follows. */
#define MARK_WIDTH ((size_t)16)
#define PATH_COLUMN (2 * (MARK_WIDTH + 1))
#define ABSENT "0000000000000000"

struct stocktaking {
    const struct keeper *keeper;
    int file;
    int64_t limit;
    struct strv except;
    const char *mount;         /* where the tree being walked is in the sandbox */
    const struct share *share; /* that tree, unless it is the root */
    struct root_plan plan;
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

static bool is_hidden(const struct share *share, const char *path)
{
    if (!share || !share_is_layered(share))
        return false;
    STRV_FOREACH (hidden, &share->found.hidden)
        if (path_within(path, hidden))
            return true;
    return false;
}

static int note_entry(const struct tree_entry *entry, void *context, struct err *err)
{
    struct stocktaking *stock = context;
    /* The sandbox has never seen what is hidden, and must not learn of it by writing there. */
    bool hidden = is_hidden(stock->share, entry->path);
    uint64_t beneath = hidden ? 0 : mark_of(&entry->before.status);
    /* Opening a file for writing copies it up, whether or not anything is written. */
    bool untouched = beneath && tree_node_same(&entry->before, &entry->after, entry->path);
    if (!beneath && !*stock->mount)
        beneath = mark_generated(&stock->plan.scaffold, entry->path);
    if (hidden && !entry->after.status.st_mode)
        return TREE_SKIP;
    stock->partial |= entry->too_deep;
    stock->size += PATH_COLUMN + strlen(stock->mount) + strlen(entry->path) + 2;
    if (stock->size > INVENTORY_MOST)
        return err_set(err, ERR_ARGUMENT, "Do without the list.",
                       "the sandbox has too many files to list their changes");
    strv_format(&stock->lines, "%016llx %016llx %s/%s",
                (unsigned long long)(untouched ? beneath : mark_of(&entry->after.status)),
                (unsigned long long)beneath, stock->mount, entry->path);
    return 0;
}

/* The last of `paths` is the one that is written to. Each is absolute, or in the store. */
static int note_tree(struct stocktaking *stock, const char *mount, const struct strv *paths,
                     struct err *err)
{
    AUTO_FREE int *layers = memory_resize(NULL, paths->count, sizeof *layers);
    struct tree_stack stack = {.layers = layers,
                               .lower_count = paths->count - 1,
                               .plain = stock->share && !share_is_layered(stock->share)};
    int result = 0;
    for (; stack.count < paths->count && result == 0; stack.count++)
        if ((layers[stack.count] = openat(stock->keeper->store->fd, paths->items[stack.count],
                                          O_PATH | O_CLOEXEC)) < 0)
            result = err_errno(err, NULL, "cannot open '%s'", paths->items[stack.count]);
    stock->mount = mount;
    if (result == 0)
        result = tree_diff_walk(&stack, note_entry, stock, err);
    while (stack.count > 0)
        fd_close(&layers[--stack.count]);
    return result;
}

static int note_share(struct stocktaking *stock, const struct share *share, struct err *err)
{
    const struct shares *workspace = stock->keeper->workspace;
    AUTO_STRV struct strv paths = {0};
    if (share->spec.mode == MODE_RO)
        return 0;
    if (share->spec.mode == MODE_COPY)
        share_state_paths(workspace, share, "pinned", &paths);
    else
        strv_add(&paths, share->spec.source);
    if (share_is_layered(share))
        share_state_paths(workspace, share, "upper", &paths);
    struct stat status;
    if (fstatat(stock->keeper->store->fd, paths.items[paths.count - 1], &status, 0) < 0)
        return err_errno(err, NULL, "cannot examine '%s'", share->spec.target);
    /* No walk names its own top, which can be changed like anything in it. */
    strv_format(&stock->lines, "%016llx " ABSENT " %s", (unsigned long long)mark_of(&status),
                share->spec.target);
    stock->share = share;
    return S_ISDIR(status.st_mode) ? note_tree(stock, share->spec.target, &paths, err) : 0;
}

static int by_path(const void *left, const void *right)
{
    return path_compare(*(char *const *)left + PATH_COLUMN, *(char *const *)right + PATH_COLUMN);
}

static int note_all(struct stocktaking *stock, struct err *err)
{
    const struct shares *workspace = stock->keeper->workspace;
    AUTO_STRV struct strv root = {0};
    if (keeper_plan_root(stock->keeper, &stock->plan, err) < 0)
        return -1;
    strv_add_all(&root, &stock->plan.layers);
    strv_add_all(&root, &stock->plan.sealed);
    strv_add(&root, stock->plan.upper);
    if (note_tree(stock, "", &root, err) < 0)
        return -1;
    for (size_t i = 0; workspace && i < workspace->count; i++)
        if (note_share(stock, &workspace->items[i], err) < 0)
            return -1;
    if (stock->lines.count > 1)
        qsort(stock->lines.items, stock->lines.count, sizeof(char *), by_path);
    return 0;
}

static int write_inventory(void *opaque, cJSON *reply, struct err *err)
{
    struct stocktaking *stock = opaque;
    AUTO_BUF struct buf text = {0};
    (void)reply;
    if (note_all(stock, err) < 0)
        return -1;
    STRV_FOREACH (line, &stock->lines)
        buf_add(&text, line, strlen(line) + 1);
    if (fd_write_all(stock->file, text.data, text.length) < 0)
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

/* Either line may be NULL, and then that moment had what the other says lies beneath. */
static struct change_of_file change_between(const char *then, const char *now)
{
    const char *line = now ? now : then;
    if (!line)
        return (struct change_of_file){0};
    uint64_t old = strtoull(then ? then : line + MARK_WIDTH + 1, NULL, 16);
    uint64_t new = strtoull(now ? now : line + MARK_WIDTH + 1, NULL, 16);
    const char *kind = old == new ? NULL : !old ? "added" : !new ? "deleted" : "modified";
    return (struct change_of_file){line + PATH_COLUMN, kind, (mode_t)(new ? new : old) & 0xffff};
}

static void add_change(struct stocktaking *stock, const struct change_of_file *change, cJSON *list)
{
    const char *relative = text_after(change->path, WORKSPACE "/");
    const char *path = relative ? relative : change->path;
    STRV_FOREACH (glob, &stock->except)
        if ((*glob == '/') == (*path == '/') && glob_covers(glob, path))
            return;
    stock->partial |= stock->limit == 0;
    if (stock->limit == 0)
        return;
    stock->limit--;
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
static void compare(struct stocktaking *stock, const struct buf *before, cJSON *list)
{
    const char *end = buf_text(before) + before->length;
    const char *then = buf_text(before);
    struct change_of_file held = {0};
    for (size_t next = 0; then < end || next < stock->lines.count;) {
        const char *now = next < stock->lines.count ? stock->lines.items[next] : NULL;
        int order = !now ? -1 : then >= end ? 1 : by_path(&then, &now);
        struct change_of_file change =
            change_between(order <= 0 ? then : NULL, order >= 0 ? now : NULL);
        if (change.kind && held.kind &&
            !(text_equal(held.kind, change.kind) && !text_equal(held.kind, "modified") &&
              path_within(change.path, held.path)))
            add_change(stock, &held, list);
        held = change.kind ? change : held;
        then += order <= 0 ? strlen(then) + 1 : 0;
        next += order >= 0;
    }
    if (held.kind)
        add_change(stock, &held, list);
}

static int report_changes(void *opaque, cJSON *reply, struct err *err)
{
    struct stocktaking *stock = opaque;
    AUTO_BUF struct buf before = {0};
    if (lseek(stock->file, 0, SEEK_SET) < 0)
        return err_errno(err, NULL, "cannot read the list of files");
    if (file_read_fd(stock->file, "the list of files", 2 * INVENTORY_MOST, &before, err) < 0 ||
        note_all(stock, err) < 0)
        return -1;
    compare(stock, &before, json_add(reply, "changes", json_array()));
    json_add_bool(reply, "changesTruncated", stock->partial);
    return 0;
}

static int serve_inventory(struct keeper_request *request, struct err *err)
{
    struct keeper *keeper = request->keeper;
    bool first = !json_get(request->body, "limit");
    struct stocktaking stock = {.keeper = keeper,
                                .file = request->fds[0],
                                .limit = json_integer(request->body, "limit", 0)};
    const struct worker worker = {first ? write_inventory : report_changes, &stock, stock.file,
                                  request->socket};
    if (task_lock(request->task, &keeper->gate) < 0)
        return err_errno(err, NULL, "the sandbox is ending");
    json_strings(request->body, "except", &stock.except);
    /* Now, or the refresh before the command would look like the command's work. */
    AUTO_JSON cJSON *reply = first && workspace_refresh(request->task, keeper, err) < 0
                                 ? NULL
                                 : worker_call(request->task, keeper, &worker, err);
    task_unlock(&keeper->gate);
    strv_done(&stock.except);
    json_move(request->reply, reply, "changes");
    json_move(request->reply, reply, "changesTruncated");
    return reply ? 0 : -1;
}

const struct keeper_handler fs_diff_handlers[] = {
    {"inventory", serve_inventory},
    {0},
};

int fs_diff_take(struct task *task, struct runtime *runtime, const char *id, struct err *err)
{
    AUTO_CLOSE int file = memfd_create("inventory", MFD_CLOEXEC);
    AUTO_JSON cJSON *request = channel_request("inventory");
    if (file < 0)
        return err_errno(err, NULL, "cannot keep the list of files");
    AUTO_JSON cJSON *reply = sandbox_request(task, runtime, id, request, &file, 1, err);
    return reply ? fd_take(&file) : -1;
}

cJSON *fs_diff_changes(struct task *task, struct runtime *runtime, const char *id, int inventory,
                       int64_t limit, const struct strv *except, struct err *err)
{
    AUTO_JSON cJSON *request = channel_request("inventory");
    json_add_integer(request, "limit", limit);
    if (except)
        json_add_strings(request, "except", except);
    return sandbox_request(task, runtime, id, request, &inventory, 1, err);
}
