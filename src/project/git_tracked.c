/* Hidden files that git tracks. One that equals the index can be read through git anyway, so only
 * the operator's own patterns hide it. */
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <string.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "cowfold/git/git_index.h"
#include "git_view.h"
#include "survey.h"

#define SHOWN_MAX 1000 /* each costs a run of git */

/* A checkout may have given the file other line endings. */
static bool is_same_text(const struct buf *file, const struct buf *blob)
{
    size_t matched = 0;
    for (size_t at = 0; at < file->length; at++) {
        if (matched < blob->length && file->data[at] == blob->data[matched])
            matched++;
        else if (file->data[at] != '\r' || file->data[at + 1] != '\n')
            return false;
    }
    return matched == blob->length;
}

/* A link's target is hidden for the link's sake, and may match no rule by its name. */
static bool is_hidden_by_default(const struct survey *project, const char *path)
{
    const struct share *share = project->share;
    AUTO(hide_rules_done) struct hide_rules rules;
    hide_rules_init(&rules, &project->shares->record->settings.mounts, share->spec.source,
                    share->spec.target);
    bool hidden = hide_judge(&rules, path, false);
    rules.defaults = false;
    return hidden && !hide_judge(&rules, path, false) &&
           text_equal(path_find_outer(&share->found.hidden, path), path);
}

/* Returns 1 if it is shown. A layered share gets the bytes that were compared, and not those that
 * the host may write there later. */
static int show_if_staged(struct survey *project, const struct git_jail *jail, const char *path,
                          const char *name, struct err *err)
{
    AUTO_BUF struct buf file = {0};
    AUTO_BUF struct buf blob = {0};
    AUTO_FREE char *object = string_format(":0:%s", name);
    struct stat status;
    if (!is_hidden_by_default(project, path) || path_status(project->source, path, &status) < 0 ||
        !S_ISREG(status.st_mode) || status.st_size > MIB)
        return 0;
    if (git_file_read(project->source, path, &file, err) < 0 ||
        git_jail_run(jail, GIT_ARGS("cat-file", "blob", object), NULL, &blob, err) < 0)
        return err->code == ERR_ARGUMENT ? 0 : -1;
    if (!is_same_text(&file, &blob))
        return 0;
    strv_remove(&project->share->found.hidden, path);
    strv_add(&project->share->found.excused, path);
    if (share_is_layered(project->share) && share_mask_replace(project, path, &file, err) < 0)
        return -1;
    return 1;
}

static bool is_shown(const struct shares *shares, const char *host_path)
{
    const struct share *holder = git_view_holder(shares, host_path);
    return !path_find_outer(&holder->found.hidden, path_within(host_path, holder->spec.source));
}

/* Leaves in `hidden` what git must be asked about, which is seldom anything. */
static void narrow(const struct git_checkout *checkout, struct strv *hidden)
{
    AUTO(file_map_done) struct file_map index = {0};
    AUTO_STRV struct strv staged = {0};
    AUTO_CLOSE int dir =
        fd_open_resolved(AT_FDCWD, checkout->git_dir, O_PATH | O_DIRECTORY, 0, RESOLVE_NO_SYMLINKS);
    if (file_map(dir, "index", &index, &(struct err){0}) < 0 ||
        git_index_find(index.data, index.length, hidden, &staged) < 0)
        return;
    strv_done(hidden);
    strv_add_all(hidden, &staged);
    path_sort(hidden, true);
}

static int sort_checkout(struct survey *project, const char *link, struct err *err)
{
    const struct share *share = project->share;
    AUTO_FREE char *top = path_parent(link);
    AUTO_FREE char *host_top = path_join(share->spec.source, top);
    AUTO_CHECKOUT struct git_checkout checkout = {0};
    AUTO_STRV struct strv asked = {0};
    AUTO_STRV struct strv names = {0};
    STRV_FOREACH (hidden, &share->found.hidden)
        if (path_within(hidden, top) && !text_equal(hidden, top))
            strv_add(&asked, path_within(hidden, top));
    int found = asked.count > 0 && git_is_installed()
                    ? git_view_find(project->shares, host_top, &checkout, err)
                    : 0;
    if (found > 0)
        narrow(&checkout, &asked);
    if (found <= 0 || asked.count == 0)
        return found < 0 ? -1 : 0;
    AUTO_JAIL struct git_jail jail;
    git_view_host(project->shares, &checkout, &jail);
    if (git_view_list_staged(&jail, &asked, &names, err) < 0)
        return err->code == ERR_ARGUMENT ? 0 : -1;
    AUTO_FREE char *objects = path_join(checkout.common, "objects");
    bool may_show = is_shown(project->shares, objects) && names.count <= SHOWN_MAX;
    STRV_FOREACH (name, &names) {
        AUTO_FREE char *path = path_join(top, name);
        AUTO_FREE char *tidy = path_tidy(path);
        if (!text_equal(tidy, path))
            continue;
        int shown = may_show ? show_if_staged(project, &jail, path, name, err) : 0;
        if (shown < 0)
            return -1;
        if (!shown)
            strv_add(&project->tracked, path);
    }
    return 0;
}

int share_git_sort_hidden(struct survey *survey, struct err *err)
{
    if (survey->share->role != SHARE_PROJECT)
        return 0;
    STRV_FOREACH (link, &survey->repositories)
        if (sort_checkout(survey, link, err) < 0)
            return -1;
    return 0;
}
