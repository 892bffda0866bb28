/* In a share's state, git/<hash>/ holds `path`, the repository's; `twin`, a layer; and, until the
 * upper layer has all of that twin, `unfinished`. */
#include "git_follow.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "changes.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "cowfold/layer/overlay.h"
#include "git_copy.h"
#include "git_view.h"

#define ATTEMPTS 20
#define PAUSE 10000 /* microseconds */

/* Whether the sandbox sees the working tree of a git directory: 1, 0 or -1. */
static int has_tree(const struct git_repository *repository, const char *git_dir, struct err *err)
{
    const struct shares *shares = repository->shares;
    AUTO_FREE char *whole = path_join(repository->share->spec.source, git_dir);
    AUTO_FREE char *back = NULL;
    AUTO_CHECKOUT struct git_checkout own = {0};
    const struct share *project = share_find(shares, SHARE_PROJECT);
    if (git_file_follow(whole, "gitdir", "", &back, err) < 0 ||
        git_checkout_find(project->spec.source, &own, err) < 0)
        return -1;
    if (back)
        return git_view_holder(shares, back) == project;
    return repository->share == project || path_within(whole, own.git_dir ? own.git_dir : "/");
}

/* With the lock of each index. */
static int list_parts(const struct git_repository *repository, int host, struct strv *paths,
                      struct err *err)
{
    AUTO_STRV struct strv git_dirs = {0};
    if (git_list_directories(host, repository->path, &git_dirs, err) < 0)
        return -1;
    STRV_FOREACH (git_dir, &git_dirs) {
        AUTO_STRV struct strv names = {0};
        AUTO_CLOSE int dir = fd_open_beneath(host, *git_dir ? git_dir : ".", O_PATH, 0);
        int shown = has_tree(repository, git_dir, err);
        if (shown < 0 || (shown && dir >= 0 && file_list(dir, ".", &names, err) < 0))
            return -1;
        for (const struct git_state_part *part = git_state_parts; part->name; part++)
            if (shown || (part->common && git_dir == git_dirs.items[0]))
                strv_add_owned(paths, path_join(git_dir, part->name));
        if (shown)
            strv_add_owned(paths, path_join(git_dir, "index.lock"));
        STRV_FOREACH (name, &names)
            if (text_after(name, "sharedindex."))
                strv_add_owned(paths, path_join(git_dir, name));
    }
    return 0;
}

/* One repository's turn. */
struct following {
    struct git_repository repository;
    const char *host; /* its tree, or the copy of that */
    char *home;       /* git/<hash> in the live state */
    struct strv parts;
    bool waits; /* for a file that both sides have changed */
};

static void following_done(struct following *following)
{
    memory_release(&following->home);
    strv_done(&following->parts);
}

static void begin(struct following *following)
{
    const struct git_repository *repository = &following->repository;
    AUTO_FREE char *leaf = git_state_leaf(repository->path);
    following->home = share_state_path(repository->shares, repository->share, leaf);
}

static int open_layer(const struct shares *shares, const char *path, int *fd, struct err *err)
{
    *fd = git_state_open_layer(shares, path, err);
    return *fd < 0 ? -1 : 0;
}

/* Returns 1 if the host's git was not at work meanwhile. `git commit` moves the branch first, and
 * holds the new index as its lock until then. */
static int draft_twin(struct following *following, const char *draft, bool *locked, struct err *err)
{
    const struct git_repository *repository = &following->repository;
    const struct shares *shares = repository->shares;
    AUTO_COPIER(copier, shares);
    AUTO_STRV struct strv moved = {0};
    strv_done(&following->parts);
    if (file_remove_tree(shares->store->fd, draft, err) < 0 ||
        file_make_dirs(shares->store->fd, draft, 0700, err) < 0 ||
        open_layer(shares, draft, &copier.to, err) < 0 ||
        open_layer(shares, following->host, &copier.from, err) < 0 ||
        list_parts(repository, copier.from, &following->parts, err) < 0)
        return -1;
    STRV_FOREACH (path, &following->parts)
        if (!text_ends_with(path, ".lock") && git_copy(&copier, path, err) < 0)
            return -1;
    *locked = false;
    STRV_FOREACH (path, &following->parts)
        *locked |=
            text_ends_with(path, ".lock") && path_status(copier.from, path, &(struct stat){0}) == 0;
    if (git_state_compare_host(repository, following->host, draft, &moved, err) < 0)
        return -1;
    return moved.count == 0;
}

/* A lock that lasts belongs to a commit that waits for its editor, and has changed nothing yet. */
static int take_twin(struct following *following, bool for_upper, struct err *err)
{
    const struct git_repository *repository = &following->repository;
    int store = repository->shares->store->fd;
    AUTO_FREE char *draft = path_join(following->home, "draft");
    AUTO_FREE char *twin = path_join(following->home, "twin");
    AUTO_FREE char *name = path_join(following->home, "path");
    AUTO_FREE char *unfinished = path_join(following->home, "unfinished");
    for (int attempt = 1;; attempt++) {
        bool locked;
        int whole = draft_twin(following, draft, &locked, err);
        if (whole < 0)
            return -1;
        if (whole && (!locked || attempt >= ATTEMPTS / 4))
            break;
        if (attempt == ATTEMPTS)
            return err_set(err, ERR_EXISTS, "Try again when the host's git has finished.",
                           "the repository '%s' keeps changing", repository->path);
        usleep(PAUSE);
    }
    if (file_replace(store, name, repository->path, strlen(repository->path), false, err) < 0)
        return -1;
    if ((for_upper && mkdirat(store, unfinished, 0700) < 0 && errno != EEXIST) ||
        (renameat2(store, draft, store, twin, RENAME_EXCHANGE) < 0 &&
         renameat(store, draft, store, twin) < 0))
        return err_errno(err, NULL, "cannot keep the state of '%s'", repository->path);
    return file_remove_tree(store, draft, err);
}

static bool holds(int layer, const char *path)
{
    struct stat status;
    return path_status(layer, path, &status) == 0 && !overlay_is_whiteout(&status);
}

static int renew(struct following *following, struct err *err)
{
    const struct shares *shares = following->repository.shares;
    AUTO_FREE char *twin = path_join(following->home, "twin");
    AUTO_FREE char *unfinished = path_join(following->home, "unfinished");
    AUTO_FREE char *upper = share_state_path(shares, following->repository.share, "upper");
    AUTO_COPIER(copier, shares);
    if (take_twin(following, true, err) < 0 || open_layer(shares, twin, &copier.from, err) < 0 ||
        open_layer(shares, upper, &copier.to, err) < 0)
        return -1;
    /* What is absent needs no whiteout beside the mask's, unless a snapshot's layer may have it. */
    STRV_FOREACH (path, &following->parts)
        if ((shares->record->sealed.count > 0 || holds(copier.from, path) ||
             holds(copier.to, path)) &&
            git_copy(&copier, path, err) < 0)
            return -1;
    return file_remove_tree(shares->store->fd, unfinished, err);
}

/* A whiteout in the upper layer would not outlast a file of the sandbox's own of that name. The
 * host's lock must not show either, or the sandbox's git would wait for it to no purpose. */
static int mask_absent(struct following *following, struct survey *survey, struct err *err)
{
    const struct git_repository *repository = &following->repository;
    AUTO_FREE char *twin = git_state_twin(repository);
    AUTO_COPIER(copier, repository->shares);
    if (!twin || repository->share->spec.mode == MODE_COPY)
        return 0;
    if (open_layer(repository->shares, twin, &copier.from, err) < 0 ||
        (following->parts.count == 0 &&
         list_parts(repository, survey->lower, &following->parts, err) < 0))
        return -1;
    copier.to = fcntl(survey->mask, F_DUPFD_CLOEXEC, 0);
    STRV_FOREACH (path, &following->parts) {
        struct stat status;
        bool is_lock = text_ends_with(path, ".lock");
        if (is_lock)
            strv_add(&survey->share->found.replaced, path);
        if ((is_lock ||
             (path_status(copier.from, path, &status) == 0 && overlay_is_whiteout(&status))) &&
            git_copy(&copier, path, err) < 0)
            return -1;
    }
    return 0;
}

static int is_unfinished(const struct following *following, struct err *err)
{
    AUTO_FREE char *unfinished = path_join(following->home, "unfinished");
    return file_is_accessible(following->repository.shares->store->fd, unfinished, F_OK, err);
}

/* Under a newer HEAD, an older version of a file would undo the host's commit with the next. */
static int host_changed_too(const struct shares *shares, struct err *err)
{
    AUTO_CHANGES struct changes changes = {0};
    if (changes_collect(shares, &(struct changes_scope){0}, &changes, err) < 0)
        return err->code == ERR_ARGUMENT ? 1 : -1;
    for (size_t i = 0; i < changes.count; i++) {
        const struct change *change = changes.items[i];
        bool set_beside = change->differs && text_ends_with(change->path, CHANGES_BESIDE);
        if ((change->conflict || set_beside) && !text_after(change->path, ".git/") &&
            !strstr(change->path, "/.git/"))
            return 1;
    }
    return 0;
}

/* With `mend`, only the live layer is looked at. */
static bool hides_objects(const struct git_repository *repository, bool mend)
{
    const struct shares *shares = repository->shares;
    AUTO_STRV struct strv uppers = {0};
    AUTO_STRV struct strv git_dirs = {0};
    AUTO_CLOSE int host = share_open_source(repository->share, &(struct err){0});
    bool hides = git_list_directories(host, repository->path, &git_dirs, &(struct err){0}) < 0;
    share_state_paths(shares, repository->share, "upper", &uppers);
    for (size_t i = mend && uppers.count ? uppers.count - 1 : 0; i < uppers.count; i++)
        STRV_FOREACH (git_dir, &git_dirs)
            hides |= git_copy_hides_objects(shares, uppers.items[i], git_dir, mend);
    return hides;
}

static int is_due(struct following *following, struct err *err)
{
    const struct git_repository *repository = &following->repository;
    AUTO_FREE char *twin = git_state_twin(repository);
    AUTO_STRV struct strv moved = {0};
    AUTO_STRV struct strv own = {0};
    if (twin && git_state_compare_host(repository, following->host, twin, &moved, err) < 0)
        return -1;
    if (twin && moved.count == 0)
        return 0;
    if (git_state_list_own(repository, &own, err) < 0)
        return -1;
    int objection = own.count > 0 || (twin && hides_objects(repository, false)) ? 1
                    : twin ? host_changed_too(repository->shares, err)
                           : 0;
    following->waits = objection && own.count == 0;
    return objection < 0 ? -1 : !objection;
}

static int follow(struct following *following, struct err *err)
{
    hides_objects(&following->repository, true);
    int unfinished = is_unfinished(following, err);
    int due = unfinished ? unfinished : is_due(following, err);
    if (due <= 0 || renew(following, err) == 0)
        return due < 0 ? -1 : 0;
    /* A sandbox in a full store must still start, and the state that it has is whole. */
    AUTO_FREE char *twin = git_state_twin(&following->repository);
    return twin && is_unfinished(following, err) == 0 ? 0 : -1;
}

/* The copy would otherwise remain as a repository with no objects. */
static int forget(struct following *following, struct err *err)
{
    const struct git_repository *repository = &following->repository;
    int store = repository->shares->store->fd;
    AUTO_STRV struct strv own = {0};
    AUTO_FREE char *upper = share_state_path(repository->shares, repository->share, "upper");
    AUTO_FREE char *copy = path_join(upper, repository->path);
    AUTO_CLOSE int parent = path_open_parent(store, copy);
    if (git_state_list_own(repository, &own, err) < 0)
        return -1;
    if (own.count > 0 || parent < 0 || !*repository->path)
        return 0;
    if (file_remove_tree(parent, path_name(copy), err) < 0)
        return -1;
    return file_remove_tree(store, following->home, err);
}

int git_follow_list(const struct shares *shares, const struct share *share, struct strv *paths,
                    struct err *err)
{
    AUTO_STRV struct strv tops = {0};
    share_state_paths(shares, share, "git", &tops);
    STRV_FOREACH (top, &tops) {
        AUTO_STRV struct strv names = {0};
        if (file_list(shares->store->fd, top, &names, err) < 0)
            return -1;
        STRV_FOREACH (name, &names) {
            AUTO_FREE char *file = string_format("%s/%s/path", top, name);
            AUTO_BUF struct buf path = {0};
            if (file_read(shares->store->fd, file, MIB, &path, err) == 0)
                strv_add(paths, buf_text(&path));
        }
    }
    path_sort(paths, false);
    return 0;
}

int git_follow(struct survey *survey, const struct strv *repositories, struct err *err)
{
    const struct shares *shares = survey->shares;
    const struct share *share = survey->share;
    AUTO_STRV struct strv all = {0};
    AUTO_STRV struct strv host = {0};
    git_view_lowest(shares, share, &host);
    if (share->spec.mode != MODE_COPY && git_follow_list(shares, share, &all, err) < 0)
        return -1;
    strv_add_all(&all, repositories);
    path_sort(&all, false);
    STRV_FOREACH (path, &all) {
        AUTO(following_done)
        struct following following = {{shares, share, path}, .host = host.items[0]};
        begin(&following);
        if (strv_contains(repositories, path)
                ? follow(&following, err) < 0 || mask_absent(&following, survey, err) < 0
                : forget(&following, err) < 0)
            return -1;
        if (following.waits)
            strv_add(&share_find(shares, SHARE_PROJECT)->found.decisive, "");
    }
    return 0;
}

int git_follow_is_due(const struct git_repository *repository, struct err *err)
{
    return is_due(&(struct following){*repository, .host = repository->share->spec.source}, err);
}

int git_follow_renew_twin(const struct git_repository *repository, struct err *err)
{
    AUTO(following_done)
    struct following following = {*repository, .host = repository->share->spec.source};
    begin(&following);
    return take_twin(&following, false, err);
}

int git_follow_excuse(const struct git_repository *repository, const char *git_dir,
                      const struct strv *paths, struct err *err)
{
    const struct shares *shares = repository->shares;
    AUTO_STRV struct strv layers = {0};
    AUTO_STRV struct strv names = {0};
    AUTO_BUF struct buf staged = {0};
    AUTO_JAIL struct git_jail jail;
    git_view_lowest(shares, repository->share, &layers);
    share_state_paths(shares, repository->share, "upper", &layers);
    git_state_jail(repository, &layers, git_dir, &jail);
    AUTO_FREE char *live = path_join(layers.items[layers.count - 1], git_dir);
    git_jail_mount(&jail, "/live", live)->writable = true;
    git_jail_set(&jail, "GIT_INDEX_FILE", "/live/index");
    int result = git_view_list_staged(&jail, paths, &names, err);
    git_join(&staged, &names);
    /* The sandbox may have broken its own index, and must be able to mend it. */
    if (result < 0 ||
        (staged.length > 0 && git_jail_run(&jail,
                                           GIT_ARGS("update-index", "--no-split-index",
                                                    "--assume-unchanged", "-z", "--stdin"),
                                           &staged, NULL, err) < 0))
        return err->code == ERR_ARGUMENT ? 0 : -1;
    return 0;
}
