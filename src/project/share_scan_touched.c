/* Scanning again, while processes run, the parts of a host tree that have changed. */
#include <dirent.h>

#include "cowfold/base/clock.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "share_scan.h"

static int scan_tree(struct scan *scan, const char *path, int64_t since)
{
    scan->since = since;
    strv_add(&scan->queue, path);
    scan->done = scan->queue.count - 1;
    return scan_subtree(scan, 0, scan->err);
}

static int scan_path(struct scan *scan, const char *path)
{
    struct stat status = {0};
    if (path_status(scan->survey->source, path, &status) < 0 && !path_is_absent(errno))
        return err_errno(scan->err, NULL, "cannot examine '%s'", path);
    buf_truncate(&scan->path, 0);
    buf_add_string(&scan->path, path);
    int shown = status.st_mode && *path
                    ? scan_judge(scan, path_name(path), (unsigned char)IFTODT(status.st_mode))
                    : 1;
    if (shown > 0 && S_ISREG(status.st_mode) && share_git_holds_secret(scan->survey, path)) {
        strv_add(&scan->share->found.hidden, path);
        return 0;
    }
    if (shown > 0 && *path)
        strv_add(&scan->share->touched, path);
    /* The paths are in order, so only the latest tree can have covered this one. */
    if (shown <= 0 || !S_ISDIR(status.st_mode) || !*path ||
        (scan->queue.count > 0 && *scan->queue.items[scan->done] &&
         path_within(path, scan->queue.items[scan->done])))
        return shown < 0 ? -1 : 0;
    return scan_tree(scan, path, 0);
}

static void drop_beneath(struct strv *paths, const struct strv *hidden)
{
    AUTO_STRV struct strv all = *paths;
    *paths = (struct strv){0};
    STRV_FOREACH (path, &all) {
        const char *outer = path_find_outer(hidden, path);
        if (!outer || text_equal(outer, path))
            strv_add(paths, path);
    }
}

static bool is_masked(const struct survey *survey, const char *path)
{
    struct stat status;
    AUTO_FREE char *name = share_scratch_path(survey->shares, survey->share, "mask");
    AUTO_CLOSE int mask = share_open_stored(survey->shares->store->fd, name, &(struct err){0});
    return mask >= 0 && path_status(mask, path, &status) == 0;
}

/* A mask stays, but a cover follows its directory when the host moves that, and the host takes one
 * off a bind by replacing the file. In a writable volume a new file is most likely the command's
 * own, as after `cp .env.example .env`. */
static bool lacks_cover(const struct survey *survey, const struct strv *hidden, const char *path)
{
    const struct share *share = survey->share;
    const char *outer = path_find_outer(hidden, path);
    if (outer && (!text_equal(path, outer) || (share_is_layered(share) && is_masked(survey, path))))
        return false;
    if (share->role == SHARE_VOLUME && share->spec.mode == MODE_RW)
        return outer != NULL;
    return !strv_contains(&share->found.replaced, path) || !share_is_layered(share);
}

/* In a writable bind, a change may be that of the sandbox's own git. */
static bool is_still_excused(const struct survey *survey, const char *path)
{
    struct stat status;
    return strv_contains(&survey->share->found.excused, path) &&
           (survey->share->spec.mode == MODE_RW ||
            (path_status(survey->source, path, &status) == 0 &&
             clock_file_changed(&status) <= survey->shares->epoch));
}

int share_scan_touched(struct survey *survey, int64_t since, struct strv *secrets, struct err *err)
{
    struct share *share = survey->share;
    AUTO_CLOSE int source = survey->source = share_open_source(share, err);
    if (source < 0)
        return err->number == ENOENT ? 0 : -1;
    AUTO(scan_done) struct scan scan;
    if (!scan_begin(&scan, survey, err))
        return 0;
    AUTO_STRV struct strv touched = share->touched;
    AUTO_STRV struct strv hidden = share->found.hidden;
    share->touched = share->found.hidden = (struct strv){0};
    scan.live = true;
    struct stat top;
    if (since && scan_tree(&scan, "", since) < 0)
        return -1;
    if (since && (fstat(source, &top) < 0 || clock_file_changed(&top) > since))
        survey->top_changed = true;
    path_sort(&touched, false);
    const char *skipped = NULL; /* the paths are in order, so what lies beneath one follows it */
    STRV_FOREACH (path, &touched) {
        const char *outer = path_find_outer(&hidden, path);
        if (text_equal(outer, path))
            strv_add(&share->found.hidden, path);
        if (outer || (skipped && path_within(path, skipped)))
            continue;
        size_t found = share->found.hidden.count;
        if (scan_path(&scan, path) < 0)
            return -1;
        for (; found < share->found.hidden.count; found++)
            skipped = text_equal(share->found.hidden.items[found], path) ? path : skipped;
    }
    path_sort(&share->found.hidden, true);
    drop_beneath(&share->touched, &share->found.hidden);
    STRV_FOREACH (path, &share->found.hidden)
        if (lacks_cover(survey, &hidden, path) && !is_still_excused(survey, path))
            strv_add(secrets, path);
    strv_done(&share->found.hidden);
    share->found.hidden = hidden;
    hidden = (struct strv){0};
    strv_add_all(&share->found.hidden, secrets);
    if (secrets->count > 0)
        path_sort(&share->found.hidden, true);
    path_sort(&share->touched, false);
    return 0;
}
