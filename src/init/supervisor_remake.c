/* Remaking a directory of a lower layer as one that lies wholly in the upper layer.
 *
 * Each file is first copied up where it stands, which takes the time and the space, and changes
 * nothing that shows. Then the directory's entries move into a fresh one beside it, which takes its
 * name. Subdirectories go first, so at most one directory is ever in two parts, and not for long.
 * The supervisor hears of each such move beforehand, and undoes it if the worker dies.
 *
 * This runs with more rights than the caller, among a workload that may rename things meanwhile. So
 * it goes by descriptors and single names, and follows no link. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <sys/xattr.h>

#include "cowfold/linux/filter.h"
#include "supervisor.h"

#define DEPTH_MAX 1024
#define MOVE_TRIES 8
#define NO_REPLACE 1U
#define LINKS_SLOTS 65536
#define LINKS_MAX 2048 /* with DEPTH_MAX, fewer descriptors than the kernel's default allows */
#define ATTRIBUTES_SIZE 65536

/* overlayfs copies each name of a file up apart. These are the copies of the first names. */
struct link {
    dev_t device;
    ino_t inode;
    int fd; /* 0 in a slot never used, and -1 once every name has been seen */
    nlink_t unseen;
};

struct remaking {
    const struct caller *caller;
    size_t depth;
    size_t slots_used, links_open;
    struct link links[LINKS_SLOTS];
};

static int fail(int error)
{
    errno = error;
    return -1;
}

const char *listing_next(struct listing *listing)
{
    for (;;) {
        if (listing->at == listing->end) {
            errno = 0;
            ssize_t got =
                fd_read_directory(listing->dir, listing->records, sizeof listing->records);
            if (got <= 0)
                return NULL;
            listing->at = 0;
            listing->end = (size_t)got;
        }
        const struct dirent *entry = (const void *)(listing->records + listing->at);
        listing->at += entry->d_reclen;
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            return entry->d_name;
    }
}

/* A mount point cannot be moved, and fails here. */
static int open_entry(int dir, const char *name, int flags)
{
    return fd_open_resolved(dir, name, flags | O_NOFOLLOW, 0, RESOLVE_NO_XDEV);
}

static void name_spare(char spare[NAME_MAX + 1], const char *name)
{
    uint32_t number = 0;
    while (getrandom(&number, sizeof number, 0) < 0 && errno == EINTR)
        continue;
    snprintf(spare, NAME_MAX + 1, "%.200s.moving-%08x", name, number);
}

static void remove_spare(int parent, const char *spare, int flags)
{
    int saved = errno;
    unlinkat(parent, spare, flags);
    errno = saved;
}

/* Whoever may write to `parent` could put another directory in its place. One that is root's,
 * closed to all and empty is as good as ours. */
static int make_spare(int parent, const char *name, char spare[NAME_MAX + 1])
{
    struct stat status;
    name_spare(spare, name);
    if (mkdirat(parent, spare, 0) < 0)
        return -1;
    AUTO_CLOSE int dir = open_entry(parent, spare, O_RDONLY | O_DIRECTORY);
    if (dir >= 0 && fstat(dir, &status) == 0 && status.st_uid == 0 && !(status.st_mode & 0777) &&
        !listing_next(&(struct listing){.dir = dir}))
        return fd_take(&dir);
    remove_spare(parent, spare, AT_REMOVEDIR);
    return -1;
}

/* Setting a time to what it is changes nothing, but takes a copy in the upper layer. */
static int copy_up(int dir, const char *name, const struct stat *status)
{
    const struct timespec times[] = {status->st_atim, {.tv_nsec = UTIME_OMIT}};
    return utimensat(dir, name, times, AT_SYMLINK_NOFOLLOW);
}

/* 1 or 0. overlayfs counts one link to a directory that it merges, but so does btrfs to any. What
 * settles it is how a rename onto a directory that is not empty fails. */
static int has_lower_part(int parent, const char *name, int dir)
{
    struct stat status;
    char spare[NAME_MAX + 1];
    if (fstat(dir, &status) < 0 || copy_up(dir, ".", &status) < 0 || fstat(dir, &status) < 0)
        return -1;
    if (status.st_nlink > 1)
        return 0;
    AUTO_CLOSE int full = make_spare(parent, name, spare);
    if (full < 0)
        return -1;
    if (mknodat(full, "entry", S_IFREG, 0) == 0)
        rename_plainly(parent, name, parent, spare, 0);
    remove_spare(full, "entry", 0);
    remove_spare(parent, spare, AT_REMOVEDIR);
    return errno == EXDEV ? 1 : errno == ENOTEMPTY ? 0 : -1;
}

static struct link *find_link(struct remaking *remaking, const struct stat *status)
{
    for (size_t i = status->st_ino * 40503;; i++) {
        struct link *link = &remaking->links[i % LINKS_SLOTS];
        if (!link->fd || (link->inode == status->st_ino && link->device == status->st_dev))
            return link;
    }
}

static int link_again(struct remaking *remaking, struct link *link, int dir, const char *name)
{
    char path[32], spare[NAME_MAX + 1];
    snprintf(path, sizeof path, "self/fd/%d", link->fd);
    name_spare(spare, name);
    if (linkat(remaking->caller->proc, path, dir, spare, AT_SYMLINK_FOLLOW) < 0)
        return -1;
    int result = rename_plainly(dir, spare, dir, name, 0);
    /* It is still there if the two were one file already. */
    remove_spare(dir, spare, 0);
    if (--link->unseen == 0) {
        fd_close(&link->fd);
        remaking->links_open--;
    }
    return result;
}

static int copy_file_up(struct remaking *remaking, int dir, const char *name, int *file,
                        const struct stat *status)
{
    struct link *link = status->st_nlink > 1 ? find_link(remaking, status) : NULL;
    if (link && link->fd > 0)
        return link_again(remaking, link, dir, name);
    if (link && remaking->links_open < LINKS_MAX && remaking->slots_used < LINKS_SLOTS / 2) {
        *link = (struct link){status->st_dev, status->st_ino, fd_take(file), status->st_nlink - 1};
        remaking->links_open++;
        remaking->slots_used++;
    }
    return copy_up(dir, name, status);
}

static int copy_attributes(int old, int fresh, const struct stat *status)
{
    static char names[ATTRIBUTES_SIZE], value[ATTRIBUTES_SIZE];
    /* It may have inherited these. */
    fremovexattr(fresh, "system.posix_acl_access");
    fremovexattr(fresh, "system.posix_acl_default");
    ssize_t length = flistxattr(old, names, sizeof names);
    if ((length < 0 && errno != ENOTSUP) || fchown(fresh, status->st_uid, status->st_gid) < 0)
        return -1;
    for (const char *name = names; name < names + length; name += strlen(name) + 1) {
        ssize_t size = fgetxattr(old, name, value, sizeof value);
        /* A security module labels the directory itself. */
        if ((size < 0 || fsetxattr(fresh, name, value, (size_t)size, 0) < 0) &&
            strncmp(name, "security.", strlen("security.")) != 0)
            return -1;
    }
    return fchmod(fresh, status->st_mode & 07777);
}

/* Moves all that it can, and replaces nothing. */
static int move_entries(int from, int to)
{
    struct listing listing = {.dir = from};
    int error = 0;
    if (lseek(from, 0, SEEK_SET) < 0)
        return -1;
    for (const char *name; (name = listing_next(&listing));)
        if (rename_plainly(from, name, to, name, NO_REPLACE) < 0 && errno != ENOENT)
            error = errno;
    return error || errno ? fail(error ? error : errno) : 0;
}

void remake_undo(const struct move *move)
{
    int saved = errno;
    /* Once the old directory is gone, nothing can be moved into it. */
    move_entries(move->fresh, move->old);
    unlinkat(move->parent, move->spare, AT_REMOVEDIR);
    errno = saved;
}

static int finish_move(const struct caller *caller, const struct move *move, const char *name)
{
    struct worker_message notice = {.answer = ANSWER_AS_USUAL};
    memcpy(notice.spare, move->spare, sizeof notice.spare);
    if (fd_send(caller->worker, &notice, sizeof notice,
                (int[]){move->parent, move->old, move->fresh}, 3) < 0)
        return -1;
    /* The workload may be adding to it. */
    for (int tries = 0; tries < MOVE_TRIES && move_entries(move->old, move->fresh) == 0; tries++) {
        if (rename_plainly(move->parent, move->spare, move->parent, name, 0) == 0)
            return 0;
        if (errno != ENOTEMPTY)
            break;
    }
    return -1;
}

/* Returns the directory that now has the name. */
static int replace(const struct caller *caller, int parent, const char *name, int old)
{
    struct stat status;
    struct move move = {.parent = parent, .old = old};
    AUTO_CLOSE int fresh = move.fresh = make_spare(parent, name, move.spare);
    if (fresh < 0)
        return -1;
    /* Its permissions come before its entries, which are thus never more open than they were. */
    if (fstat(old, &status) == 0 && copy_attributes(old, fresh, &status) == 0 &&
        finish_move(caller, &move, name) == 0)
        return fd_take(&fresh);
    remake_undo(&move);
    return -1;
}

static int remake(struct remaking *remaking, int parent, const char *name);

static int remake_entry(struct remaking *remaking, int dir, const char *name)
{
    struct stat status;
    AUTO_CLOSE int entry = open_entry(dir, name, O_PATH);
    if (entry < 0 || fstat(entry, &status) < 0)
        return -1;
    if (!S_ISDIR(status.st_mode))
        return copy_file_up(remaking, dir, name, &entry, &status);
    fd_close(&entry);
    return remake(remaking, dir, name);
}

static int remake_entries(struct remaking *remaking, int dir)
{
    struct listing listing = {.dir = dir};
    for (const char *name; (name = listing_next(&listing));) {
        if (!caller_is_waiting(remaking->caller))
            return fail(ECANCELED);
        if (remake_entry(remaking, dir, name) < 0 && errno != ENOENT)
            return -1;
    }
    return errno ? -1 : 0;
}

static int remake(struct remaking *remaking, int parent, const char *name)
{
    struct stat status;
    if (remaking->depth == DEPTH_MAX)
        return fail(EMLINK);
    AUTO_CLOSE int old = open_entry(parent, name, O_RDONLY | O_DIRECTORY);
    int lower = old < 0 || fstat(old, &status) < 0 ? -1 : has_lower_part(parent, name, old);
    if (lower <= 0)
        return lower;
    remaking->depth++;
    AUTO_CLOSE int fresh =
        remake_entries(remaking, old) < 0 ? -1 : replace(remaking->caller, parent, name, old);
    remaking->depth--;
    int error = errno;
    futimens(fresh < 0 ? old : fresh, (struct timespec[]){status.st_atim, status.st_mtim});
    return fresh < 0 ? fail(error) : 0;
}

int remake_directory(const struct caller *caller, int parent, const char *name)
{
    static struct remaking remaking;
    remaking.caller = caller;
    return remake(&remaking, parent, name);
}
