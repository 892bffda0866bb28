#include "git_copy.h"

#include <fcntl.h>
#include <sys/xattr.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "cowfold/layer/overlay.h"
#include "cowfold/layer/tree_copy.h"
#include "cowfold/layer/tree_diff.h"

void git_copier_done(struct git_copier *copier)
{
    fd_close(&copier->from);
    fd_close(&copier->to);
    fd_close(&copier->whiteout);
}

static int open_parent(const struct git_copier *copier, const char *path)
{
    int parent = path_open_parent(copier->to, path);
    if (parent >= 0 || errno != ENOENT)
        return parent;
    AUTO_FREE char *above = path_parent(path);
    AUTO_CLOSE int outer = open_parent(copier, above);
    struct stat status = {.st_mode = 0755};
    path_status(copier->from, above, &status);
    if (outer < 0 || mkdirat(outer, path_name(above), status.st_mode & 01777) < 0 ||
        fchownat(outer, path_name(above), copier->shares->uid, copier->shares->gid, 0) < 0)
        return -1;
    return path_open_parent(copier->to, path);
}

static int put_whiteout(struct git_copier *copier, int parent, const char *name)
{
    if (copier->whiteout >= 0 && fd_name_draft(copier->whiteout, parent, name) == 0)
        return 0;
    fd_close(&copier->whiteout);
    if (mknodat(parent, name, S_IFCHR, 0) < 0)
        return -1;
    copier->whiteout = fd_open_beneath(parent, name, O_PATH, 0);
    return fchownat(parent, name, copier->shares->uid, copier->shares->gid, 0);
}

/* Git reads meaning into the time of its index. */
static int put_file(const struct git_copier *copier, int source, const struct stat *status,
                    int parent, const char *name)
{
    AUTO_CLOSE int copy =
        fd_open_beneath(parent, name, O_WRONLY | O_CREAT | O_EXCL, status->st_mode & 0777);
    if (copy < 0 || tree_copy_bytes(source, copy) < 0 ||
        fchown(copy, copier->shares->uid, copier->shares->gid) < 0)
        return -1;
    return futimens(copy, (struct timespec[]){status->st_atim, status->st_mtim});
}

static bool is_lock(const char *path, mode_t mode, void *context)
{
    (void)mode, (void)context;
    return text_ends_with(path, ".lock");
}

int git_copy(struct git_copier *copier, const char *path, struct err *err)
{
    const struct tree_copy_options options = {
        .plain = true, copier->shares->uid, copier->shares->gid, .skip = is_lock};
    const char *name = path_name(path);
    struct stat status = {0};
    AUTO_CLOSE int parent = open_parent(copier, path);
    if (parent < 0 || (path_status(copier->from, path, &status) < 0 && !path_is_absent(errno)))
        return err_errno(err, NULL, "cannot copy '%s'", path);
    if (file_remove_tree(parent, name, err) < 0)
        return -1;
    bool present = S_ISREG(status.st_mode) || S_ISDIR(status.st_mode);
    AUTO_CLOSE int source =
        present ? fd_open_beneath(copier->from, path, O_RDONLY | O_NONBLOCK, 0) : -1;
    int result = -1;
    if (S_ISLNK(status.st_mode)) {
        AUTO_FREE char *link =
            tree_node_link(&(struct tree_node){status, .layer = copier->from}, path, err);
        result = link ? symlinkat(link, parent, name) : -1;
    } else if (source < 0) {
        result = !present || path_is_absent(errno) ? put_whiteout(copier, parent, name) : -1;
    } else if (S_ISREG(status.st_mode)) {
        result = put_file(copier, source, &status, parent, name);
    } else {
        if (tree_copy(source, parent, name, &options, err) < 0)
            return -1;
        AUTO_CLOSE int copy = fd_open_beneath(parent, name, O_RDONLY | O_DIRECTORY, 0);
        result = copy < 0 ? -1 : fsetxattr(copy, OVERLAY_OPAQUE, "y", 1, 0);
    }
    return result < 0 ? err_errno(err, NULL, "cannot copy '%s'", path) : 0;
}

bool git_copy_hides_objects(const struct shares *shares, const char *path, const char *git_dir,
                            bool mend)
{
    AUTO_STRV struct strv names = {0};
    AUTO_FREE char *top = path_join(path, git_dir);
    AUTO_FREE char *whole = path_join(top, "objects");
    AUTO_CLOSE int objects = fd_open_beneath(shares->store->fd, whole, O_RDONLY | O_DIRECTORY, 0);
    bool hides = objects >= 0 && file_list(objects, ".", &names, &(struct err){0}) < 0;
    STRV_FOREACH (name, &names) {
        AUTO_CLOSE int dir = fd_open_beneath(objects, name, O_RDONLY | O_DIRECTORY, 0);
        if (dir >= 0 && mend)
            fremovexattr(dir, OVERLAY_OPAQUE);
        hides |= dir >= 0 && overlay_is_opaque(dir) != 0;
    }
    return hides;
}
