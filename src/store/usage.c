#include "cowfold/store/usage.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/text.h"
#include "cowfold/layer/tree_diff.h"
#include "cowfold/store/image.h"

#define INODE_COST 256 /* so that empty files count */

static int add_entry(const struct tree_entry *entry, void *used, struct err *err)
{
    const struct stat *status = &entry->after.status;
    int64_t links =
        S_ISDIR(status->st_mode) || status->st_nlink == 0 ? 1 : (int64_t)status->st_nlink;
    (void)err;
    /* What lies too deep to measure could be any size. */
    *(int64_t *)used += entry->too_deep ? GIB : INODE_COST + status->st_blocks * 512 / links;
    return 0;
}

static int add_written(const struct tree_entry *entry, void *used, struct err *err)
{
    /* A pinned copy of the project is not the sandbox's doing. */
    if (text_after(entry->path, "mounts/") && text_ends_with(entry->path, "/pinned") &&
        strchr(entry->path + 7, '/') == strrchr(entry->path, '/'))
        return TREE_SKIP;
    return add_entry(entry, used, err);
}

int usage_add_tree(const struct store *store, const char *path, enum usage_scope scope,
                   int64_t *used, struct err *err)
{
    AUTO_CLOSE int top = fd_open_beneath(store->fd, path, O_PATH | O_DIRECTORY, 0);
    if (top < 0)
        return errno == ENOENT || errno == ENOTDIR
                   ? 0
                   : err_errno(err, NULL, "cannot measure '%s' in the store", path);
    return tree_diff_walk(&(struct tree_stack){.layers = &top, .count = 1},
                          scope == USAGE_WRITTEN ? add_written : add_entry, used, err);
}

struct survey {
    const struct store *store;
    const struct strv *paths;
    enum usage_scope scope;
    int64_t *sizes; /* shared with the child that fills it */
};

static int add_each(void *opaque, struct err *err)
{
    const struct survey *survey = opaque;
    int64_t *size = survey->sizes;
    STRV_FOREACH (path, survey->paths) {
        AUTO_FREE char *originals = image_originals_path(path);
        if (usage_add_tree(survey->store, path, survey->scope, size, err) < 0 ||
            (originals && usage_add_tree(survey->store, originals, survey->scope, size, err) < 0))
            return -1;
        size++;
    }
    return 0;
}

int64_t *usage_measure(const struct store *store, const struct strv *paths, enum usage_scope scope,
                       struct err *err)
{
    size_t length = (paths->count + 1) * sizeof(int64_t);
    void *shared = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    struct survey survey = {store, paths, scope, shared};
    if (shared == MAP_FAILED) {
        err_errno(err, NULL, "cannot measure the store");
        return NULL;
    }
    int64_t *sizes = paths->count && store_call_mapped(store, add_each, &survey, err) < 0
                         ? NULL
                         : memcpy(memory_new(length), shared, length);
    munmap(shared, length);
    return sizes;
}
