/* One pass over a host tree: what to hide, what to guard, the host index, and the watches. Every
 * start waits for it, so it examines no file, and reads only the directories that have changed
 * since an earlier pass. A tree that is bound writable
 * is as hostile as the sandbox. */
#include "share_scan.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "cowfold/base/clock.h"
#include "cowfold/base/fanout.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "cowfold/layer/tree_diff.h"
#include "cowfold/linux/filesystem.h"
#include "unsafe_path.h"

#define FANOUT_FROM 256
#define BUFFER_SIZE ((size_t)1 << 16)
#define NAME_EVENTS (IN_CREATE | IN_DELETE | IN_MOVE | IN_DELETE_SELF | IN_MOVE_SELF | IN_ATTRIB)

void scan_done(struct scan *scan)
{
    hide_rules_done(&scan->rules);
    buf_done(&scan->path);
    buf_done(&scan->records);
    listings_done(&scan->listings);
    strv_done(&scan->queue);
    free(scan->parent_path);
    fd_close(&scan->parent);
}

/* A bind shows a write by itself, but that may have put a credential in git's configuration. */
static uint32_t events_of(const struct share *share)
{
    return NAME_EVENTS | (share->spec.mode == MODE_OVERLAY ? IN_MODIFY : 0) |
           (share->spec.mode != MODE_RW ? IN_CLOSE_WRITE : 0);
}

static void watch(const struct scan *scan, int file, const char *path)
{
    struct shares *shares = scan->survey->shares;
    watch_add(&shares->watch, file, events_of(scan->share), (int)(scan->share - shares->items),
              path);
}

static bool needs_watches(const struct scan *scan)
{
    return share_follows_host(scan->share) && scan->survey->shares->watch.fd >= 0;
}

/* A directory is watched before it is read, so that no change falls between the two. */
static void note_directory(struct scan *scan, int dir, const char *path)
{
    struct watch *watches = &scan->survey->shares->watch;
    if (!needs_watches(scan))
        return;
    if (scan->local) {
        watch(scan, dir, path);
    } else {
        watch_close(watches);
        watches->wanted = WATCH_NEVER;
    }
}

static int open_parent(struct scan *scan, const char *path)
{
    const char *slash = strrchr(path, '/');
    size_t length = slash ? (size_t)(slash - path) : 0;
    const char *known = scan->parent_path;
    if (!known || strncmp(known, path, length) != 0 || known[length]) {
        fd_close(&scan->parent);
        free(scan->parent_path);
        scan->parent_path = string_copy_n(path, length);
        scan->parent = path_open_parent(scan->survey->source, path);
    }
    return scan->parent;
}

/* The same for one that need not be read. */
static const char *find_listing(struct scan *scan, const char *path, size_t *size)
{
    struct shares *shares = scan->survey->shares;
    if (!scan->listings.kept.data || !*path || strlen(path) > TREE_PATH_MAX)
        return NULL;
    int parent = open_parent(scan, path);
    const char *name = path_name(path);
    if (parent < 0 || (needs_watches(scan) &&
                       !watch_add_directory(&shares->watch, parent, name, events_of(scan->share),
                                            (int)(scan->share - shares->items), path)))
        return NULL;
    return listings_find(&scan->listings, parent, name, size);
}

/* A mount point cannot be renamed, so each directory above `path` is going to be one. */
static void fix_ancestors(struct scan *scan, const char *path)
{
    if (scan->share->spec.mode != MODE_RW)
        return;
    for (const char *end = strchr(path, '/'); end; end = strchr(end + 1, '/'))
        strv_add_owned(&scan->share->found.fixed, string_copy_n(path, (size_t)(end - path)));
}

static void guard(struct scan *scan, const char *path)
{
    if (scan->share->spec.mode == MODE_RW)
        strv_add(&scan->share->found.guarded, path);
    fix_ancestors(scan, path);
}

/* A secret is often a link to the file that holds it. */
static int hide_link_target(struct scan *scan, const char *path)
{
    struct stat status;
    AUTO_STRV struct strv links = {0};
    AUTO_FREE char *target = NULL;
    if (path_follow(scan->share->spec.source, path, &target, &links, scan->err) < 0)
        return -1;
    strv_add_all(&scan->share->found.decisive, &links);
    if (target && *target)
        strv_add(&scan->share->found.decisive, target);
    if (!target || !*target || hide_is_example(path_name(target)))
        return 0;
    if (path_status(scan->survey->source, target, &status) < 0)
        return path_is_absent(errno) ? 0 : err_errno(scan->err, NULL, "cannot hide '%s'", target);
    if (S_ISDIR(status.st_mode) && !hide_judge(&scan->rules, path, true))
        return 0;
    strv_add(&scan->share->found.hidden, target);
    fix_ancestors(scan, target);
    STRV_FOREACH (link, &links)
        guard(scan, link);
    return 0;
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
        const char *inside =
            scan->share->role == SHARE_REPOSITORY ? scan->path.data : strstr(path, "/.git/");
        return inside && !text_after(inside, "refs/") && !strstr(inside, "/refs/");
    }
    return false;
}

int scan_judge(struct scan *scan, const char *name, unsigned char type)
{
    struct share *share = scan->share;
    const char *path = scan->path.data;
    bool secret = hide_judge(&scan->rules, path, type == DT_DIR);
    /* Through a bind, even a read-only one, these reach whoever listens on the host. */
    bool is_channel = (type == DT_SOCK || type == DT_FIFO) && !share_is_layered(share);
    if (secret)
        fix_ancestors(scan, path);
    if (secret && type == DT_LNK && hide_link_target(scan, path) < 0)
        return -1;
    if (secret || is_channel) {
        strv_add(&share->found.hidden, path);
        return 0;
    }
    bool is_git = name[0] == '.' && text_equal(name, ".git");
    /* A bare repository may hold its worktrees, of which only the project is to be seen. */
    if (is_git && share->role == SHARE_REPOSITORY && strchr(path, '/'))
        strv_add_owned(&share->found.hidden, path_parent(path));
    else if (is_git)
        strv_add(&scan->survey->repositories, path);
    if (share->spec.mode == MODE_RW && is_run_by_host(scan, name, type))
        guard(scan, path);
    return 1;
}

static unsigned char type_of(int dir, const struct dirent *entry)
{
    struct stat status;
    if (entry->d_type != DT_UNKNOWN ||
        fstatat(dir, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return entry->d_type;
    return (unsigned char)IFTODT(status.st_mode);
}

static bool has_changed(const struct scan *scan, int dir, const char *name)
{
    struct stat status;
    return !scan->since || (scan->share->spec.mode == MODE_OVERLAY &&
                            (fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) < 0
                                 ? !path_is_absent(errno)
                                 : clock_file_changed(&status) > scan->since));
}

static int read_entry(struct scan *scan, int dir, const struct dirent *entry, struct strv *subdirs)
{
    unsigned char type = type_of(dir, entry);
    if (type == DT_UNKNOWN && !path_is_absent(errno))
        return err_errno(scan->err, NULL, "cannot examine '%s'", scan->path.data);
    int shown = scan_judge(scan, entry->d_name, type);
    if (shown > 0 && type == DT_DIR)
        strv_add(subdirs, scan->path.data);
    if (shown > 0 && scan->live && has_changed(scan, dir, entry->d_name))
        strv_add(&scan->share->touched, scan->path.data);
    return shown;
}

/* Adds the paths of the directories to enter. */
static int judge_entries(struct scan *scan, int dir, const char *path, const char *records,
                         size_t size, struct strv *subdirs)
{
    buf_truncate(&scan->path, 0);
    buf_add_string(&scan->path, path);
    buf_add_string(&scan->path, *path ? "/" : "");
    size_t length = scan->path.length;
    uint64_t hash = text_hash(TEXT_HASH_START, buf_text(&scan->path));
    for (size_t at = 0; at < size;) {
        const struct dirent *entry = (const struct dirent *)(records + at);
        const char *name = entry->d_name;
        at += entry->d_reclen;
        if (name[0] == '.' && (!name[1] || (name[1] == '.' && !name[2])))
            continue;
        buf_add_string(&scan->path, name);
        if (read_entry(scan, dir, entry, subdirs) < 0)
            return -1;
        buf_truncate(&scan->path, length);
        if (scan->counts)
            host_index_add(&scan->survey->host_index, text_hash(hash, name),
                           scan->local ? entry->d_ino : INODE_UNKNOWN);
    }
    return 0;
}

static int read_records(struct scan *scan, int dir, const char *path)
{
    struct buf *records = &scan->records;
    struct listing_key key;
    bool lasts = listings_identify(&scan->listings, dir, &key);
    ssize_t got;
    buf_truncate(records, 0);
    while ((got = fd_read_directory(dir, buf_reserve(records, BUFFER_SIZE), BUFFER_SIZE)) > 0)
        buf_commit(records, (size_t)got);
    if (got < 0 && errno != ENOENT)
        return err_errno(scan->err, NULL, "cannot list '%s/%s'", scan->share->spec.source, path);
    if (lasts && got == 0)
        listings_add(&scan->listings, &key, records);
    return 0;
}

static int scan_dir(struct scan *scan, const char *path, struct strv *pending)
{
    const int flags = O_RDONLY | O_DIRECTORY;
    const char *source = scan->share->spec.source;
    int top = scan->survey->source;
    size_t size;
    const char *known = find_listing(scan, path, &size);
    scan->directories++;
    if (known) {
        scan->local = true;
        return judge_entries(scan, -1, path, known, size, pending);
    }
    AUTO_CLOSE int dir =
        fd_open_resolved(top, *path ? path : ".", flags, 0, RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV);
    bool in_mount = dir < 0 && errno == EXDEV;
    if (in_mount && scan->share->spec.mode == MODE_OVERLAY)
        return err_set(scan->err, ERR_ARGUMENT, "Use --project-mode copy, or a mode that binds.",
                       "'%s' cannot be overlaid, because '%s' in it is a mount", source, path);
    if (in_mount)
        dir = fd_open_beneath(top, path, flags, 0);
    if (dir < 0 && (errno == ENOENT || errno == ENOTDIR || errno == ELOOP))
        return 0;
    if (dir < 0 && (errno != EACCES || !*path))
        return err_errno(scan->err, NULL, "cannot open '%s/%s'", source, path);
    /* What cannot be searched for secrets is not shown. */
    if (dir < 0 || strlen(path) > TREE_PATH_MAX) {
        strv_add(&scan->share->found.hidden, path);
        return 0;
    }
    scan->local = in_mount ? filesystem_has(dir, FILESYSTEM_LOCAL) : scan->top_is_local;
    note_directory(scan, dir, path);
    if (read_records(scan, dir, path) < 0)
        return -1;
    return judge_entries(scan, dir, path, scan->records.data, scan->records.length, pending);
}

int scan_subtree(void *context, size_t job, struct err *err)
{
    struct scan *scan = context;
    AUTO_STRV struct strv pending = {0};
    scan->err = err;
    strv_add(&pending, scan->queue.items[scan->done + job]);
    while (pending.count > 0) {
        AUTO_FREE char *path = strv_pop(&pending);
        if (scan_dir(scan, path, &pending) < 0)
            return -1;
    }
    return 0;
}

static void forget_results(void *context)
{
    struct scan *scan = context;
    share_findings_done(&scan->share->found);
    strv_done(&scan->survey->repositories);
    buf_done(&scan->survey->host_index.items);
    strv_done(&scan->survey->shares->watch.added);
    scan->directories = 0;
    buf_done(&scan->listings.met);
}

/* A line of JSON, a NUL, the listings, and then the host index. */
static void pack_results(void *context, struct buf *out)
{
    const struct scan *scan = context;
    const struct survey *survey = scan->survey;
    AUTO_JSON cJSON *results = share_findings_to_json(&scan->share->found);
    json_add_strings(results, "repositories", &survey->repositories);
    json_add_integer(results, "directories", scan->directories);
    json_add(results, "watch", watch_to_json(&survey->shares->watch));
    json_add_integer(results, "listings", (int64_t)scan->listings.met.length);
    AUTO_FREE char *text = json_print(results);
    buf_add(out, text, strlen(text) + 1);
    buf_add(out, buf_text(&scan->listings.met), scan->listings.met.length);
    buf_add(out, buf_text(&survey->host_index.items), survey->host_index.items.length);
}

static int merge_results(void *context, const struct buf *packed, struct err *err)
{
    struct scan *scan = context;
    struct survey *survey = scan->survey;
    size_t length = strlen(packed->data);
    AUTO_JSON cJSON *results = json_parse_own(packed->data, length, err);
    if (!results)
        return -1;
    share_findings_add_json(&scan->share->found, results);
    json_strings(results, "repositories", &survey->repositories);
    size_t listed = (size_t)json_integer(results, "listings", 0), at = length + 1 + listed;
    buf_add(&scan->listings.met, packed->data + length + 1, listed);
    buf_add(&survey->host_index.items, packed->data + at, packed->length - at);
    scan->directories += json_integer(results, "directories", 0);
    watch_merge(&survey->shares->watch, json_get(results, "watch"));
    return 0;
}

/* Goes breadth first until there are enough subtrees to share out. A small tree ends before that.
 */
static int scan_all(struct scan *scan)
{
    strv_add(&scan->queue, "");
    for (; scan->done < scan->queue.count; scan->done++) {
        size_t waiting = scan->queue.count - scan->done;
        if (waiting >= FANOUT_FROM)
            return fanout_run(&(struct fanout){waiting, scan, scan_subtree, forget_results,
                                               pack_results, merge_results},
                              scan->err);
        if (scan_dir(scan, scan->queue.items[scan->done], &scan->queue) < 0)
            return -1;
    }
    return 0;
}

bool scan_begin(struct scan *scan, struct survey *survey, struct err *err)
{
    struct share *share = survey->share;
    *scan = (struct scan){.survey = survey,
                          .share = share,
                          .top_is_local = filesystem_has(survey->source, FILESYSTEM_LOCAL),
                          .parent = -1,
                          .err = err};
    hide_rules_init(&scan->rules, &survey->shares->record->settings.mounts, share->spec.source,
                    share->spec.target);
    if (!fd_is_regular(survey->source))
        return true;
    watch(scan, survey->source, "");
    return false;
}

int share_scan(struct survey *survey, struct err *err)
{
    struct share *share = survey->share;
    AUTO(scan_done) struct scan scan;
    if (!scan_begin(&scan, survey, err))
        return 0;
    scan.counts = share->role == SHARE_PROJECT && share_is_layered(share);
    struct watch *watches = &survey->shares->watch;
    int64_t before = needs_watches(&scan) ? watches->wanted : WATCH_NEVER;
    host_index_start(&survey->host_index, survey->shares->epoch);
    listings_open(&scan.listings, survey->shares->store->fd, survey->source, share->spec.source);
    if (scan_all(&scan) < 0)
        return -1;
    listings_keep(&scan.listings);
    if (before != WATCH_NEVER && watches->fd < 0 && watches->wanted != WATCH_NEVER)
        watches->wanted = before + scan.directories + 1;
    AUTO_STRV struct strv run_by_host = {0};
    if (share->spec.mode == MODE_RW &&
        unsafe_path_find_indirect(survey->shares, share, &run_by_host, err) < 0)
        return -1;
    STRV_FOREACH (path, &run_by_host)
        guard(&scan, path);
    path_sort(&share->found.hidden, true);
    path_sort(&share->found.guarded, true);
    path_sort(&share->found.fixed, false);
    return 0;
}
