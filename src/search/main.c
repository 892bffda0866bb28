/* cowfold-search: walks a tree in order of name, following no link. See proto/search.h. */
#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cowfold/base/array.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "cowfold/spec/file_glob.h"
#include "cowfold/spec/settings.h"
#include "search.h"

#define SNIFFED 8000 /* a NUL in so many bytes makes a file binary, as it does for git */
#define READ_MOST ((size_t)256 << 10) /* a larger file is mapped */
#define OPEN_FLAGS (O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)

struct walk {
    long flags;
    const char *given;
    struct strv globs;
    struct matcher *matcher; /* NULL for a listing */
    char *bytes;             /* READ_MOST of them */
    struct buf path;         /* of the entry at hand, from /workspace */
    size_t start;            /* where the part that is printed starts */
    int64_t ignored;
    int64_t binary;
};

static const char *shown(const struct walk *walk)
{
    return walk->path.length > walk->start ? walk->path.data + walk->start : "";
}

/* What has gone since its directory was read is not missed. */
static void note_failure(void)
{
    if (errno != ENOENT)
        search_print(RECORD_GAP, 0, "");
}

static bool skips_as_binary(struct walk *walk, ssize_t length)
{
    bool skips = (walk->flags & SEARCH_SKIP_BINARY) && length > 0 &&
                 memchr(walk->bytes, '\0', length < SNIFFED ? (size_t)length : SNIFFED);
    walk->binary += skips;
    return skips;
}

static int search_file(struct walk *walk, int file)
{
    struct stat status;
    ssize_t length = read(file, walk->bytes, READ_MOST);
    if (length < 0 || skips_as_binary(walk, length))
        return length < 0 ? -1 : 0;
    if ((size_t)length < READ_MOST) {
        matcher_scan(walk->matcher, shown(walk), walk->bytes, (size_t)length);
        return 0;
    }
    if (fstat(file, &status) < 0)
        return -1;
    void *mapped = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, file, 0);
    if (mapped == MAP_FAILED)
        return -1;
    matcher_scan(walk->matcher, shown(walk), mapped, (size_t)status.st_size);
    return munmap(mapped, (size_t)status.st_size);
}

static int list_entry(struct walk *walk, int dir, const char *name, int type)
{
    struct stat status;
    if (type == DT_REG && (walk->flags & SEARCH_SKIP_BINARY)) {
        AUTO_CLOSE int file = openat(dir, name, OPEN_FLAGS);
        if (file >= 0 && skips_as_binary(walk, read(file, walk->bytes, SNIFFED)))
            return 0;
    }
    if (fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    search_print(type == DT_REG   ? 'f'
                 : type == DT_DIR ? 'd'
                 : type == DT_LNK ? 'l'
                                  : 'o',
                 status.st_size, shown(walk));
    return 0;
}

static int visit(struct walk *walk, int dir, const char *name, int type)
{
    if (!walk->matcher)
        return list_entry(walk, dir, name, type);
    if (type != DT_REG || !file_glob_selects(&walk->globs, walk->given, shown(walk)))
        return 0;
    AUTO_CLOSE int file = openat(dir, name, OPEN_FLAGS);
    return file < 0 ? -1 : search_file(walk, file);
}

static int by_name(const void *left, const void *right)
{
    return strcmp(*(char *const *)left + 1, *(char *const *)right + 1);
}

/* Each of `entries` is a byte for its type, plus one, and then a name. */
static int read_entries(struct walk *walk, int dir, struct strv *entries, struct strv *git_names)
{
    ssize_t got;
    while ((got = fd_read_directory(dir, walk->bytes, READ_MOST)) > 0)
        for (struct dirent *entry = (struct dirent *)walk->bytes; (char *)entry < walk->bytes + got;
             entry = (struct dirent *)((char *)entry + entry->d_reclen)) {
            struct stat status;
            int type = entry->d_type;
            if (text_equal(entry->d_name, ".") || text_equal(entry->d_name, ".."))
                continue;
            if (type == DT_UNKNOWN &&
                fstatat(dir, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0)
                type = (int)IFTODT(status.st_mode);
            char *typed = memory_new(strlen(entry->d_name) + 2);
            typed[0] = (char)(type + 1);
            memcpy(typed + 1, entry->d_name, strlen(entry->d_name) + 1);
            strv_add_owned(entries, typed);
            if (text_after(entry->d_name, ".git"))
                strv_add(git_names, entry->d_name);
        }
    array_sort(entries->items, entries->count, sizeof *entries->items, by_name);
    return (int)got;
}

static bool skips_as_ignored(struct walk *walk, const struct ignore *ignore, bool is_dir)
{
    const char *path = walk->path.data;
    bool skips = (walk->flags & SEARCH_SKIP_IGNORED) && ignore_names(ignore, path, is_dir) &&
                 !ignore_is_tracked(ignore, path, is_dir);
    walk->ignored += skips && !text_equal(path_name(path), ".git");
    return skips;
}

static void go_down(struct buf *path, const char *name)
{
    if (path->length > 0)
        buf_add_char(path, '/');
    buf_add_string(path, name);
}

/* NOLINTNEXTLINE(misc-no-recursion): the front bounds the depth. */
static int walk_dir(struct walk *walk, int dir, const struct ignore *outer, long depth)
{
    AUTO_STRV struct strv entries = {0};
    AUTO_STRV struct strv git_names = {0};
    AUTO(ignore_done) struct ignore ignore = {0};
    size_t length = walk->path.length;
    if (read_entries(walk, dir, &entries, &git_names) < 0)
        return -1;
    if (walk->flags & SEARCH_SKIP_IGNORED)
        ignore_enter(&ignore, outer, buf_text(&walk->path), &git_names);
    STRV_FOREACH (entry, &entries) {
        int type = *entry - 1;
        buf_truncate(&walk->path, length);
        go_down(&walk->path, entry + 1);
        if (walk->matcher && matcher_is_full(walk->matcher))
            break;
        if (skips_as_ignored(walk, &ignore, type == DT_DIR))
            continue;
        if (visit(walk, dir, entry + 1, type) < 0)
            note_failure();
        if (type == DT_DIR && depth > 1) {
            AUTO_CLOSE int inner = openat(dir, entry + 1, OPEN_FLAGS | O_DIRECTORY);
            if (inner < 0 || walk_dir(walk, inner, &ignore, depth - 1) < 0)
                note_failure();
        } else if (type == DT_DIR && walk->matcher) {
            search_print(RECORD_GAP, 0, "");
        }
    }
    return 0;
}

/* Gathers the rules of the directories on the way to `rest`, which `dir` is open on. Whoever names
 * a directory that is ignored wants what is in it. */
/* NOLINTNEXTLINE(misc-no-recursion): a path has at most PATH_MAX bytes. */
static int approach(struct walk *walk, int dir, const struct ignore *outer, char *rest, long depth)
{
    AUTO(ignore_done) struct ignore ignore = {0};
    if (!rest || !*rest)
        return walk_dir(walk, dir, outer, depth);
    if (walk->flags & SEARCH_SKIP_IGNORED)
        ignore_enter(&ignore, outer, buf_text(&walk->path), NULL);
    go_down(&walk->path, strsep(&rest, "/"));
    if ((walk->flags & SEARCH_SKIP_IGNORED) && ignore_names(&ignore, walk->path.data, true))
        walk->flags &= ~SEARCH_SKIP_IGNORED;
    return approach(walk, dir, &ignore, rest, depth);
}

static int walk_path(struct walk *walk, long depth, struct err *err)
{
    AUTO_FREE char *real = NULL;
    AUTO_STRV struct strv links = {0};
    struct stat status;
    if (path_follow(WORKSPACE, walk->given, &real, &links, err) < 0)
        return -1;
    if (!real)
        return err_set(err, ERR_POLICY,
                       "Use a path inside /workspace. A command can reach the rest.",
                       "the path '%.300s' leads outside /workspace", walk->given);
    walk->start = *real ? strlen(real) + 1 : 0;
    AUTO_CLOSE int top = fd_open_beneath(AT_FDCWD, *real ? real : ".",
                                         OPEN_FLAGS | (walk->matcher ? 0 : O_DIRECTORY), 0);
    bool opened = top >= 0 && fstat(top, &status) == 0;
    if (opened && !S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode))
        return err_set(err, ERR_ARGUMENT, "Name a regular file or a directory.",
                       "'%.300s' is a special file", walk->given);
    if (opened && S_ISREG(status.st_mode) && !file_glob_selects(&walk->globs, ".", walk->given))
        return err_set(err, ERR_ARGUMENT, "Leave out glob, or name a directory.",
                       "'%.300s' is a file that the glob does not match", walk->given);
    if (!opened || (S_ISDIR(status.st_mode) ? approach(walk, top, NULL, real, depth)
                                            : search_file(walk, top)) < 0)
        return err_errno(err, "List the directory above it to see what is there.",
                         "cannot %s '%.300s'", walk->matcher ? "search" : "list", walk->given);
    search_print(RECORD_IGNORED, walk->ignored, "");
    search_print(RECORD_BINARY, walk->binary, "");
    return 0;
}

static int run(char **argv, struct walk *walk, struct err *err)
{
    walk->flags = strtol(argv[SEARCH_FLAGS], NULL, 10);
    walk->given = argv[SEARCH_PATH];
    walk->bytes = memory_new(READ_MOST);
    strv_add_array(&walk->globs, (const char *const *)argv + SEARCH_GLOBS);
    if (!(walk->flags & SEARCH_LIST) &&
        !(walk->matcher = matcher_new(argv[SEARCH_PATTERN], walk->flags & SEARCH_IGNORE_CASE,
                                      strtol(argv[SEARCH_CONTEXT], NULL, 10),
                                      strtol(argv[SEARCH_MOST], NULL, 10), err)))
        return -1;
    return walk_path(walk, strtol(argv[SEARCH_DEPTH], NULL, 10), err);
}

int main(int argc, char **argv)
{
    static struct walk walk;
    struct err err;
    if (argc < SEARCH_GLOBS) {
        fputs(SEARCH_PROGRAM ": only cowfold starts this program; see cowfold-mcp(1)\n", stderr);
        return SEARCH_FAILED;
    }
    if (run(argv, &walk, &err) == 0)
        return fflush(stdout) != 0 || ferror(stdout);
    fprintf(stderr, "%s%c%s", err.cause, '\0', err.hint);
    return SEARCH_FAILED;
}
