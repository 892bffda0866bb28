/* Making git work inside as it does outside, though its files name the host's paths. */
#include "cowfold/project/share.h"

#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "cowfold/base/path.h"
#include "cowfold/base/spawn.h"
#include "cowfold/base/text.h"
#include "git_follow.h"
#include "git_settings.h"
#include "git_view.h"

static struct survey *survey_of(struct survey *surveys, const struct share *share)
{
    return share ? &surveys[share - surveys->shares->items] : NULL;
}

static char *inside_path(const struct share *share, const char *host_path)
{
    return path_join(share->spec.target, path_within(host_path, share->spec.source));
}

static int replace_line(struct survey *survey, const char *path, const char *prefix,
                        const char *line, struct err *err)
{
    AUTO_BUF struct buf text = {0};
    buf_format(&text, "%s%s\n", prefix, line);
    return share_mask_replace(survey, path, &text, err);
}

static void guard_checkout(struct share *share, const char *git_dir)
{
    if (share->spec.mode != MODE_RW)
        return;
    strv_add_owned(&share->found.guarded, path_join(git_dir, "HEAD"));
    strv_add_owned(&share->found.guarded, path_join(git_dir, "index"));
    path_sort(&share->found.guarded, true);
}

/* Git prunes the record of a worktree that it cannot see, and one of two that name the same. So the
 * record of a worktree that stays on the host names itself, which is no directory to remove. */
static int adapt_record(struct survey *survey, const char *git_dir, struct err *err)
{
    struct share *share = survey->share;
    AUTO_FREE char *whole = path_join(share->spec.source, git_dir);
    AUTO_FREE char *record = path_join(git_dir, "gitdir");
    AUTO_FREE char *back = NULL;
    if (git_file_follow(whole, "gitdir", "", &back, err) < 0)
        return -1;
    if (!back || path_status(survey->lower, record, &(struct stat){0}) < 0)
        return 0;
    const struct share *holder = git_view_holder(survey->shares, back);
    bool shown = holder && holder->role != SHARE_REPOSITORY;
    AUTO_FREE char *named =
        shown ? inside_path(holder, back) : path_join(share->spec.target, record);
    if (!shown)
        guard_checkout(share, git_dir);
    return replace_line(survey, record, "", named, err);
}

static int adapt_alternates(struct survey *survey, const char *repository, struct err *err)
{
    AUTO_FREE char *path = path_join(repository, "objects/info/alternates");
    AUTO_FREE char *top = path_join(survey->share->spec.source, repository);
    AUTO_FREE char *objects = path_join(top, "objects");
    AUTO_STRV struct strv alternates = {0};
    AUTO_BUF struct buf text = {0};
    if (git_list_alternates(objects, &alternates, err) < 0)
        return -1;
    STRV_FOREACH (alternate, &alternates) {
        const struct share *holder = git_view_holder(survey->shares, alternate);
        AUTO_FREE char *inside = holder ? inside_path(holder, alternate) : string_copy(alternate);
        buf_format(&text, "%s\n", inside);
    }
    return text.length > 0 ? share_mask_replace(survey, path, &text, err) : 0;
}

static int adapt_repository(struct survey *surveys, struct survey *survey, const char *repository,
                            struct err *err)
{
    AUTO_STRV struct strv git_dirs = {0};
    strv_add(&survey->share->found.decisive, repository);
    if (git_list_directories(survey->lower, repository, &git_dirs, err) < 0)
        return -1;
    STRV_FOREACH (git_dir, &git_dirs) {
        AUTO_FREE char *whole = path_join(survey->share->spec.source, git_dir);
        AUTO_FREE char *config = path_join(whole, "config");
        AUTO_FREE char *own_config = path_join(whole, "config.worktree");
        bool moved = survey->share->role == SHARE_REPOSITORY;
        if (adapt_record(survey, git_dir, err) < 0 || adapt_alternates(survey, git_dir, err) < 0 ||
            git_settings_clean(surveys, config, moved, err) < 0 ||
            git_settings_clean(surveys, own_config, moved, err) < 0)
            return -1;
    }
    return 0;
}

/* Returns 1 if the .git at `link` leads to a repository that is shown. */
static int find_checkout(const struct survey *survey, const char *link,
                         struct git_checkout *checkout, struct err *err)
{
    AUTO_FREE char *host_link = path_join(survey->share->spec.source, link);
    AUTO_FREE char *top = path_parent(host_link);
    if (path_status(survey->lower, link, &(struct stat){0}) < 0)
        return path_is_absent(errno) ? 0 : err_errno(err, NULL, "cannot examine '%s'", link);
    return git_view_find(survey->shares, top, checkout, err);
}

/* A relative .git file works as it is, within one share. */
static int relink(struct survey *survey, const char *link, const struct git_checkout *checkout,
                  struct err *err)
{
    const struct share *holder = git_view_holder(survey->shares, checkout->git_dir);
    AUTO_FREE char *host_link = path_join(survey->share->spec.source, link);
    AUTO_FREE char *inside = inside_path(holder, checkout->git_dir);
    AUTO_BUF struct buf text = {0};
    if (git_file_read(survey->lower, link, &text, err) < 0)
        return -1;
    if (text_equal(host_link, checkout->git_dir) ||
        (holder == survey->share && text_after(buf_text(&text), "gitdir: .")))
        return 0;
    return replace_line(survey, link, "gitdir: ", inside, err);
}

/* Adds the host's path of each repository that a share's working trees use. */
static int adapt_links(struct survey *survey, struct strv *repositories, struct err *err)
{
    STRV_FOREACH (link, &survey->repositories) {
        AUTO_CHECKOUT struct git_checkout checkout = {0};
        int found = find_checkout(survey, link, &checkout, err);
        if (found < 0 || (found && relink(survey, link, &checkout, err) < 0))
            return -1;
        if (found)
            strv_add(repositories, checkout.common);
        /* It leads nowhere yet. */
        for (size_t i = 0; !checkout.common && i < survey->shares->count; i++)
            strv_add(&survey->shares->items[i].found.decisive, "");
        /* The repository's own HEAD and index are those of its main worktree. */
        struct share *holder = git_view_holder(survey->shares, checkout.common);
        if (found && holder->role == SHARE_REPOSITORY && text_equal(link, ".git") &&
            !text_equal(checkout.git_dir, checkout.common))
            guard_checkout(holder, "");
    }
    return 0;
}

static int adapt_share(struct survey *surveys, struct survey *survey,
                       const struct strv *repositories, struct err *err)
{
    const struct share *share = survey->share;
    AUTO_STRV struct strv followed = {0};
    STRV_FOREACH (repository, repositories) {
        const char *path = path_within(repository, share->spec.source);
        if (path && adapt_repository(surveys, survey, path, err) < 0)
            return -1;
        if (path && (share->role == SHARE_REPOSITORY || text_equal(path_name(path), ".git")))
            strv_add(&followed, path);
    }
    if (!share_is_layered(share) || share->role == SHARE_VOLUME)
        return 0;
    return git_follow(survey, &followed, err);
}

/* A hidden file that git tracks would otherwise look deleted, and `git add .` would stage that. The
 * index of a bind is the host's own, so there a hidden directory shows its tracked files, empty. */
static int excuse_hidden(struct survey *project, const char *link, struct err *err)
{
    AUTO_CHECKOUT struct git_checkout checkout = {0};
    AUTO_STRV struct strv names = {0};
    AUTO_FREE char *top = path_parent(link);
    bool layered = share_is_layered(project->share);
    STRV_FOREACH (path, &project->tracked) {
        if (!layered && share_mask_hide(project, path, err) < 0)
            return -1;
        if (layered && path_within(path, top))
            strv_add(&names, path_within(path, top));
    }
    path_sort(&names, true);
    int found = names.count > 0 ? find_checkout(project, link, &checkout, err) : 0;
    if (found <= 0)
        return found;
    const struct share *holder = git_view_holder(project->shares, checkout.common);
    const char *source = holder->spec.source;
    const struct git_repository repository = {project->shares, holder,
                                              path_within(checkout.common, source)};
    if (holder->role == SHARE_VOLUME)
        return 0;
    return git_follow_excuse(&repository, path_within(checkout.git_dir, source), &names, err);
}

int share_git_adapt(const struct shares *shares, struct survey *surveys, struct err *err)
{
    struct survey *project = survey_of(surveys, share_find(shares, SHARE_PROJECT));
    AUTO_STRV struct strv repositories = {0};
    for (size_t i = 0; i < shares->count; i++)
        if (adapt_links(&surveys[i], &repositories, err) < 0)
            return -1;
    /* A submodule's is reached from the repository that holds it. */
    path_sort(&repositories, true);
    for (size_t i = 0; i < shares->count; i++)
        if (share_is_host(&shares->items[i]) &&
            adapt_share(surveys, &surveys[i], &repositories, err) < 0)
            return -1;
    if (!project)
        return 0;
    STRV_FOREACH (link, &project->repositories)
        if (excuse_hidden(project, link, err) < 0)
            return -1;
    return 0;
}

pid_t share_git_begin_rules(const struct shares *shares, struct survey *surveys)
{
    struct survey *project = survey_of(surveys, share_find(shares, SHARE_PROJECT));
    struct survey *rules = survey_of(surveys, share_find(shares, SHARE_RULES));
    pid_t child = project ? fork() : -1;
    if (child == 0)
        _exit(prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 ||
              git_settings_write_rules(project, rules, &(struct err){0}) < 0);
    return child;
}

int share_git_finish_rules(const struct shares *shares, struct survey *surveys, pid_t child,
                           int result, struct err *err)
{
    struct survey *project = survey_of(surveys, share_find(shares, SHARE_PROJECT));
    struct survey *rules = survey_of(surveys, share_find(shares, SHARE_RULES));
    bool written = !project || (child > 0 && spawn_wait(child) == 0);
    /* Doing it again gives the reason. */
    return result < 0 || written ? result : git_settings_write_rules(project, rules, err);
}

uint64_t share_git_hash_index(const struct shares *shares, const struct share *share,
                              const struct strv *layers, const char *path)
{
    bool elsewhere = share->role == SHARE_REPOSITORY;
    if (!text_equal(path_name(path), "index") || strstr(path, "refs/") ||
        !(elsewhere ? git_state_has(path) : git_state_covers(path)))
        return 0;
    const char *mark = text_after(path, ".git/") ? path : strstr(path, "/.git/");
    AUTO_FREE char *top =
        string_copy_n(path, elsewhere ? 0 : (size_t)(strchr(mark + 1, '/') - path));
    AUTO_FREE char *git_dir = path_parent(path);
    AUTO_BUF struct buf entries = {0};
    if (git_state_read_index(&(struct git_repository){shares, share, top}, layers, git_dir,
                             &entries, &(struct err){0}) < 0)
        return 0;
    uint64_t hash = TEXT_HASH_START;
    for (size_t at = 0; at < entries.length; at += strlen(entries.data + at) + 1)
        hash = text_hash(hash, entries.data + at);
    return hash;
}

int share_git_list_twins(const struct shares *shares, const struct share *share,
                         struct strv *layers, struct err *err)
{
    AUTO_STRV struct strv repositories = {0};
    if (git_follow_list(shares, share, &repositories, err) < 0)
        return -1;
    STRV_FOREACH (path, &repositories) {
        AUTO_FREE char *twin = git_state_twin(&(struct git_repository){shares, share, path});
        if (twin && !strv_contains(layers, twin))
            strv_add(layers, twin);
    }
    return 0;
}

/* Files keep their sizes and times inside, but not their owners or inode numbers. Were git to
 * compare those, it would read the whole project again. */
#define GIT_SETTINGS "GIT_CONFIG_PARAMETERS='safe.directory=" WORKSPACE "' 'core.checkStat=minimal'"
#define GIT_SETTINGS_FOR_BIND                                                                      \
    " 'core.excludesFile=" SHARE_GIT_RULES "/exclude'"                                             \
    " 'core.attributesFile=" SHARE_GIT_RULES "/attributes'"                                        \
    " 'filter.cowfold-hidden.clean=git cat-file blob :%f'"

void share_put_environment(const struct shares *shares, struct strv *env)
{
    const struct share *project = share_find(shares, SHARE_PROJECT);
    strv_put_all(env, &shares->record->settings.mounts.toolchains.env);
    if (!project)
        return;
    strv_put(env, share_is_layered(project) ? GIT_SETTINGS : GIT_SETTINGS GIT_SETTINGS_FOR_BIND);
    strv_put(env, "GIT_CONFIG_SYSTEM=" SHARE_GIT_RULES "/config");
    /* Or `git status` would write the index, which in a bind is the host's. */
    strv_put(env, "GIT_OPTIONAL_LOCKS=0");
}
