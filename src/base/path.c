#include "cowfold/base/path.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cowfold/base/array.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/text.h"

#define LINKS_MAX 40 /* as in the kernel */

char *path_tidy(const char *path)
{
    AUTO_STRV struct strv names = {0};
    AUTO_STRV struct strv kept = {0};
    strv_split(&names, path, "/");
    STRV_FOREACH (name, &names) {
        if (text_equal(name, "..")) {
            if (kept.count == 0 && path[0] != '/')
                return NULL;
            free(strv_pop(&kept));
        } else if (!text_equal(name, ".")) {
            strv_add(&kept, name);
        }
    }
    AUTO_FREE char *joined = strv_join(&kept, "/");
    return string_format("%s%s", path[0] == '/' ? "/" : "", joined);
}

char *path_join(const char *directory, const char *name)
{
    bool separate = *directory && *name && !text_equal(directory, "/");
    return string_format("%s%s%s", directory, separate ? "/" : "", name);
}

char *path_parent(const char *path)
{
    size_t length = (size_t)(path_name(path) - path);
    return string_copy_n(path, length > 1 ? length - 1 : length);
}

const char *path_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

const char *path_within(const char *path, const char *directory)
{
    const char *rest = text_after(path, directory);
    if (!rest || !*rest || !*directory || text_equal(directory, "/"))
        return rest;
    return *rest == '/' ? rest + 1 : NULL;
}

static int rank(char byte)
{
    return byte == '/' ? 1 : byte ? (unsigned char)byte + 1 : 0;
}

int path_compare(const char *left, const char *right)
{
    while (*left && *left == *right)
        left++, right++;
    return rank(*left) - rank(*right);
}

static int compare_items(const void *left, const void *right)
{
    return path_compare(*(char *const *)left, *(char *const *)right);
}

void path_sort(struct strv *paths, bool outermost)
{
    struct strv kept = {0};
    array_sort(paths->items, paths->count, sizeof *paths->items, compare_items);
    STRV_FOREACH (path, paths) {
        const char *rest = kept.count ? path_within(path, kept.items[kept.count - 1]) : NULL;
        if (!rest || (*rest && !outermost))
            strv_add(&kept, path);
    }
    strv_done(paths);
    *paths = kept;
}

/* How many of the paths do not come after `path`. */
static size_t count_up_to(const struct strv *paths, const char *path)
{
    size_t count =
        array_count_before(&path, paths->items, paths->count, sizeof path, compare_items);
    return count + (count < paths->count && strcmp(paths->items[count], path) == 0);
}

const char *path_find_outer(const struct strv *paths, const char *path)
{
    size_t count = count_up_to(paths, path);
    return count > 0 && path_within(path, paths->items[count - 1]) ? paths->items[count - 1] : NULL;
}

bool path_is_near(const struct strv *paths, const char *path)
{
    size_t count = count_up_to(paths, path);
    return (count > 0 && path_within(path, paths->items[count - 1])) ||
           (count < paths->count && path_within(paths->items[count], path));
}

int path_open_parent(int root, const char *path)
{
    AUTO_FREE char *parent = path_parent(path);
    return fd_open_beneath(root, *parent ? parent : ".", O_PATH | O_DIRECTORY, 0);
}

int path_status(int root, const char *path, struct stat *status)
{
    AUTO_CLOSE int fd = fd_open_beneath(root, *path ? path : ".", O_PATH | O_NOFOLLOW, 0);
    return fd < 0 ? -1 : fstat(fd, status);
}

bool path_is_absent(int number)
{
    return number == ENOENT || number == ENOTDIR || number == ELOOP || number == EACCES ||
           number == ENAMETOOLONG;
}

int path_follow(const char *top, const char *path, char **target, struct strv *links,
                struct err *err)
{
    *target = NULL;
    AUTO_FREE char *reached = string_copy(path[0] == '/' ? "/" : top);
    AUTO_FREE char *rest = string_copy(path);
    for (int followed = 0; *rest;) {
        size_t length = strcspn(rest, "/");
        AUTO_FREE char *step = string_format("%s/%.*s", reached, (int)length, rest);
        AUTO_FREE char *next = path_tidy(step);
        AUTO_FREE char *after = string_copy(rest + length + (rest[length] == '/'));
        char text[PATH_MAX];
        ssize_t size = readlink(next, text, sizeof text);
        if (size < 0 && errno != EINVAL && !path_is_absent(errno))
            return err_errno(err, NULL, "cannot examine '%s'", next);
        if (size <= 0) {
            string_set(&reached, next);
            string_set(&rest, after);
            continue;
        }
        if (++followed > LINKS_MAX)
            return 0;
        if (path_within(next, top))
            strv_add(links, path_within(next, top));
        if (text[0] == '/')
            string_set(&reached, "/");
        free(rest);
        rest = string_format("%.*s/%s", (int)size, text, after);
    }
    *target = string_copy(path_within(reached, top));
    return 0;
}
