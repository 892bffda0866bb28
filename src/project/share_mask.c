/* The layer that hides a share's secrets, and holds the files that stand in for others. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/path.h"
#include "survey.h"

#define NAMED_MAX 10

/* The topmost layer gives a directory its times, so the mask's must be the host's. */
static void copy_times(const struct survey *survey, const char *directory)
{
    struct stat status;
    if (*directory && path_status(survey->lower, directory, &status) == 0)
        utimensat(survey->mask, directory, (struct timespec[]){status.st_atim, status.st_mtim}, 0);
}

/* `mode` includes the type. The mask is ours alone, and holds no link. */
static int add_to_mask(const struct survey *survey, const char *path, mode_t mode)
{
    int made = S_ISDIR(mode) ? mkdirat(survey->mask, path, mode & 01777)
                             : mknodat(survey->mask, path, mode, 0);
    if (made < 0)
        return errno == EEXIST ? 0 : -1;
    AUTO_FREE char *parent = path_parent(path);
    copy_times(survey, parent);
    return fchownat(survey->mask, path, survey->shares->uid, survey->shares->gid, 0);
}

static int add_with_parents(struct survey *survey, const char *path, mode_t mode, struct err *err)
{
    for (const char *end = strchr(path, '/'); end; end = strchr(end + 1, '/')) {
        struct stat status = {.st_mode = 0755};
        AUTO_FREE char *parent = string_copy_n(path, (size_t)(end - path));
        if ((path_status(survey->lower, parent, &status) < 0 && !path_is_absent(errno)) ||
            add_to_mask(survey, parent, S_IFDIR | (status.st_mode & 01777)) < 0)
            return err_errno(err, NULL, "cannot hide '%s'", path);
    }
    if (add_to_mask(survey, path, mode) < 0)
        return err_errno(err, NULL, "cannot hide '%s'", path);
    return 0;
}

int share_mask_hide(struct survey *survey, const char *path, struct err *err)
{
    struct stat status;
    if (path_status(survey->lower, path, &status) < 0)
        return path_is_absent(errno) && errno != ENAMETOOLONG
                   ? 0
                   : err_errno(err, NULL, "cannot hide '%s'", path);
    mode_t cover = S_ISDIR(status.st_mode) ? S_IFDIR | 0555 : S_IFREG | (status.st_mode & 0555);
    /* A character device with the number 0 is a whiteout. */
    return add_with_parents(survey, path, share_is_layered(survey->share) ? S_IFCHR : cover, err);
}

int share_mask_replace(struct survey *survey, const char *path, const struct buf *content,
                       struct err *err)
{
    struct stat status;
    if (path_status(survey->mask, path, &status) == 0)
        return 0;
    if (path_find_outer(&survey->share->found.hidden, path))
        return 0;
    if (add_with_parents(survey, path, S_IFREG | 0644, err) < 0)
        return -1;
    AUTO_CLOSE int fd = fd_open_beneath(survey->mask, path, O_WRONLY, 0);
    if (fd < 0 || fd_write_all(fd, content->data, content->length) < 0)
        return err_errno(err, NULL, "cannot write a stand-in for '%s'", path);
    strv_add(&survey->share->found.replaced, path);
    /* Git reads meaning into the time of its index. */
    copy_times(survey, path);
    return 0;
}

char *share_describe_hidden(const struct shares *shares)
{
    AUTO_STRV struct strv names = {0};
    const struct strv *toolchains = &shares->record->settings.mounts.toolchains.shown;
    size_t count = 0;
    for (const struct share *share = shares->items; share < shares->items + shares->count; share++)
        STRV_FOREACH (path, &share->found.hidden)
            if (share->role != SHARE_REPOSITORY && !strv_contains(toolchains, share->spec.source) &&
                count++ < NAMED_MAX)
                strv_add_owned(
                    &names,
                    path_join(share->role == SHARE_PROJECT ? "" : share->spec.target, path));
    if (count == 0)
        return NULL;
    AUTO_FREE char *list = strv_join(&names, ", ");
    AUTO_FREE char *more =
        count > NAMED_MAX ? string_format(" and %zu more", count - NAMED_MAX) : NULL;
    return string_format("hidden from the sandbox: %s%s (see --hide and --no-default-hide)", list,
                         more ? more : "");
}
