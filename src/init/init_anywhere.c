/* The file operations of `cowfold api`. Its caller is the operator, so they take any path. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cowfold/layer/tree_stream.h"
#include "init_files.h"

typedef int visitor(int dir, const char *name, int depth);

static int fail(int error)
{
    errno = error;
    return -1;
}

static bool is_dots(const char *name)
{
    return strcmp(name, ".") == 0 || strcmp(name, "..") == 0;
}

/* An entry that has gone meanwhile is no failure. */
static int visit_each(int dir, visitor *visit, int depth)
{
    _Alignas(struct dirent) char records[2048];
    ssize_t got;
    while ((got = fd_read_directory(dir, records, sizeof records)) > 0)
        for (struct dirent *entry = (struct dirent *)records; (char *)entry < records + got;
             entry = (struct dirent *)((char *)entry + entry->d_reclen))
            if (!is_dots(entry->d_name) && visit(dir, entry->d_name, depth) < 0 && errno != ENOENT)
                return -1;
    return (int)got;
}

static const char *last_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static int describe(int dir, const char *path, int depth)
{
    struct stat status;
    const char *name = last_name(path);
    (void)depth;
    if (fstatat(dir, path, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    const struct init_entry entry = {status.st_mode, (uint32_t)strlen(name), status.st_size,
                                     status.st_mtim.tv_sec * 1000 +
                                         status.st_mtim.tv_nsec / 1000000};
    if (fd_write_all(STDOUT_FILENO, &entry, sizeof entry) < 0)
        return -1;
    return fd_write_all(STDOUT_FILENO, name, entry.name_length);
}

/* It follows no link, and empties a directory only at a depth above 0. */
static int remove_entry(int parent, const char *name, int depth)
{
    if (unlinkat(parent, name, 0) == 0)
        return 0;
    int error = errno;
    if (unlinkat(parent, name, AT_REMOVEDIR) == 0)
        return 0;
    /* This also keeps a mount point, such as a bound project, from being emptied in vain. */
    if (errno != ENOTEMPTY || depth == 0)
        return fail(errno == ENOTDIR ? error : errno);
    if (depth > TREE_STREAM_DEPTH_MAX)
        return fail(EMLINK);
    AUTO_CLOSE int dir = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (dir < 0 || visit_each(dir, remove_entry, depth + 1) < 0)
        return -1;
    return unlinkat(parent, name, AT_REMOVEDIR);
}

static int make_parents(char *path)
{
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        int made = mkdir(path, 0777);
        *slash = '/';
        if (made < 0 && errno != EEXIST)
            return -1;
    }
    return 0;
}

static int make_directory(char *path)
{
    if (make_parents(path) < 0 || (mkdir(path, 0777) < 0 && errno != EEXIST))
        return -1;
    return open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
}

static int copy_tree(bool sends, char *path)
{
    struct tree_stream stream = {.fd = sends ? STDOUT_FILENO : STDIN_FILENO, .follow = true};
    if (sends ? tree_stream_send(&stream, path) == 0
              : make_parents(path) == 0 && tree_stream_receive(&stream, ".", path) == 0)
        return 0;
    int error = errno;
    fd_write_all(STDERR_FILENO, stream.path, strlen(stream.path));
    return fail(error);
}

static void copy_file(const struct child *child, bool sends, const char *path, const char *mode)
{
    char resolved[PATH_MAX];
    init_check(child, init_follow_path(child->command.workdir, path, resolved));
    init_check(child, resolved[0] ? chdir("/") : fail(EISDIR));
    if (!sends) {
        init_put_file(child, resolved + 1, mode ? (int)strtol(mode, NULL, 10) : -1);
        return;
    }
    int file = init_open_regular(child, resolved + 1, O_RDONLY, &(struct stat){0});
    init_check(child, init_copy_bytes(file, STDOUT_FILENO, INT64_MAX));
}

bool init_anywhere_run(const struct child *child)
{
    char **argv = child->command.argv;
    if (strcmp(argv[1], INIT_ANYWHERE) != 0)
        return false;
    const char *operation = argv[0];
    char *path = argv[2];
    for (size_t end = strlen(path); end > 1 && path[end - 1] == '/';)
        path[--end] = '\0';
    if (strcmp(operation, "get") == 0 || strcmp(operation, "put") == 0)
        copy_file(child, strcmp(operation, "get") == 0, path, argv[3]);
    else if (strcmp(operation, "pack") == 0 || strcmp(operation, "unpack") == 0)
        init_check(child, copy_tree(strcmp(operation, "pack") == 0, path));
    else if (strcmp(operation, "stat") == 0)
        init_check(child, describe(AT_FDCWD, path, 0));
    else if (strcmp(operation, "entries") == 0)
        init_check(child,
                   visit_each(init_check(child, open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC)),
                              describe, 0));
    else if (strcmp(operation, "mkdir") == 0)
        init_check(child, make_directory(path));
    else if (strcmp(operation, "remove") == 0)
        init_check(child, is_dots(last_name(path)) ? fail(EINVAL)
                                                   : remove_entry(AT_FDCWD, path, argv[3] != NULL));
    else
        return false;
    return true;
}
