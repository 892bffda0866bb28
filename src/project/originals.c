#include "originals.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/text.h"
#include "cowfold/layer/tree_copy.h"

#define DRAFT "draft"

void originals_open(struct originals *originals, const struct shares *shares,
                    const struct share *project)
{
    int store = shares->store->fd;
    AUTO_STRV struct strv paths = {0};
    AUTO_FREE char *live = share_state_path(shares, project, "originals");
    share_state_paths(shares, project, "originals", &paths);
    if (!strv_contains(&paths, live)) {
        mkdirat(store, live, 0700);
        strv_add(&paths, live);
    }
    originals->dirs = memory_resize(NULL, paths.count, sizeof(int));
    STRV_FOREACH (path, &paths)
        originals->dirs[originals->count++] = fd_open_beneath(store, path, O_PATH | O_DIRECTORY, 0);
}

void originals_done(struct originals *originals)
{
    while (originals->count > 0)
        fd_close(&originals->dirs[--originals->count]);
    free(TAKE(originals->dirs));
}

static void name_original(struct original *original, const char *path,
                          const struct baseline_entry *base)
{
    snprintf(original->name, sizeof original->name, "%llx-%llx-%llx",
             (unsigned long long)text_hash(TEXT_HASH_START, path), (unsigned long long)base->time,
             (unsigned long long)base->inode);
    original->node = (struct tree_node){.layer = -1, .name = original->name};
}

bool originals_find(const struct originals *originals, const char *path,
                    const struct baseline_entry *base, struct original *original)
{
    struct tree_node *node = &original->node;
    name_original(original, path, base);
    if (base->inode == INODE_ABSENT)
        return true;
    for (size_t i = originals->count; i-- > 0;) {
        node->layer = originals->dirs[i];
        if (fstatat(node->layer, original->name, &node->status, AT_SYMLINK_NOFOLLOW) == 0)
            return true;
    }
    return false;
}

static int make_draft(int dir, const char *path, const struct tree_node *node, struct err *err)
{
    mode_t mode = node->status.st_mode;
    if (S_ISDIR(mode))
        return mkdirat(dir, DRAFT, mode & 01777) < 0 ? err_errno(err, NULL, "cannot keep it") : 0;
    if (S_ISLNK(mode)) {
        AUTO_FREE char *link = tree_node_link(node, path, err);
        if (link && symlinkat(link, dir, DRAFT) < 0)
            return err_errno(err, NULL, "cannot keep it");
        return link ? tree_node_check(node, path, err) : -1;
    }
    AUTO_CLOSE int from = tree_node_open(node, path, err);
    if (from < 0)
        return -1;
    AUTO_CLOSE int to = fd_open_beneath(dir, DRAFT, O_WRONLY | O_CREAT | O_EXCL, mode & 01777);
    if (to < 0 || tree_copy_bytes(from, to) < 0)
        return err_errno(err, NULL, "cannot keep it");
    return tree_node_check(node, path, err);
}

int originals_keep(const struct originals *originals, const char *path,
                   const struct baseline_entry *base, const struct tree_node *node, struct err *err)
{
    int dir = originals->dirs[originals->count - 1];
    struct original original;
    if (originals_find(originals, path, base, &original))
        return 0;
    if (file_remove_tree(dir, DRAFT, err) < 0)
        return -1;
    int result = make_draft(dir, path, node, err);
    if (result == 0 && renameat(dir, DRAFT, dir, original.name) < 0)
        result = err_errno(err, NULL, "cannot keep it");
    if (result < 0)
        file_remove_tree(dir, DRAFT, &(struct err){0});
    return result;
}

void originals_drop(const struct originals *originals, const char *path,
                    const struct baseline_entry *base)
{
    struct original original;
    name_original(&original, path, base);
    if (base->inode != INODE_ABSENT)
        file_remove_tree(originals->dirs[originals->count - 1], original.name, &(struct err){0});
}
