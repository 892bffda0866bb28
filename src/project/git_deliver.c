#include "git_deliver.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "cowfold/layer/tree_copy.h"
#include "git_follow.h"
#include "git_view.h"

#define USE_BRANCH "Bring the commits home with --branch."

struct delivery {
    const struct git_repository *repository;
    struct strv layers;
    struct tree_stack stack; /* the host's tree, then each upper layer */
    int twin;
    struct stat owner;
    struct strv own;      /* where the sandbox's state differs, sorted */
    struct strv locked;   /* paths whose .lock is ours */
    struct strv replaced; /* those of them whose lock holds the new content */
    struct strv removed;
    struct strv *written;
};

static void delivery_done(struct delivery *delivery)
{
    STRV_FOREACH (path, &delivery->locked) {
        AUTO_CLOSE int parent = path_open_parent(delivery->stack.layers[0], path);
        AUTO_FREE char *lock = string_format("%s.lock", path_name(path));
        unlinkat(parent, lock, 0);
    }
    git_state_close_stack(&delivery->stack);
    fd_close(&delivery->twin);
    strv_done(&delivery->layers);
    strv_done(&delivery->own);
    strv_done(&delivery->locked);
    strv_done(&delivery->replaced);
    strv_done(&delivery->removed);
}

static int give(const struct delivery *delivery, int dir, const char *name)
{
    if (delivery->repository->shares->uid == 0)
        return 0;
    return fchownat(dir, name, delivery->owner.st_uid, delivery->owner.st_gid,
                    AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW);
}

static int open_parent(const struct delivery *delivery, const char *path)
{
    int parent = path_open_parent(delivery->stack.layers[0], path);
    if (parent >= 0 || errno != ENOENT)
        return parent;
    AUTO_FREE char *above = path_parent(path);
    AUTO_CLOSE int outer = open_parent(delivery, above);
    if (outer < 0 || mkdirat(outer, path_name(above), delivery->owner.st_mode & 0777) < 0 ||
        give(delivery, outer, path_name(above)) < 0)
        return -1;
    return path_open_parent(delivery->stack.layers[0], path);
}

/* As git does it: the lock is the draft. With no `node` it stays empty. */
static int lock(struct delivery *delivery, const char *path, const struct tree_node *node,
                struct err *err)
{
    AUTO_FREE char *name = string_format("%s.lock", path_name(path));
    AUTO_CLOSE int source = node ? tree_node_open(node, path, err) : -1;
    if (node && source < 0)
        return -1;
    AUTO_CLOSE int parent = open_parent(delivery, path);
    AUTO_CLOSE int draft = parent < 0 ? -1
                                      : fd_open_beneath(parent, name, O_WRONLY | O_CREAT | O_EXCL,
                                                        delivery->owner.st_mode & 0666);
    if (draft < 0)
        return err_errno(err, "Try again when the host's git has finished.", "cannot lock '%s'",
                         path);
    strv_add(&delivery->locked, path);
    /* Git reads meaning into the time of its index. */
    if (give(delivery, draft, "") < 0 ||
        (node &&
         (tree_copy_bytes(source, draft) < 0 ||
          futimens(draft, (struct timespec[]){node->status.st_atim, node->status.st_mtim}) < 0)))
        return err_errno(err, NULL, "cannot write '%s'", path);
    return 0;
}

static int commit(struct delivery *delivery, const char *path, struct err *err)
{
    AUTO_CLOSE int parent = path_open_parent(delivery->stack.layers[0], path);
    AUTO_FREE char *name = string_format("%s.lock", path_name(path));
    if (renameat(parent, name, parent, path_name(path)) < 0)
        return err_errno(err, NULL, "cannot replace '%s'", path);
    strv_remove(&delivery->locked, path);
    return 0;
}

static bool twin_has(const struct delivery *delivery, const char *directory, const char *name)
{
    AUTO_FREE char *path = path_join(directory, name);
    return path_status(delivery->twin, path, &(struct stat){0}) == 0;
}

/* What belongs to a worktree or submodule that the sandbox was not given, or to a worktree that it
 * made for itself. */
static bool is_foreign(const struct delivery *delivery, const char *path)
{
    AUTO_FREE char *parent = path_parent(path);
    const char *name = path_name(path);
    if (text_equal(path_name(parent), "worktrees") && !strstr(path, "refs/"))
        return !twin_has(delivery, path, "HEAD");
    if (!text_equal(parent, delivery->repository->path)) {
        AUTO_FREE char *objects = path_join(path, "objects");
        AUTO_FREE char *head = path_join(path, "HEAD");
        return path_status(delivery->stack.layers[0], objects, &(struct stat){0}) == 0 &&
               path_status(delivery->stack.layers[0], head, &(struct stat){0}) == 0 &&
               !twin_has(delivery, path, "HEAD");
    }
    for (const struct git_state_part *part = git_state_parts; part->name; part++)
        if (text_equal(name, part->name))
            return !twin_has(delivery, parent, name);
    return false;
}

static bool lies_in(const char *path, const char *directory)
{
    AUTO_FREE char *framed = string_format("/%s", path);
    return strstr(framed, directory) != NULL;
}

static int stage(const struct tree_entry *entry, void *context, struct err *err)
{
    struct delivery *delivery = context;
    const char *path = entry->path;
    const char *rest = path_within(path, delivery->repository->path);
    mode_t before = entry->before.status.st_mode;
    mode_t after = entry->after.status.st_mode;
    if (!rest)
        return path_within(delivery->repository->path, path) ? 0 : TREE_SKIP;
    if (!*rest && !S_ISDIR(after))
        return err_set(err, ERR_ARGUMENT, "Remove it on the host yourself.",
                       "the sandbox has removed the repository");
    if (*rest && is_foreign(delivery, path))
        return TREE_SKIP;
    bool is_own = strv_contains_sorted(&delivery->own, path);
    if (is_own && ((before && !S_ISREG(before)) || (after && !S_ISREG(after))))
        return err_set(err, ERR_ARGUMENT, USE_BRANCH, "'%s' is no regular file on one side", path);
    if (is_own) {
        strv_add(after ? &delivery->replaced : &delivery->removed, path);
        return lock(delivery, path, after ? &entry->after : NULL, err);
    }
    if (!S_ISREG(after) || S_ISDIR(before) || text_ends_with(path, ".lock"))
        return 0;
    if (!git_state_has(rest) && lies_in(rest, "/logs/") && !lies_in(rest, "/remotes/")) {
        strv_add(&delivery->replaced, path);
        return lock(delivery, path, &entry->after, err);
    }
    /* What the host has of these is never replaced or removed, and more of them does no harm. */
    bool is_object =
        (lies_in(rest, "/objects/") && !lies_in(rest, "/objects/info/") && !git_state_has(rest)) ||
        text_after(path_name(path), "sharedindex.");
    if (!is_object || before)
        return 0;
    return lock(delivery, path, &entry->after, err) < 0 ? -1 : commit(delivery, path, err);
}

/* The index's lock stops the host's commits, also where the sandbox has left the index alone. */
static int lock_indexes(struct delivery *delivery, const struct strv *git_dirs, struct err *err)
{
    STRV_FOREACH (git_dir, git_dirs) {
        AUTO_FREE char *index = path_join(git_dir, "index");
        if (twin_has(delivery, git_dir, "index") && !strv_contains(&delivery->locked, index) &&
            lock(delivery, index, NULL, err) < 0)
            return -1;
    }
    return 0;
}

/* A fetch, which editors make unasked, is in nobody's way. */
static int check_unmoved(const struct delivery *delivery, struct err *err)
{
    AUTO_STRV struct strv moved = {0};
    if (git_state_list_moved(delivery->repository, &moved, err) < 0)
        return -1;
    STRV_FOREACH (path, &moved)
        if (!lies_in(path, "/refs/remotes/") || strv_contains_sorted(&delivery->own, path))
            return err_set(err, ERR_EXISTS, USE_BRANCH, "the host has changed '%s' meanwhile",
                           path);
    return 0;
}

static int resolve(const struct delivery *delivery, size_t layer_count, const char *ref,
                   struct buf *commit, struct err *err)
{
    AUTO_STRV struct strv layers = {0};
    AUTO_JAIL struct git_jail jail;
    for (size_t i = 0; i < layer_count; i++)
        strv_add(&layers, delivery->layers.items[i]);
    git_state_jail(delivery->repository, &layers, delivery->repository->path, &jail);
    return git_jail_ask(&jail, GIT_ARGS("rev-parse", "-q", "--verify", ref), NULL, commit, err);
}

/* Moving the branch of another worktree would leave its index and files behind. */
static int check_other_worktree(const struct delivery *delivery, const char *git_dir,
                                struct err *err)
{
    const struct git_repository *repository = delivery->repository;
    AUTO_FREE char *whole = path_join(repository->share->spec.source, git_dir);
    AUTO_FREE char *index = path_join(git_dir, "index");
    AUTO_STRV struct strv head = {0};
    AUTO_BUF struct buf theirs = {0};
    AUTO_BUF struct buf ours = {0};
    if (twin_has(delivery, git_dir, "HEAD") ||
        path_within(path_within(git_dir, repository->path), "modules") ||
        path_status(delivery->stack.layers[0], index, &(struct stat){0}) < 0)
        return 0;
    if (git_file_lines(whole, "HEAD", &head, err) < 0)
        return -1;
    const char *ref = head.count ? text_after(head.items[0], "ref: ") : NULL;
    if (ref && (resolve(delivery, 1, ref, &theirs, err) < 0 ||
                resolve(delivery, delivery->layers.count, ref, &ours, err) < 0))
        return -1;
    if (!text_equal(buf_text(&theirs), buf_text(&ours)))
        return err_set(err, ERR_EXISTS, USE_BRANCH,
                       "the sandbox has moved '%s', which another worktree has checked out", ref);
    return 0;
}

static int replace_state(struct delivery *delivery, struct err *err)
{
    int host = delivery->stack.layers[0];
    /* In this order a ref that was packed is never missing. */
    STRV_FOREACH (path, &delivery->replaced)
        if (commit(delivery, path, err) < 0)
            return -1;
    STRV_FOREACH (path, &delivery->removed) {
        AUTO_CLOSE int parent = path_open_parent(host, path);
        AUTO_FREE char *directory = path_parent(path);
        AUTO_CLOSE int outer = path_open_parent(host, directory);
        if (commit(delivery, path, err) < 0)
            return -1;
        if (unlinkat(parent, path_name(path), 0) < 0)
            return err_errno(err, NULL, "cannot remove '%s'", path);
        /* To git, an empty rebase-merge is a rebase in progress. */
        if (!lies_in(path, "/refs/"))
            unlinkat(outer, path_name(directory), AT_REMOVEDIR);
    }
    strv_add_all(delivery->written, &delivery->replaced);
    strv_add_all(delivery->written, &delivery->removed);
    return 0;
}

static int move_state(const struct git_repository *repository, struct strv *written,
                      struct err *err)
{
    const struct shares *shares = repository->shares;
    AUTO(delivery_done) struct delivery delivery = {repository, .twin = -1, .written = written};
    AUTO_FREE char *twin = git_state_twin(repository);
    AUTO_FREE char *whole = path_join(repository->share->spec.source, repository->path);
    AUTO_STRV struct strv git_dirs = {0};
    strv_add(&delivery.layers, repository->share->spec.source);
    share_state_paths(shares, repository->share, "upper", &delivery.layers);
    if (stat(whole, &delivery.owner) < 0)
        return err_errno(err, NULL, "cannot examine '%s'", whole);
    if ((delivery.twin = git_state_open_layer(shares, twin, err)) < 0 ||
        git_state_open_stack(shares, &delivery.layers, &delivery.stack, err) < 0 ||
        git_state_list_own(repository, &delivery.own, err) < 0 ||
        git_list_directories(delivery.stack.layers[0], repository->path, &git_dirs, err) < 0)
        return -1;
    if (delivery.own.count == 0)
        return 0;
    strv_sort(&delivery.own);
    /* Before anything is written, and again under the locks. */
    if (check_unmoved(&delivery, err) < 0)
        return -1;
    STRV_FOREACH (git_dir, &git_dirs)
        if (check_other_worktree(&delivery, git_dir, err) < 0)
            return -1;
    if (tree_diff_walk(&delivery.stack, stage, &delivery, err) < 0 ||
        lock_indexes(&delivery, &git_dirs, err) < 0 || check_unmoved(&delivery, err) < 0)
        return -1;
    if (replace_state(&delivery, err) < 0)
        return err_prefix(err, "only a part of git's state was written");
    return git_follow_renew_twin(repository, err);
}

/* Adds the hidden files for which the host's own index has no mark: see git_follow_excuse. */
static void list_unmarked(const struct share *project, const struct git_jail *jail,
                          struct strv *names)
{
    AUTO_STRV struct strv arguments = {0};
    AUTO_STRV struct strv entries = {0};
    AUTO_BUF struct buf listed = {0};
    STRV_ADD(&arguments, "--literal-pathspecs", "ls-files", "-v", "-z", "--");
    strv_add_all(&arguments, &project->found.hidden);
    if (project->found.hidden.count > 0)
        git_jail_run(jail, (const char *const *)arguments.items, NULL, &listed, &(struct err){0});
    git_split(&entries, &listed);
    STRV_FOREACH (entry, &entries)
        if (text_after(entry, "H "))
            strv_add(names, entry + 2);
}

int git_deliver(const struct git_repository *repository, struct strv *written, struct err *err)
{
    const struct shares *shares = repository->shares;
    const struct share *project = share_find(shares, SHARE_PROJECT);
    AUTO_CHECKOUT struct git_checkout checkout = {0};
    AUTO_JAIL struct git_jail jail = {0};
    AUTO_STRV struct strv unmarked = {0};
    int found = git_view_find(shares, project->spec.source, &checkout, err);
    if (found < 0 || (found && git_view_host_writable(shares, &checkout, &jail, err) < 0))
        return -1;
    if (found)
        list_unmarked(project, &jail, &unmarked);
    if (move_state(repository, written, err) < 0)
        return -1;
    /* This fails for a file that the sandbox's index no longer has, and which needs nothing. */
    STRV_FOREACH (name, &unmarked)
        git_jail_run(&jail, GIT_ARGS("update-index", "--no-assume-unchanged", "--", name), NULL,
                     NULL, &(struct err){0});
    return 0;
}
