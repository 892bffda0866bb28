/* A share's directories in the store, made ready for mounting. Runs in a worker. */
#include "cowfold/project/share.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "changes.h"
#include "cowfold/base/array.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/path.h"
#include "cowfold/layer/tree_copy.h"
#include "cowfold/layer/tree_extract.h"
#include "survey.h"

#define COVERS_MAX 5000 /* each is a mount */

/* Makes a directory for the sandbox's root, unless it exists. */
static int make_owned(const struct shares *shares, const char *path, mode_t mode, struct err *err)
{
    int store = shares->store->fd;
    AUTO_FREE char *parent = path_parent(path);
    if (file_make_dirs(store, parent, 0700, err) < 0)
        return -1;
    if ((mkdirat(store, path, mode) < 0 && errno != EEXIST) ||
        fchownat(store, path, shares->uid, shares->gid, AT_SYMLINK_NOFOLLOW) < 0)
        return err_errno(err, NULL, "cannot make '%s' in the store", path);
    return 0;
}

static int compare_path(const void *path, const void *item)
{
    return path_compare(path, *(char *const *)item);
}

struct pinning {
    struct hide_rules rules;
    const struct strv *hidden;
};

/* The rules are asked again, for a secret that has appeared since the scan. */
static bool is_hidden(const char *path, mode_t mode, void *opaque)
{
    const struct pinning *pinning = opaque;
    const struct strv *hidden = pinning->hidden;
    return S_ISSOCK(mode) || hide_judge(&pinning->rules, path, S_ISDIR(mode)) ||
           array_search(path, hidden->items, hidden->count, sizeof path, compare_path);
}

/* The copy appears by rename, after its host index. */
static int pin(struct survey *survey, struct err *err)
{
    const struct shares *shares = survey->shares;
    const struct share *share = survey->share;
    int store = shares->store->fd;
    AUTO_FREE char *scratch = share_scratch_path(shares, share, "");
    AUTO_FREE char *pinned = share_state_path(shares, share, "pinned");
    AUTO_CLOSE int parent = share_open_stored(store, scratch, err);
    if (parent < 0)
        return -1;
    struct pinning pinning = {.hidden = &share->found.hidden};
    hide_rules_init(&pinning.rules, &shares->record->settings.mounts, share->spec.source,
                    share->spec.target);
    struct tree_copy_options options = {
        .plain = true, shares->uid, shares->gid, is_hidden, &pinning};
    int result = tree_copy(survey->source, parent, "draft", &options, err);
    hide_rules_done(&pinning.rules);
    if (result < 0 && err->number == EACCES)
        err_hint(err, "Make it readable, or leave it out with --hide.");
    if (result < 0 || (share->role == SHARE_PROJECT && changes_settle(survey, err) < 0))
        return -1;
    if ((shares->record->persistent && syncfs(store) < 0) ||
        renameat(parent, "draft", store, pinned) < 0)
        return err_errno(err, NULL, "cannot keep the copy of '%s'", share->spec.source);
    return 0;
}

static int prepare_layers(struct survey *survey, struct err *err)
{
    const struct shares *shares = survey->shares;
    const struct share *share = survey->share;
    AUTO_FREE char *upper = share_state_path(shares, share, "upper");
    AUTO_FREE char *work = share_scratch_path(shares, share, "work");
    struct stat status;
    if (fstat(survey->source, &status) < 0)
        return err_errno(err, NULL, "cannot examine '%s'", share->spec.source);
    if (make_owned(shares, upper, status.st_mode & 01777, err) < 0 ||
        make_owned(shares, work, 0700, err) < 0)
        return -1;
    if (share->spec.mode == MODE_OVERLAY)
        return share->role == SHARE_PROJECT ? changes_settle(survey, err) : 0;

    AUTO_STRV struct strv pinned = {0};
    share_state_paths(shares, share, "pinned", &pinned);
    if (pinned.count == 0) {
        if (pin(survey, err) < 0)
            return -1;
        strv_add_owned(&pinned, share_state_path(shares, share, "pinned"));
    }
    fd_close(&survey->lower);
    survey->lower = share_open_stored(shares->store->fd, pinned.items[0], err);
    return survey->lower < 0 ? -1 : 0;
}

/* Returns 1 if the image has a directory to copy. The copy appears by rename, and never in place of
 * a directory that another sandbox may have mounted meanwhile. */
static int seed(const struct shares *shares, const struct share *share, struct err *err)
{
    int store = shares->store->fd;
    AUTO_STRV struct strv layers = {0};
    AUTO_FREE char *scratch = share_scratch_path(shares, share, "seed");
    AUTO_FREE char *above = path_parent(share->spec.source);
    strv_add_all(&layers, &shares->record->image.layers);
    STRV_FOREACH (generation, &shares->record->sealed)
        strv_format(&layers, "%s/upper", generation);
    if (file_make_dirs(store, scratch, 0700, err) < 0 ||
        file_make_dirs(store, above, 0700, err) < 0)
        return -1;
    AUTO_CLOSE int parent = share_open_stored(store, scratch, err);
    int found =
        parent < 0 ? -1 : tree_extract(store, &layers, share->spec.target, parent, "draft", err);
    if (found < 0)
        return err_prefix(err, "cannot fill the volume at '%s'", share->spec.target);
    if (found && (syncfs(store) < 0 ||
                  (renameat2(parent, "draft", store, share->spec.source, RENAME_NOREPLACE) < 0 &&
                   errno != EEXIST)))
        return err_errno(err, NULL, "cannot keep the volume at '%s'", share->spec.target);
    return file_remove_tree(store, scratch, err) < 0 ? -1 : found;
}

/* One that a sandbox has given to another of its users, as a database does, stays theirs. */
static int prepare_cache(const struct shares *shares, const struct share *share, struct err *err)
{
    struct stat status;
    bool exists = path_status(shares->store->fd, share->spec.source, &status) == 0;
    if (!exists && errno != ENOENT)
        return err_errno(err, NULL, "cannot examine '%s' in the store", share->spec.source);
    /* Only the host's root can have made it by hand with an id that no sandbox has. */
    if (exists && (shares->uid == 0 || status.st_uid != 0))
        return 0;
    int seeded = !exists && share->seeded ? seed(shares, share, err) : 0;
    if (seeded != 0)
        return seeded < 0 ? -1 : 0;
    return make_owned(shares, share->spec.source, 01777, err);
}

static int prepare(struct survey *survey, struct err *err)
{
    const struct shares *shares = survey->shares;
    struct share *share = survey->share;
    share_findings_done(&share->found);
    if (share->role == SHARE_CACHE)
        return prepare_cache(shares, share, err);
    AUTO_FREE char *mask = share_scratch_path(shares, share, "mask");
    if (make_owned(shares, mask, 0755, err) < 0 ||
        (survey->mask = share_open_stored(shares->store->fd, mask, err)) < 0)
        return -1;
    if (!share_is_host(share))
        return 0;
    if ((survey->source = share_open_source(share, err)) < 0 ||
        (survey->lower = share_open_source(share, err)) < 0 || share_scan(survey, err) < 0 ||
        share_git_sort_hidden(survey, err) < 0 ||
        (share_is_layered(share) && prepare_layers(survey, err) < 0))
        return -1;
    const struct share_findings *found = &share->found;
    if (!share_is_layered(share) &&
        found->hidden.count + found->guarded.count + found->fixed.count > COVERS_MAX)
        return err_set(err, ERR_POLICY, "Hide their directory as a whole, or use mode overlay.",
                       "'%s' has more than %d files to hide or protect", share->spec.source,
                       COVERS_MAX);
    STRV_FOREACH (path, &found->hidden)
        if (share_mask_hide(survey, path, err) < 0)
            return -1;
    return 0;
}

static int prepare_each(const struct shares *shares, struct survey *surveys, bool of_host,
                        struct err *err)
{
    for (size_t i = 0; i < shares->count; i++)
        if (share_is_host(&shares->items[i]) == of_host && prepare(&surveys[i], err) < 0)
            return -1;
    return 0;
}

static int prepare_all(const struct shares *shares, struct survey *surveys, struct err *err)
{
    const struct share *project = share_find(shares, SHARE_PROJECT);
    bool early = project && share_is_layered(project);
    if (prepare_each(shares, surveys, false, err) < 0 ||
        (!early && prepare_each(shares, surveys, true, err) < 0))
        return -1;
    pid_t child = share_git_begin_rules(shares, surveys);
    int result = early && prepare_each(shares, surveys, true, err) < 0
                     ? -1
                     : share_git_adapt(shares, surveys, err);
    return share_git_finish_rules(shares, surveys, child, result, err);
}

int share_prepare_all(struct shares *shares, struct err *err)
{
    AUTO_FREE char *scratch = record_path(shares->record->id, "mounts");
    AUTO_FREE struct survey *surveys = memory_resize(NULL, shares->count, sizeof *surveys);
    for (size_t i = 0; i < shares->count; i++)
        surveys[i] = (struct survey){
            .shares = shares, .share = &shares->items[i], .source = -1, .lower = -1, .mask = -1};
    int result = file_remove_tree(shares->store->fd, scratch, err) < 0
                     ? -1
                     : prepare_all(shares, surveys, err);
    for (struct survey *survey = surveys; survey < surveys + shares->count; survey++) {
        fd_close(&survey->source);
        fd_close(&survey->lower);
        fd_close(&survey->mask);
        strv_done(&survey->repositories);
        strv_done(&survey->tracked);
        buf_done(&survey->host_index.items);
    }
    return result;
}
