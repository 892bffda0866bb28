/* Following links by hand. The kernel's confined lookup refuses every absolute link, even one that
 * stays in the workspace, and cannot say where a file that does not exist yet would go. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "cowfold/base/err.h"
#include "init.h"

#define LINKS_MAX 40

static int fail(int error)
{
    errno = error;
    return -1;
}

/* Puts `text` and a slash before what remains to be walked. */
static int prepend(char pending[PATH_MAX], const char *rest, const char *text, size_t length)
{
    size_t rest_size = strlen(rest) + 1;
    if (length + 1 + rest_size > PATH_MAX)
        return fail(ENAMETOOLONG);
    memmove(pending + length + 1, rest, rest_size);
    memcpy(pending, text, length);
    pending[length] = '/';
    return 0;
}

static void go_up(char *path)
{
    char *slash = strrchr(path, '/');
    if (slash)
        *slash = '\0';
}

static int go_down(char path[PATH_MAX], const char *name)
{
    size_t used = strlen(path);
    if (used + 1 + strlen(name) >= PATH_MAX)
        return fail(ENAMETOOLONG);
    path[used] = '/';
    memcpy(path + used + 1, name, strlen(name) + 1);
    return 0;
}

static int walk(char pending[PATH_MAX], char here[PATH_MAX])
{
    char target[PATH_MAX];
    int links = 0;
    for (char *rest = pending; rest;) {
        const char *name = strsep(&rest, "/");
        if (strcmp(name, "..") == 0)
            go_up(here);
        if (!*name || strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
            continue;
        if (go_down(here, name) < 0)
            return -1;
        ssize_t length = readlink(here, target, sizeof target);
        if (length < 0 && err_is_host_failure(errno))
            return -1;
        if (length <= 0)
            continue;
        if (++links > LINKS_MAX)
            return fail(ELOOP);
        if (prepend(pending, rest ? rest : "", target, (size_t)length) < 0)
            return -1;
        rest = pending;
        if (target[0] == '/')
            here[0] = '\0';
        go_up(here);
    }
    return 0;
}

static size_t top_length(const char *top)
{
    return strcmp(top, "/") == 0 ? 0 : strlen(top);
}

int init_follow_path(const char *top, const char *path, char resolved[PATH_MAX])
{
    char pending[PATH_MAX];
    size_t length = path[0] == '/' ? 0 : top_length(top);
    if (length >= PATH_MAX)
        return fail(ENAMETOOLONG);
    memcpy(resolved, top, length);
    resolved[length] = '\0';
    return prepend(pending, "", path, strlen(path)) < 0 ? -1 : walk(pending, resolved);
}

int init_resolve_path(const char *top, const char *path, char resolved[PATH_MAX])
{
    char here[PATH_MAX];
    size_t length = top_length(top);
    if (init_follow_path(top, path, here) < 0)
        return -1;
    if (strncmp(here, top, length) != 0 || (here[length] && here[length] != '/'))
        return fail(EXDEV);
    const char *inside = here[length] ? here + length + 1 : ".";
    memcpy(resolved, inside, strlen(inside) + 1);
    return 0;
}
