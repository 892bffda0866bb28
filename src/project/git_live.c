/* We act as another git would: under the index's lock, and through the sandbox's own mount. A
 * commit that has begun then fails, since git checks that its branch has not moved. The index is
 * written first, because a newer index under an older HEAD undoes nothing. */
#include "git_live.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "cowfold/layer/overlay.h"
#include "git_follow.h"
#include "git_view.h"

struct update {
    struct git_repository repository;
    const struct view_operations *view;
    int upper;
    struct strv locks;
};

/* With no `content`, makes a directory or, with no mode either, removes the path. */
static int write_entry(const struct update *update, const char *path, const struct stat *wanted,
                       int content)
{
    struct view_edit edit = {path, .wanted = *wanted, .content = content};
    if (path_status(update->upper, path, &edit.own) < 0 || overlay_is_whiteout(&edit.own))
        edit.own = (struct stat){0};
    return update->view->write(update->repository.shares, update->repository.share, &edit);
}

static void update_done(struct update *update)
{
    STRV_FOREACH (path, &update->locks)
        write_entry(update, path, &(struct stat){0}, -1);
    strv_done(&update->locks);
    fd_close(&update->upper);
}

static bool is_shown(const struct update *update, const char *path)
{
    return path_status(update->repository.share->mount, path, &(struct stat){0}) == 0;
}

static int lock(struct update *update, const char *git_dir)
{
    AUTO_FREE char *path = path_join(git_dir, "index.lock");
    AUTO_CLOSE int empty = memfd_create("lock", MFD_CLOEXEC);
    const struct view_edit edit = {path, .wanted.st_mode = S_IFREG | 0644, .content = empty};
    if (!strv_contains(&update->repository.share->found.replaced, path))
        return 0;
    if (is_shown(update, path) ||
        update->view->write(update->repository.shares, update->repository.share, &edit) < 0)
        return -1;
    strv_add(&update->locks, path);
    return 0;
}

static int make_parent(const struct update *update, const char *path)
{
    AUTO_FREE char *parent = path_parent(path);
    if (!*parent || is_shown(update, parent))
        return 0;
    if (make_parent(update, parent) < 0)
        return -1;
    return write_entry(update, parent, &(struct stat){.st_mode = S_IFDIR | 0755}, -1);
}

static int show(const struct update *update, int twin, const char *path)
{
    struct tree_node node = {.layer = twin};
    AUTO_FREE char *parent = path_parent(path);
    if (path_status(twin, path, &node.status) == 0 && S_ISREG(node.status.st_mode)) {
        AUTO_CLOSE int content = tree_node_open(&node, path, &(struct err){0});
        return content < 0 || make_parent(update, path) < 0
                   ? -1
                   : write_entry(update, path, &node.status, content);
    }
    if (is_shown(update, path) && write_entry(update, path, &(struct stat){0}, -1) < 0)
        return -1;
    /* This fails until the last file of a rebase has gone. */
    if (*parent && (path_status(twin, parent, &node.status) < 0 || !S_ISDIR(node.status.st_mode)))
        write_entry(update, parent, &(struct stat){0}, -1);
    return 0;
}

/* A tracked file that is hidden or stands in for the host's does not follow, and has a mark in the
 * index that only a mount renews. */
static bool tracks_masked_files(const struct shares *shares)
{
    const struct share *project = share_find(shares, SHARE_PROJECT);
    AUTO_CHECKOUT struct git_checkout checkout = {0};
    AUTO_STRV struct strv masked = {0};
    AUTO_STRV struct strv tracked = {0};
    AUTO_JAIL struct git_jail jail = {0};
    struct err why;
    strv_add(&masked, ".git");
    strv_add_all(&masked, &project->found.hidden);
    strv_add_all(&masked, &project->found.replaced);
    path_sort(&masked, true);
    int found = git_view_find(shares, project->spec.source, &checkout, &why);
    if (found <= 0)
        return found < 0 || project->found.hidden.count > 0;
    git_view_host(shares, &checkout, &jail);
    return git_view_list_staged(&jail, &masked, &tracked, &why) < 0 || tracked.count > 0;
}

static bool is_index(const char *path)
{
    return text_equal(path_name(path), "index") && !strstr(path, "refs/");
}

static int follow(struct update *update, struct err *err)
{
    const struct git_repository *repository = &update->repository;
    AUTO_STRV struct strv git_dirs = {0};
    AUTO_STRV struct strv own = {0};
    AUTO_STRV struct strv behind = {0};
    AUTO_CLOSE int host = share_open_source(repository->share, err);
    if (host < 0 || git_follow_is_due(repository, err) <= 0 ||
        tracks_masked_files(repository->shares) ||
        git_list_directories(host, repository->path, &git_dirs, err) < 0)
        return -1;
    STRV_FOREACH (git_dir, &git_dirs)
        if (lock(update, git_dir) < 0)
            return -1;
    if (git_state_list_own(repository, &own, err) < 0 || own.count > 0 ||
        git_follow_renew_twin(repository, err) < 0 ||
        git_state_list_own(repository, &behind, err) < 0 ||
        update->view->forget(repository->share) < 0)
        return -1;
    AUTO_FREE char *path = git_state_twin(repository);
    AUTO_CLOSE int twin = git_state_open_layer(repository->shares, path, err);
    for (int indexes = 1; indexes >= 0; indexes--)
        STRV_FOREACH (each, &behind)
            if (is_index(each) == indexes && (twin < 0 || show(update, twin, each) < 0))
                return -1;
    return 0;
}

static void follow_share(const struct shares *shares, const struct share *share,
                         const struct view_operations *view)
{
    AUTO_STRV struct strv repositories = {0};
    AUTO_FREE char *upper = share_state_path(shares, share, "upper");
    struct err why;
    git_follow_list(shares, share, &repositories, &why);
    STRV_FOREACH (path, &repositories) {
        AUTO(update_done)
        struct update update = {
            {shares, share, path}, view, .upper = git_state_open_layer(shares, upper, &why)};
        if (update.upper >= 0)
            follow(&update, &why);
    }
}

bool git_live_is_touched(const struct share *share)
{
    STRV_FOREACH (path, &share->touched)
        if (share->role == SHARE_REPOSITORY ? git_state_has(path) : git_state_covers(path))
            return true;
    return false;
}

void git_live_follow(const struct shares *shares, const struct view_operations *view)
{
    for (const struct share *share = shares->items; share < shares->items + shares->count; share++)
        if (share->role != SHARE_VOLUME && share->spec.mode == MODE_OVERLAY && share->mount >= 0)
            follow_share(shares, share, view);
}
