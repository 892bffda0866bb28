#include "cowfold/git/git_files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "cowfold/base/buf.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "cowfold/layer/tree_diff.h"

#define MODULE_DEPTH_MAX 16

int git_file_read(int dir, const char *path, struct buf *out, struct err *err)
{
    AUTO_CLOSE int fd = tree_node_open(&(struct tree_node){.layer = dir}, path, err);
    if (fd >= 0)
        return file_read_fd(fd, path, GIB, out, err);
    return err->code == ERR_ARGUMENT || err->number == ENXIO || path_is_absent(err->number) ? 0
                                                                                            : -1;
}

int git_file_lines(const char *directory, const char *name, struct strv *lines, struct err *err)
{
    AUTO_BUF struct buf text = {0};
    AUTO_CLOSE int dir = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (dir < 0)
        return path_is_absent(errno) ? 0 : err_errno(err, NULL, "cannot open '%s'", directory);
    if (git_file_read(dir, name, &text, err) < 0)
        return err_prefix(err, "in '%s'", directory);
    strv_split(lines, buf_text(&text), "\r\n");
    return 0;
}

int git_file_resolve(const char *directory, const char *path, char **target, struct err *err)
{
    AUTO_FREE char *whole = path[0] == '/' ? string_copy(path) : path_join(directory, path);
    *target = realpath(whole, NULL);
    return *target || path_is_absent(errno) ? 0
                                            : err_errno(err, NULL, "cannot examine '%s'", whole);
}

int git_file_follow(const char *directory, const char *name, const char *prefix, char **target,
                    struct err *err)
{
    AUTO_STRV struct strv lines = {0};
    if (git_file_lines(directory, name, &lines, err) < 0)
        return -1;
    const char *path = lines.count ? text_after(lines.items[0], prefix) : NULL;
    return path ? git_file_resolve(directory, path, target, err) : 0;
}

void git_checkout_done(struct git_checkout *checkout)
{
    free(checkout->git_dir);
    free(checkout->common);
}

int git_checkout_find(const char *top, struct git_checkout *checkout, struct err *err)
{
    if (git_file_resolve(top, ".git/.", &checkout->git_dir, err) < 0 ||
        (!checkout->git_dir &&
         git_file_follow(top, ".git", "gitdir: ", &checkout->git_dir, err) < 0) ||
        (checkout->git_dir &&
         git_file_follow(checkout->git_dir, "commondir", "", &checkout->common, err) < 0))
        return -1;
    if (!checkout->common)
        checkout->common = string_copy(checkout->git_dir);
    return 0;
}

static int list_directory(int dir, const char *path, int depth, struct strv *paths,
                          struct err *err);

/* A submodule's name may have slashes, so any directory without a HEAD may hold more. */
static int list_children(int dir, const char *parent, int depth, struct strv *paths,
                         struct err *err)
{
    AUTO_STRV struct strv names = {0};
    AUTO_CLOSE int opened = fd_open_beneath(dir, parent, O_RDONLY | O_DIRECTORY, 0);
    if (opened < 0 || depth > MODULE_DEPTH_MAX)
        return opened >= 0 || path_is_absent(errno)
                   ? 0
                   : err_errno(err, NULL, "cannot open '%s'", parent);
    if (file_list(opened, ".", &names, err) < 0)
        return -1;
    STRV_FOREACH (name, &names) {
        struct stat status;
        AUTO_FREE char *path = path_join(parent, name);
        AUTO_FREE char *head = path_join(path, "HEAD");
        bool found = path_status(dir, head, &status) == 0;
        if (!found && !path_is_absent(errno))
            return err_errno(err, NULL, "cannot examine '%s'", head);
        if ((found ? list_directory : list_children)(dir, path, depth + 1, paths, err) < 0)
            return -1;
    }
    return 0;
}

static int list_directory(int dir, const char *path, int depth, struct strv *paths, struct err *err)
{
    AUTO_FREE char *worktrees = path_join(path, "worktrees");
    AUTO_FREE char *modules = path_join(path, "modules");
    strv_add(paths, path);
    if (list_children(dir, worktrees, depth, paths, err) < 0)
        return -1;
    return list_children(dir, modules, depth, paths, err);
}

int git_list_directories(int dir, const char *repository, struct strv *paths, struct err *err)
{
    return list_directory(dir, repository, 0, paths, err);
}

int git_list_alternates(const char *objects, struct strv *paths, struct err *err)
{
    AUTO_STRV struct strv lines = {0};
    if (git_file_lines(objects, "info/alternates", &lines, err) < 0)
        return -1;
    STRV_FOREACH (line, &lines) {
        AUTO_FREE char *real = NULL;
        if (line[0] != '#' && git_file_resolve(objects, line, &real, err) < 0)
            return -1;
        if (real && !strv_contains(paths, real))
            strv_add(paths, real);
    }
    return 0;
}
