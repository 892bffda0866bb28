/* What belongs to a repository's state, and how two states differ. */
#include "git_state.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "cowfold/git/git_index.h"
#include "git_view.h"

#define INDEX_SIZE_MOST (256 * MIB) /* that is read without git */

const struct git_state_part git_state_parts[] = {
    {"HEAD", false},
    {"index", false},
    {"ORIG_HEAD", false},
    {"MERGE_HEAD", false},
    {"MERGE_MODE", false},
    {"MERGE_MSG", false},
    {"MERGE_AUTOSTASH", false},
    {"SQUASH_MSG", false},
    {"CHERRY_PICK_HEAD", false},
    {"REVERT_HEAD", false},
    {"REBASE_HEAD", false},
    {"BISECT_START", false},
    {"BISECT_LOG", false},
    {"rebase-merge", false},
    {"rebase-apply", false},
    {"sequencer", false},
    {"refs", true},
    {"packed-refs", true},
    {"reftable", true},
    {"shallow", true},
    {"logs/refs/stash", true}, /* which is the list of stashes */
    {0},
};

/* A submodule's name may have slashes, so any name after its first may begin a part. */
bool git_state_has(const char *path)
{
    bool nested = path_within(path, "modules") || path_within(path, "worktrees");
    size_t depth = 0;
    for (const char *rest = path; rest; rest = strchr(rest, '/') ? strchr(rest, '/') + 1 : NULL) {
        if (depth++ > 0 && (!nested || depth < 3))
            continue;
        for (const struct git_state_part *part = git_state_parts; part->name; part++)
            if (path_within(rest, part->name))
                return true;
        if (text_after(rest, "sharedindex."))
            return true;
        if (path_within(rest, "logs") || path_within(rest, "objects") || path_within(rest, "hooks"))
            return false;
    }
    return false;
}

bool git_state_covers(const char *path)
{
    const char *inner = strstr(path, "/.git/");
    const char *rest = text_after(path, ".git/");
    return (rest || inner) && git_state_has(rest ? rest : inner + strlen("/.git/"));
}

char *git_state_leaf(const char *repository)
{
    return string_format("git/%016llx", (unsigned long long)text_hash(TEXT_HASH_START, repository));
}

char *git_state_twin(const struct git_repository *repository)
{
    AUTO_STRV struct strv twins = {0};
    AUTO_FREE char *leaf = git_state_leaf(repository->path);
    AUTO_FREE char *tree = path_join(leaf, "twin");
    share_state_paths(repository->shares, repository->share, tree, &twins);
    return strv_pop(&twins);
}

int git_state_open_layer(const struct shares *shares, const char *layer, struct err *err)
{
    if (layer[0] != '/')
        return share_open_stored(shares->store->fd, layer, err);
    AUTO_FREE char *source = string_copy(layer);
    return share_open_source(&(struct share){.spec.source = source}, err);
}

int git_state_open_stack(const struct shares *shares, const struct strv *layers,
                         struct tree_stack *stack, struct err *err)
{
    *stack = (struct tree_stack){memory_resize(NULL, layers->count, sizeof(int)), .lower_count = 1};
    STRV_FOREACH (layer, layers) {
        int fd = git_state_open_layer(shares, layer, err);
        if (fd < 0)
            return -1;
        stack->layers[stack->count++] = fd;
    }
    return 0;
}

void git_state_close_stack(struct tree_stack *stack)
{
    while (stack->count > 0)
        fd_close(&stack->layers[--stack->count]);
    free(stack->layers);
}

void git_state_jail(const struct git_repository *repository, const struct strv *layers,
                    const char *git_dir, struct git_jail *jail)
{
    AUTO_FREE char *common = path_join(repository->share->spec.source, repository->path);
    AUTO_FREE char *whole = path_join(repository->share->spec.source, git_dir);
    git_view_host(repository->shares, &(struct git_checkout){whole, common}, jail);
    struct strv *shown = &jail->mounts[0].layers;
    strv_done(shown);
    STRV_FOREACH (layer, layers)
        strv_add_owned(shown, path_join(layer, repository->path));
}

int git_state_read_index(const struct git_repository *repository, const struct strv *layers,
                         const char *git_dir, struct buf *entries, struct err *err)
{
    AUTO_JAIL struct git_jail jail;
    git_state_jail(repository, layers, git_dir, &jail);
    return git_jail_run(&jail, GIT_ARGS("ls-files", "--stage", "-t", "-z"), NULL, entries, err);
}

struct comparison {
    const struct git_repository *repository;
    struct strv before; /* the layers of each side, for git */
    struct strv after;
    struct strv *paths;
    bool with_host; /* and so each file on the later side is a copy of one that the host had */
};

static void comparison_done(struct comparison *comparison)
{
    strv_done(&comparison->before);
    strv_done(&comparison->after);
}

static int compare_indexes(const struct tree_entry *entry)
{
    const struct tree_node *nodes[] = {&entry->before, &entry->after};
    AUTO_BUF struct buf one = {0};
    AUTO_BUF struct buf other = {0};
    struct err why;
    for (size_t i = 0; i < COUNT(nodes); i++) {
        AUTO_CLOSE int fd =
            S_ISREG(nodes[i]->status.st_mode) ? tree_node_open(nodes[i], entry->path, &why) : -1;
        if (fd < 0 || file_read_fd(fd, entry->path, INDEX_SIZE_MOST, i ? &other : &one, &why) < 0)
            return -1;
    }
    return git_index_compare(&one, &other);
}

/* If git cannot tell, they differ. */
static bool stage_the_same(const struct comparison *comparison, const struct tree_entry *entry)
{
    const char *index = entry->path;
    int same = compare_indexes(entry);
    if (same >= 0)
        return same;
    struct err why;
    AUTO_FREE char *git_dir = path_parent(index);
    AUTO_BUF struct buf one = {0};
    AUTO_BUF struct buf other = {0};
    const struct git_repository *repository = comparison->repository;
    return git_state_read_index(repository, &comparison->before, git_dir, &one, &why) == 0 &&
           git_state_read_index(repository, &comparison->after, git_dir, &other, &why) == 0 &&
           one.length == other.length && memcmp(buf_text(&one), buf_text(&other), one.length) == 0;
}

/* A copy keeps the size and the time. So the megabytes of an index need not be read again, if the
 * host's was already at rest when it was copied. */
static bool is_copy(const struct stat *host, const struct stat *copy)
{
    return S_ISREG(host->st_mode) && host->st_mode == copy->st_mode && host->st_size > 64 * KIB &&
           host->st_size == copy->st_size && host->st_mtim.tv_nsec != 0 &&
           memcmp(&host->st_mtim, &copy->st_mtim, sizeof host->st_mtim) == 0 &&
           host->st_ctim.tv_sec + 2 < copy->st_ctim.tv_sec;
}

static int compare_entry(const struct tree_entry *entry, void *context, struct err *err)
{
    (void)err;
    const struct comparison *comparison = context;
    const char *path = entry->path;
    const char *rest = path_within(path, comparison->repository->path);
    if (!rest)
        return path_within(comparison->repository->path, path) ? 0 : TREE_SKIP;
    if (!git_state_has(rest))
        return text_equal(path_name(path), "objects") ? TREE_SKIP : 0;
    mode_t before = entry->before.status.st_mode;
    mode_t after = entry->after.status.st_mode;
    bool has_file = (before && !S_ISDIR(before)) || (after && !S_ISDIR(after));
    if (!has_file || text_ends_with(path, ".lock") || text_after(path_name(path), "sharedindex.") ||
        (comparison->with_host && is_copy(&entry->before.status, &entry->after.status)) ||
        tree_node_same(&entry->before, &entry->after, path))
        return 0;
    if (!text_equal(path_name(path), "index") || strstr(rest, "refs/") ||
        !stage_the_same(comparison, entry))
        strv_add(comparison->paths, path);
    return 0;
}

static int compare(struct comparison *comparison, const struct strv *layers, struct err *err)
{
    AUTO(git_state_close_stack) struct tree_stack stack = {0};
    if (git_state_open_stack(comparison->repository->shares, layers, &stack, err) < 0)
        return -1;
    return tree_diff_walk(&stack, compare_entry, comparison, err);
}

int git_state_list_own(const struct git_repository *repository, struct strv *paths, struct err *err)
{
    AUTO(comparison_done) struct comparison comparison = {repository, .paths = paths};
    AUTO_STRV struct strv layers = {0};
    AUTO_FREE char *twin = git_state_twin(repository);
    git_view_lowest(repository->shares, repository->share, &comparison.before);
    strv_add_all(&comparison.after, &comparison.before);
    share_state_paths(repository->shares, repository->share, "upper", &comparison.after);
    if (twin)
        strv_add(&comparison.before, twin);
    strv_add(&layers, twin ? twin : comparison.before.items[0]);
    share_state_paths(repository->shares, repository->share, "upper", &layers);
    return compare(&comparison, &layers, err);
}

int git_state_compare_host(const struct git_repository *repository, const char *host,
                           const char *twin, struct strv *paths, struct err *err)
{
    AUTO(comparison_done)
    struct comparison comparison = {repository, .paths = paths, .with_host = true};
    STRV_ADD(&comparison.before, host);
    STRV_ADD(&comparison.after, host, twin);
    return compare(&comparison, &comparison.after, err);
}

int git_state_list_moved(const struct git_repository *repository, struct strv *paths,
                         struct err *err)
{
    AUTO_FREE char *twin = git_state_twin(repository);
    const char *host = repository->share->spec.source;
    return twin ? git_state_compare_host(repository, host, twin, paths, err) : 0;
}
