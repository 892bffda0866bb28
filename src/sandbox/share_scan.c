/* One pass over a host tree: what to hide, what to guard, the census, and the watches. Every start
 * waits for it, so it reads directories and examines no file. A tree that is bound writable is as
 * hostile as the sandbox. */
#include "cowfold/share.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "cowfold/fd.h"
#include "cowfold/path.h"
#include "cowfold/text.h"
#include "cowfold/tree_diff.h"

#define DEPTH_MAX 256
#define BUFFER_SIZE ((size_t)1 << 16)
#define NAME_EVENTS (IN_CREATE | IN_DELETE | IN_MOVE | IN_DELETE_SELF | IN_MOVE_SELF | IN_ATTRIB)

struct scan {
    struct survey *survey;
    struct share *share;
    struct hide_rules rules;
    struct buf path;
    char *buffer;
    bool counts;     /* whether a census is taken */
    bool local;      /* the filesystem has lasting inode numbers, and tells us of every change */
    int64_t watches; /* how many more we may take */
    struct err *err;
};

static void scan_done(struct scan *scan)
{
    hide_rules_done(&scan->rules);
    buf_done(&scan->path);
    free(scan->buffer);
}

static bool is_local(int fd)
{
    static const unsigned others[] = {NFS_SUPER_MAGIC,   V9FS_MAGIC,        FUSE_SUPER_MAGIC,
                                      CIFS_SUPER_MAGIC,  SMB2_SUPER_MAGIC,  CEPH_SUPER_MAGIC,
                                      MSDOS_SUPER_MAGIC, EXFAT_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC};
    struct statfs status;
    bool local = fstatfs(fd, &status) == 0;
    for (size_t i = 0; local && i < COUNT(others); i++)
        local = (unsigned)status.f_type != others[i];
    return local;
}

/* Watches are counted per user, whose editor needs its own. */
static int64_t watch_allowance(void)
{
    char text[32];
    fd_read_attribute(AT_FDCWD, "/proc/sys/fs/inotify/max_user_watches", text, sizeof text);
    return strtoll(text, NULL, 10) / 4;
}

/* Comes before the directory is read, so that no change falls between the two. */
static void watch(struct scan *scan, int dir)
{
    int *instance = &scan->survey->workspace->watch;
    enum mount_mode mode = scan->share->spec.mode;
    if (*instance < 0 || mode == MODE_COPY)
        return;
    uint32_t events = NAME_EVENTS | (mode == MODE_OVERLAY ? IN_MODIFY | IN_CLOSE_WRITE : 0);
    if (!scan->local || scan->watches-- <= 0 || fchdir(dir) < 0 ||
        inotify_add_watch(*instance, ".", events | IN_MASK_ADD) < 0)
        fd_close(instance);
}

/* A mount point cannot be renamed, so each directory above `path` is going to be one. */
static void fix_ancestors(struct scan *scan, const char *path)
{
    if (scan->share->spec.mode != MODE_RW)
        return;
    for (const char *end = strchr(path, '/'); end; end = strchr(end + 1, '/'))
        strv_add_owned(&scan->share->found.fixed, string_copy_n(path, (size_t)(end - path)));
}

/* A secret is often a link to the file that holds it. */
static void hide_link_target(struct scan *scan, const char *path)
{
    struct stat status;
    AUTO_FREE char *link = path_join(scan->share->spec.source, path);
    AUTO_FREE char *real = realpath(link, NULL);
    const char *target = real ? path_within(real, scan->share->spec.source) : NULL;
    if (!target || !*target || hide_is_example(path_name(target)) ||
        path_status(scan->survey->source, target, &status) < 0)
        return;
    if (S_ISDIR(status.st_mode) && !hide_judge(&scan->rules, path, true))
        return;
    strv_add(&scan->share->found.hidden, target);
    fix_ancestors(scan, target);
}

static bool is_run_by_host(const struct scan *scan, const char *name, unsigned char type)
{
    static const char *const in_repository[] = {"hooks", "config", "config.worktree", "commondir"};
    if (text_equal(name, ".mcp.json") || (text_equal(name, ".git") && type != DT_DIR))
        return true;
    for (size_t i = 0; i < COUNT(in_repository); i++) {
        if (!text_equal(name, in_repository[i]))
            continue;
        AUTO_FREE char *path = path_join(scan->share->spec.source, scan->path.data);
        const char *inside = strstr(path, ".git/");
        bool in_git = inside && (inside[-1] == '/' || scan->share->role == SHARE_REPOSITORY);
        return in_git ? !strstr(inside, "/refs/") : scan->share->role == SHARE_REPOSITORY;
    }
    return false;
}

/* Returns whether the entry at scan->path is shown. */
static bool judge(struct scan *scan, const char *name, unsigned char type)
{
    struct share *share = scan->share;
    const char *path = scan->path.data;
    enum hide_verdict verdict = hide_judge(&scan->rules, path, type == DT_DIR);
    /* Through a bind, even a read-only one, these reach whoever listens on the host. */
    bool is_channel = (type == DT_SOCK || type == DT_FIFO) && !share_is_layered(share);
    if (verdict == HIDE_BY_PATH)
        fix_ancestors(scan, path);
    if (verdict && type == DT_LNK)
        hide_link_target(scan, path);
    if (verdict || is_channel) {
        strv_add(&share->found.hidden, path);
        return false;
    }
    if (name[0] == '.' && text_equal(name, ".git"))
        strv_add(&scan->survey->repositories, path);
    if (share->spec.mode == MODE_RW && is_run_by_host(scan, name, type)) {
        strv_add(&share->found.guarded, path);
        fix_ancestors(scan, path);
    }
    return true;
}

static unsigned char type_of(int dir, const struct dirent64 *entry)
{
    struct stat status;
    if (entry->d_type != DT_UNKNOWN ||
        fstatat(dir, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return entry->d_type;
    return (unsigned char)IFTODT(status.st_mode);
}

/* scan->path is empty or ends in a slash. Adds the names of the directories to enter. */
static int read_entries(struct scan *scan, int dir, struct strv *subdirs)
{
    size_t length = scan->path.length;
    uint64_t hash = ledger_hash(LEDGER_HASH_START, buf_text(&scan->path));
    ssize_t got;
    while ((got = getdents64(dir, scan->buffer, BUFFER_SIZE)) > 0)
        for (ssize_t at = 0; at < got;) {
            const struct dirent64 *entry = (const struct dirent64 *)(scan->buffer + at);
            const char *name = entry->d_name;
            at += entry->d_reclen;
            if (name[0] == '.' && (!name[1] || (name[1] == '.' && !name[2])))
                continue;
            unsigned char type = type_of(dir, entry);
            buf_add_string(&scan->path, name);
            if (judge(scan, name, type) && type == DT_DIR)
                strv_add(subdirs, name);
            buf_truncate(&scan->path, length);
            if (scan->counts)
                census_add(&scan->survey->census, ledger_hash(hash, name),
                           scan->local ? entry->d_ino : INODE_UNKNOWN);
        }
    if (got < 0 && errno != ENOENT)
        return err_errno(scan->err, NULL, "cannot list '%s/%s'", scan->share->spec.source,
                         buf_text(&scan->path));
    return 0;
}

static int scan_dir(struct scan *scan, int dir, unsigned depth);

static int enter(struct scan *scan, int parent, const char *name, unsigned depth)
{
    const int flags = O_RDONLY | O_DIRECTORY;
    AUTO_CLOSE int dir =
        fd_open_resolved(parent, name, flags, 0, RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV);
    bool is_mount = dir < 0 && errno == EXDEV;
    if (is_mount && scan->share->spec.mode == MODE_OVERLAY)
        return err_set(scan->err, ERR_ARGUMENT, "Use --project-mode copy, or a mode that binds.",
                       "'%s' cannot be overlaid, because '%s' in it is a mount",
                       scan->share->spec.source, scan->path.data);
    if (is_mount)
        dir = fd_open_beneath(parent, name, flags, 0);
    if (dir < 0 && (errno == ENOENT || errno == ENOTDIR || errno == ELOOP))
        return 0;
    if (dir < 0 && errno != EACCES)
        return err_errno(scan->err, NULL, "cannot open '%s/%s'", scan->share->spec.source,
                         scan->path.data);
    /* What cannot be searched for secrets is not shown. */
    if (dir < 0 || depth == DEPTH_MAX || scan->path.length > TREE_PATH_MAX) {
        strv_add(&scan->share->found.hidden, scan->path.data);
        return 0;
    }
    bool was_local = scan->local;
    scan->local = is_mount ? is_local(dir) : was_local;
    buf_add_char(&scan->path, '/');
    int result = scan_dir(scan, dir, depth + 1);
    scan->local = was_local;
    return result;
}

static int scan_dir(struct scan *scan, int dir, unsigned depth)
{
    AUTO_STRV struct strv subdirs = {0};
    size_t length = scan->path.length;
    watch(scan, dir);
    if (read_entries(scan, dir, &subdirs) < 0)
        return -1;
    STRV_FOREACH (name, &subdirs) {
        buf_add_string(&scan->path, name);
        if (enter(scan, dir, name, depth) < 0)
            return -1;
        buf_truncate(&scan->path, length);
    }
    return 0;
}

static int compare_paths(const void *left, const void *right)
{
    return path_compare(*(char *const *)left, *(char *const *)right);
}

/* Sorts, and drops repeats and, with `outermost`, whatever lies beneath another path. */
static void tidy(struct strv *paths, bool outermost)
{
    struct strv kept = {0};
    if (paths->count > 1)
        qsort(paths->items, paths->count, sizeof *paths->items, compare_paths);
    STRV_FOREACH (path, paths) {
        const char *rest = kept.count ? path_within(path, kept.items[kept.count - 1]) : NULL;
        if (!rest || (*rest && !outermost))
            strv_add(&kept, path);
    }
    strv_done(paths);
    *paths = kept;
}

int share_scan(struct survey *survey, struct err *err)
{
    struct share *share = survey->share;
    if (fd_is_regular(survey->source)) {
        if (inotify_add_watch(survey->workspace->watch, share->spec.source,
                              NAME_EVENTS | IN_MASK_ADD) < 0)
            fd_close(&survey->workspace->watch);
        return 0;
    }
    AUTO_CLOSE int top = fd_open_beneath(survey->source, ".", O_RDONLY | O_DIRECTORY, 0);
    if (top < 0)
        return err_errno(err, NULL, "cannot list '%s'", share->spec.source);
    AUTO(scan_done)
    struct scan scan = {.survey = survey,
                        .share = share,
                        .buffer = memory_resize(NULL, 1, BUFFER_SIZE),
                        .counts = share->role == SHARE_PROJECT && share_is_layered(share),
                        .local = is_local(top),
                        .watches = survey->workspace->watch < 0 ? 0 : watch_allowance(),
                        .err = err};
    hide_rules_init(&scan.rules, &survey->workspace->record->settings.mounts, share->spec.source,
                    share->spec.target);
    survey->census.time = survey->workspace->epoch;
    census_add(&survey->census, LEDGER_HASH_START, INODE_UNKNOWN);
    if (scan_dir(&scan, top, 0) < 0)
        return -1;
    tidy(&share->found.hidden, true);
    tidy(&share->found.guarded, true);
    tidy(&share->found.fixed, false);
    return 0;
}
