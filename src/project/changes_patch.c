/* Changes as a patch in git's format. It is always valid UTF-8: names are quoted, and a file that
 * is not UTF-8 text goes as binary. */
#include "changes.h"

#include <string.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "cowfold/git/git_patch.h"
#include "git_view.h"

#define FILE_MAX (64 * MIB)

/* Each round takes only the room that is left, so a screenshot never crowds out source code. */
enum {
    ROUND_TEXT,
    ROUND_BINARY,
    ROUND_IGNORED,
    ROUNDS
};

static const char put_off[] = "it is binary";

static bool is_blob(mode_t mode)
{
    return S_ISREG(mode) || S_ISLNK(mode);
}

static int load(const struct tree_node *node, const char *path, struct git_blob *blob,
                struct err *err)
{
    mode_t mode = node->status.st_mode;
    if (S_ISLNK(mode)) {
        AUTO_FREE char *link = tree_node_link(node, path, err);
        blob->mode = S_IFLNK;
        buf_add_string(&blob->content, link ? link : "");
        return link ? 0 : -1;
    }
    if (!S_ISREG(mode))
        return 0;
    blob->mode = mode & S_IXUSR ? 0100755 : 0100644;
    AUTO_CLOSE int fd = tree_node_open(node, path, err);
    return fd < 0 ? -1 : file_read_fd(fd, path, FILE_MAX, &blob->content, err);
}

/* `git apply` refuses a whole patch for one such path. */
static bool is_in_repository(const struct change *change)
{
    AUTO_STRV struct strv names = {0};
    strv_split(&names, change->path, "/\\");
    STRV_FOREACH (name, &names) {
        size_t stem = strncasecmp(name, ".git", 4) == 0    ? 4
                      : strncasecmp(name, "git~1", 5) == 0 ? 5
                                                           : 0;
        if (stem && strchr(":", name[stem + strspn(name + stem, ". ")]))
            return true;
    }
    return S_ISLNK(change->after.status.st_mode) &&
           strcasecmp(path_name(change->path), ".gitmodules") == 0;
}

/* Whether the host has a file or link on the way to it, which the patch does not remove. */
static bool is_blocked(const struct change *change)
{
    for (const struct change *above = change->parent; above; above = above->parent)
        if (above->before.status.st_mode && !S_ISDIR(above->before.status.st_mode))
            return !above->chosen || !above->differs || above->conflict || above->unresolved;
    return false;
}

static const char *obstacle(const struct change *change, int64_t room)
{
    const struct stat *before = &change->before.status;
    const struct stat *after = &change->after.status;
    if (change->hidden)
        return "the host's file is hidden from the sandbox";
    if (is_in_repository(change))
        return "git takes no patch to a repository's own files";
    if (change->conflict || change->unresolved)
        return "it is a conflict, and the patch would undo the host's change";
    if (is_blocked(change))
        return "the host has a file or link in the place of its directory";
    if (change->too_deep)
        return "its path is too long";
    if ((before->st_mode && !is_blob(before->st_mode) && !S_ISDIR(before->st_mode)) ||
        (after->st_mode && !is_blob(after->st_mode) && !S_ISDIR(after->st_mode)))
        return "it is a FIFO, socket or device";
    if (!is_blob(before->st_mode) && !is_blob(after->st_mode))
        return "a patch cannot describe a directory";
    if (before->st_size > FILE_MAX || after->st_size > FILE_MAX)
        return "it is larger than 64 MiB";
    /* Saves reading what cannot fit. */
    if (room <= 0 || (!before->st_mode && after->st_size > room))
        return "the patch has reached its size limit";
    return NULL;
}

/* Returns the reason if it adds nothing. */
static const char *describe(const struct change *change, int64_t room, size_t digits,
                            bool text_only, struct buf *text, struct err *why)
{
    const char *reason = obstacle(change, room);
    if (reason)
        return reason;
    struct git_blob before = {0};
    struct git_blob after = {0};
    bool loaded = load(&change->before, change->path, &before, why) == 0 &&
                  load(&change->after, change->path, &after, why) == 0;
    if (change->merges) {
        buf_truncate(&after.content, 0);
        buf_add(&after.content, buf_text(&change->merge), change->merge.length);
    }
    if (loaded && text_only && git_patch_is_binary(&before, &after))
        reason = put_off;
    else if (!loaded || git_patch_add(text, change->path, &before, &after, digits, why) < 0)
        reason = why->cause;
    else if (text->length == 0)
        reason = change->merges ? "the host has this change already"
                                : "of a file's mode, a patch carries only whether it is executable";
    else if ((int64_t)text->length > room)
        reason = "the patch has reached its size limit";
    buf_done(&before.content);
    buf_done(&after.content);
    return reason;
}

int changes_patch(const struct changes *changes, int fd, int64_t limit, cJSON *omitted,
                  struct err *err)
{
    size_t digits = git_view_hash_length(changes->shares);
    AUTO_FREE bool *done = memory_new((changes->count + 1) * sizeof *done);
    for (size_t i = 0; i < ROUNDS * changes->count; i++) {
        size_t round = i / changes->count, at = i % changes->count;
        const struct change *change = changes->items[at];
        if (done[at] || !change->chosen || !changes_is_listed(change) ||
            change->ignored != (round == ROUND_IGNORED))
            continue;
        struct err why;
        AUTO_BUF struct buf text = {0};
        const char *reason = describe(change, limit, digits, round == ROUND_TEXT, &text, &why);
        if (reason == put_off)
            continue;
        done[at] = true;
        if (reason) {
            cJSON *item = json_add(omitted, NULL, json_object());
            json_add_string(item, "path", change->path);
            json_add_string(item, "reason", reason);
            continue;
        }
        if (fd_write_all(fd, text.data, text.length) < 0)
            return err_errno(err, NULL, "cannot write the patch");
        limit -= (int64_t)text.length;
    }
    return 0;
}
