/* Writing a file for the tools, so that each write takes effect whole or not at all. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/random.h>
#include <unistd.h>

#include "init_files.h"

#define LOCK_TRIES 2000
#define LOCK_PAUSE 1000 /* microseconds */

/* Makes the missing parents, enters the last, and returns the file's name in it. */
static const char *enter_parent(const struct child *child, char *path)
{
    for (char *slash; (slash = strchr(path, '/')); path = slash + 1) {
        *slash = '\0';
        if (mkdir(path, 0777) < 0 && errno != EEXIST)
            init_child_fail(child, STEP_FILE);
        AUTO_CLOSE int dir =
            init_check(child, fd_open_beneath(AT_FDCWD, path, O_PATH | O_DIRECTORY, 0));
        init_check(child, fchdir(dir));
    }
    return path;
}

static bool is_named(int file, const char *name)
{
    struct stat opened, named;
    return fstat(file, &opened) == 0 && lstat(name, &named) == 0 && opened.st_ino == named.st_ino &&
           opened.st_dev == named.st_dev;
}

/* Keeps out the helpers of other servers, and of other sandboxes that bind the same file, until we
 * exit. A program may hold the lock for its own reasons, so the wait for it is short. Returns the
 * file, or -1 if there is none that we can read. */
static int lock_file(const char *name)
{
    for (int tries = 0;; tries++) {
        AUTO_CLOSE int file = fd_open_beneath(AT_FDCWD, name, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);
        if (file < 0 || tries == LOCK_TRIES ||
            (flock(file, LOCK_EX | LOCK_NB) < 0 ? errno != EWOULDBLOCK : is_named(file, name)))
            return fd_take(&file);
        usleep(LOCK_PAUSE);
    }
}

/* Fails with ESTALE unless `name` still has the bytes that an edit began with. */
static int check_unchanged(int file, const char *name, const char *expected)
{
    UNZEROED char chunk[INIT_CHUNK];
    struct stat before, after;
    uint64_t digest = INIT_DIGEST_START;
    ssize_t got;
    if (!expected)
        return 0;
    if (file >= 0 && fstat(file, &before) == 0) {
        while ((got = read(file, chunk, sizeof chunk)) > 0)
            digest = init_digest(digest, chunk, (size_t)got);
        if (got < 0)
            return -1;
        if (digest == strtoull(expected, NULL, 16) && lstat(name, &after) == 0 &&
            before.st_ino == after.st_ino && before.st_size == after.st_size &&
            memcmp(&before.st_mtim, &after.st_mtim, sizeof after.st_mtim) == 0)
            return 0;
    }
    errno = ESTALE;
    return -1;
}

/* The keeper asks a helper to stop with SIGTERM, and gives it time before it kills. */
static void defer_cancellation(void)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGTERM);
    sigprocmask(SIG_BLOCK, &set, NULL);
}

static bool is_cancelled(void)
{
    sigset_t set;
    return sigpending(&set) == 0 && sigismember(&set, SIGTERM);
}

static off_t input_size(const struct child *child)
{
    struct stat status;
    init_check(child, fstat(STDIN_FILENO, &status));
    return status.st_size;
}

static int keep_attributes(int file, const struct stat *old)
{
    /* The owner is kept where the workload could keep it; the mode must be. */
    if (fchown(file, old->st_uid, old->st_gid) < 0 && errno != EPERM && errno != EINVAL)
        return -1;
    return fchmod(file, old->st_mode & 07777);
}

/* A rename would part the file from its other names. The room is taken first, so that a full disk
 * leaves the old bytes. */
static void overwrite(const struct child *child, const char *name, const char *expected)
{
    struct stat status;
    off_t size = input_size(child);
    init_check(child, check_unchanged(lock_file(name), name, expected));
    int file = init_open_regular(child, name, O_WRONLY, &status);
    defer_cancellation();
    if (size > 0 && fallocate(file, FALLOC_FL_KEEP_SIZE, 0, size) < 0 && errno != EOPNOTSUPP)
        init_child_fail(child, STEP_FILE);
    init_check(child, init_copy_bytes(STDIN_FILENO, file, INT64_MAX));
    init_check(child, ftruncate(file, size));
}

static int copy_input(int file)
{
    return init_copy_bytes(STDIN_FILENO, file, INT64_MAX);
}

/* Only an empty chunk ends them. The end of the input means that the sender has gone. */
static int copy_chunks(int file)
{
    for (uint32_t count; fd_read_full(STDIN_FILENO, &count, sizeof count) == sizeof count;) {
        if (count == 0)
            return 0;
        if (init_copy_bytes(STDIN_FILENO, file, count) < 0)
            return -1;
    }
    errno = ECANCELED;
    return -1;
}

/* `old` is NULL for a new file. */
static void rename_over(const struct child *child, const char *name, const struct stat *old,
                        const char *expected, int (*fill)(int file))
{
    uint64_t unique = 0;
    char draft[32] = ".cowfold-";
    init_check(child, (int)getrandom(&unique, sizeof unique, 0));
    for (size_t i = strlen(draft); unique; unique >>= 4)
        draft[i++] = (char)('a' + (unique & 15));
    bool nameless;
    defer_cancellation();
    int file = init_check(child, fd_open_draft(AT_FDCWD, draft, old ? 0600 : 0666, &nameless));
    if (fill(file) == 0 && (!nameless || fd_name_draft(file, AT_FDCWD, draft) == 0) &&
        (!old || keep_attributes(file, old) == 0) && close(file) == 0 &&
        check_unchanged(lock_file(name), name, expected) == 0 && !is_cancelled() &&
        rename_plainly(AT_FDCWD, draft, AT_FDCWD, name, 0) == 0)
        return;
    int error = is_cancelled() ? ECANCELED : errno;
    unlink(draft);
    errno = error;
    init_child_fail(child, STEP_FILE);
}

/* Whether there is a file to replace. */
static bool look_at_old(const struct child *child, const char *name, struct stat *old)
{
    bool exists = lstat(name, old) == 0;
    if (!exists && errno != ENOENT)
        init_child_fail(child, STEP_FILE);
    if (exists) {
        init_require_regular(child, old->st_mode);
        /* A rename needs only the directory, and would get round a file's own permissions. */
        init_check(child, access(name, W_OK));
    }
    return exists;
}

void init_write_file(const struct child *child, char *path, const char *expected)
{
    struct stat old;
    const char *name = enter_parent(child, path);
    bool exists = look_at_old(child, name, &old);
    /* An edit changes the file under all its names. Any other write makes a new one. */
    if (expected && exists && old.st_nlink > 1)
        overwrite(child, name, expected);
    else
        rename_over(child, name, exists ? &old : NULL, expected, copy_input);
}

void init_put_file(const struct child *child, char *path, int mode)
{
    struct stat old = {.st_uid = (uid_t)-1, .st_gid = (gid_t)-1};
    const char *name = enter_parent(child, path);
    bool exists = look_at_old(child, name, &old);
    if (mode >= 0)
        old.st_mode = (mode_t)mode;
    rename_over(child, name, exists || mode >= 0 ? &old : NULL, NULL, copy_chunks);
}

void init_append_file(const struct child *child, char *path)
{
    struct stat before, after;
    const char *name = enter_parent(child, path);
    const int flags = O_WRONLY | O_APPEND | O_CREAT;
    /* Once so that there is a file to lock, and again since it may be replaced while we wait. */
    close(init_open_regular(child, name, flags, &before));
    lock_file(name);
    int file = init_open_regular(child, name, flags, &before);
    defer_cancellation();
    int error = init_copy_bytes(STDIN_FILENO, file, INT64_MAX) < 0 ? errno : 0;
    init_check(child, fstat(file, &after));
    /* If a command has appended too, ours cannot be taken back, but it is whole. */
    if (!error && is_cancelled() && after.st_size == before.st_size + input_size(child))
        error = ECANCELED;
    if (!error)
        return;
    init_check(child, ftruncate(file, before.st_size));
    errno = error;
    init_child_fail(child, STEP_FILE);
}
