/* The file tools' work. It is done here, with the workload's privileges and under its limits, so
 * that no path or file of a sandbox is ever resolved by a process that could reach the host. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "init_files.h"

static int64_t skip_lines(const struct child *child, int file, int64_t start, int64_t lines)
{
    UNZEROED char chunk[INIT_CHUNK];
    while (lines > 0) {
        int got = init_check(child, (int)pread(file, chunk, sizeof chunk, start));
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
    int file = init_open_regular(child, path, O_RDONLY, &status);
    struct init_read_header header = {
        .size = status.st_size,
        .start =
            skip_lines(child, file, strtoll(numbers[0], NULL, 10), strtoll(numbers[1], NULL, 10))};
    int64_t most = strtoll(numbers[2], NULL, 10);
    /* Each write wakes the front, so a small file goes with its header. */
    UNZEROED char first[sizeof header + INIT_CHUNK];
    size_t asked = most < INIT_CHUNK ? (size_t)most : INIT_CHUNK;
    memcpy(first, &header, sizeof header);
    init_check(child, lseek(file, header.start, SEEK_SET) < 0 ? -1 : 0);
    size_t got = (size_t)init_check(child, (int)fd_read_full(file, first + sizeof header, asked));
    init_check(child, fd_write_all(STDOUT_FILENO, first, sizeof header + got));
    if (got == asked)
        init_check(child, init_copy_bytes(file, STDOUT_FILENO, most - (int64_t)got));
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
    static char buffer[INIT_CHUNK];
    setvbuf(stdout, buffer, _IOFBF, sizeof buffer);
    init_check(child, list_dir(AT_FDCWD, path, (char[PATH_MAX]){0}, depth));
    init_check(child, fflush(stdout));
}

void init_files_run(const struct child *child)
{
    char **argv = child->command.argv;
    char path[PATH_MAX];
    if (init_copy_run(child) || init_anywhere_run(child))
        return;
    if (init_resolve_path(child->command.workdir, argv[1], path) < 0)
        init_child_fail(child, errno == EXDEV ? STEP_PATH_LEAVES : STEP_FILE);
    if (strcmp(argv[0], "read") == 0)
        read_file(child, path, argv + 2);
    else if (strcmp(argv[0], "write") == 0)
        init_write_file(child, path, argv[2]);
    else if (strcmp(argv[0], "append") == 0)
        init_append_file(child, path);
    else
        list_tree(child, path, strtoll(argv[2], NULL, 10));
}
