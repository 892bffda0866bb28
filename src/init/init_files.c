/* The file tools' work. It is done here, with the workload's privileges and under its limits, so
 * that no path or file of a sandbox is ever resolved by a process that could reach the host. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "init.h"

#define CHUNK 8192

static int check(const struct child *child, int result)
{
    if (result < 0)
        init_child_fail(child, STEP_FILE);
    return result;
}

static void require_regular(const struct child *child, mode_t mode)
{
    errno = S_ISDIR(mode) ? EISDIR : EINVAL;
    if (!S_ISREG(mode))
        init_child_fail(child, S_ISDIR(mode) ? STEP_FILE : STEP_SPECIAL_FILE);
}

/* Non-blocking, because a FIFO would keep us waiting for its other end. */
static int open_regular(const struct child *child, const char *path, int flags, struct stat *status)
{
    int file =
        fd_open_beneath(AT_FDCWD, path, flags | O_NONBLOCK | O_NOCTTY, flags & O_CREAT ? 0666 : 0);
    if (file < 0 && errno == ENXIO)
        init_child_fail(child, STEP_SPECIAL_FILE);
    check(child, fstat(check(child, file), status));
    require_regular(child, status->st_mode);
    return file;
}

static int copy(int from, int to, int64_t most)
{
    UNZEROED char chunk[CHUNK];
    for (ssize_t got = 1; got > 0 && most > 0; most -= got) {
        got = read(from, chunk, most < CHUNK ? (size_t)most : CHUNK);
        if (got < 0 || fd_write_all(to, chunk, (size_t)got) < 0)
            return -1;
    }
    return 0;
}

static int64_t skip_lines(const struct child *child, int file, int64_t start, int64_t lines)
{
    UNZEROED char chunk[CHUNK];
    while (lines > 0) {
        int got = check(child, (int)pread(file, chunk, sizeof chunk, start));
        const char *at = chunk;
        const char *end = chunk + got;
        if (got == 0)
            break;
        while (lines > 0 && at < end) {
            const char *newline = memchr(at, '\n', (size_t)(end - at));
            at = newline ? newline + 1 : end;
            lines -= newline != NULL;
        }
        start += at - chunk;
    }
    return start;
}

static void read_file(const struct child *child, const char *path, char **numbers)
{
    struct stat status;
    int file = open_regular(child, path, O_RDONLY, &status);
    struct init_read_header header = {
        .size = status.st_size,
        .start =
            skip_lines(child, file, strtoll(numbers[0], NULL, 10), strtoll(numbers[1], NULL, 10))};
    check(child, lseek(file, header.start, SEEK_SET) < 0 ? -1 : 0);
    check(child, fd_write_all(STDOUT_FILENO, &header, sizeof header));
    check(child, copy(file, STDOUT_FILENO, strtoll(numbers[2], NULL, 10)));
}

/* Makes the missing parents, enters the last, and returns the file's name in it. */
static const char *enter_parent(const struct child *child, char *path)
{
    for (char *slash; (slash = strchr(path, '/')); path = slash + 1) {
        *slash = '\0';
        if (mkdir(path, 0777) < 0 && errno != EEXIST)
            init_child_fail(child, STEP_FILE);
        AUTO_CLOSE int dir = check(child, fd_open_beneath(AT_FDCWD, path, O_PATH | O_DIRECTORY, 0));
        check(child, fchdir(dir));
    }
    return path;
}

static int keep_attributes(int file, const struct stat *old)
{
    /* The owner is kept where the workload could keep it; the mode must be. */
    if (fchown(file, old->st_uid, old->st_gid) < 0 && errno != EPERM && errno != EINVAL)
        return -1;
    return fchmod(file, old->st_mode & 07777);
}

static void replace_file(const struct child *child, const char *name)
{
    struct stat old;
    uint64_t unique = 0;
    char draft[32] = ".cowfold-";
    bool exists = lstat(name, &old) == 0;
    if (!exists && errno != ENOENT)
        init_child_fail(child, STEP_FILE);
    if (exists) {
        require_regular(child, old.st_mode);
        /* A rename needs only the directory, and would get round a file's own permissions. */
        check(child, access(name, W_OK));
    }
    check(child, (int)getrandom(&unique, sizeof unique, 0));
    for (size_t i = strlen(draft); unique; unique >>= 4)
        draft[i++] = (char)('a' + (unique & 15));
    bool nameless;
    int file = check(child, fd_open_draft(AT_FDCWD, draft, exists ? 0600 : 0666, &nameless));
    if (copy(STDIN_FILENO, file, INT64_MAX) == 0 &&
        (!nameless || fd_name_draft(file, AT_FDCWD, draft) == 0) &&
        (!exists || keep_attributes(file, &old) == 0) && close(file) == 0 &&
        rename(draft, name) == 0)
        return;
    int error = errno;
    unlink(draft);
    errno = error;
    init_child_fail(child, STEP_FILE);
}

static void append_file(const struct child *child, const char *name)
{
    struct stat status;
    int file = open_regular(child, name, O_WRONLY | O_APPEND | O_CREAT, &status);
    if (copy(STDIN_FILENO, file, INT64_MAX) == 0)
        return;
    int error = errno;
    check(child, ftruncate(file, status.st_size));
    errno = error;
    init_child_fail(child, STEP_FILE);
}

static void print_entry(char type, off_t size, const char *path)
{
    /* A listing with a line missing would pass for a whole one. */
    if (printf("%c %lld %s%c", type, (long long)size, path, '\0') < 0)
        _exit(1);
}

/* Says that the listing is not whole. */
static void print_gap(void)
{
    print_entry('!', 0, "");
}

static char type_letter(mode_t mode)
{
    return S_ISREG(mode) ? 'f' : S_ISDIR(mode) ? 'd' : S_ISLNK(mode) ? 'l' : 'o';
}

/* NOLINTNEXTLINE(misc-no-recursion): the front bounds the depth. */
static int list_dir(int parent, const char *name, char path[PATH_MAX], int64_t depth)
{
    _Alignas(struct dirent) char records[4096];
    size_t used = strlen(path);
    ssize_t got;
    AUTO_CLOSE int dir = fd_open_beneath(parent, name, O_RDONLY | O_DIRECTORY, 0);
    if (dir < 0)
        return -1;
    while ((got = fd_read_directory(dir, records, sizeof records)) > 0)
        for (struct dirent *entry = (struct dirent *)records; (char *)entry < records + got;
             entry = (struct dirent *)((char *)entry + entry->d_reclen)) {
            struct stat status;
            if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
                continue;
            if (fstatat(dir, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0) {
                if (errno != ENOENT)
                    print_gap();
                continue;
            }
            if ((size_t)snprintf(path + used, PATH_MAX - used, "%s%s", used ? "/" : "",
                                 entry->d_name) >= PATH_MAX - used)
                return -1;
            print_entry(type_letter(status.st_mode), status.st_size, path);
            if (S_ISDIR(status.st_mode) && depth > 1 &&
                list_dir(dir, entry->d_name, path, depth - 1) < 0)
                print_gap();
        }
    return (int)got;
}

static void list_tree(const struct child *child, const char *path, int64_t depth)
{
    static char buffer[CHUNK];
    setvbuf(stdout, buffer, _IOFBF, sizeof buffer);
    check(child, list_dir(AT_FDCWD, path, (char[PATH_MAX]){0}, depth));
    check(child, fflush(stdout));
}

void init_files_run(const struct child *child)
{
    char **argv = child->command.argv;
    char path[PATH_MAX];
    if (init_copy_run(child))
        return;
    if (init_resolve_path(argv[1], path) < 0)
        init_child_fail(child, errno == EXDEV ? STEP_PATH_LEAVES : STEP_FILE);
    if (strcmp(argv[0], "read") == 0)
        read_file(child, path, argv + 2);
    else if (strcmp(argv[0], "write") == 0)
        replace_file(child, enter_parent(child, path));
    else if (strcmp(argv[0], "append") == 0)
        append_file(child, enter_parent(child, path));
    else
        list_tree(child, path, strtoll(argv[2], NULL, 10));
}
