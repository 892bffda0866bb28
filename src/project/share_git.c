/* Making git work inside: on a project whose repository lies elsewhere, and on one with hidden
 * files. Only git's files are read; the host's git never runs. */
#include "cowfold/project/share.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "cowfold/git/git_files.h"
#include "cowfold/git/git_index.h"
#include "cowfold/git/utility.h"
#include "cowfold/layer/tree_diff.h"
#include "survey.h"

/* One working tree of the project. */
struct checkout {
    struct survey *project;
    const char *link;      /* its .git, in the project */
    struct survey *holder; /* the share with its git directory */
    const char *git_dir;   /* in that share */
};

/* Leaves *mode at 0 if there is nothing. */
static int find_mode(int root, const char *path, mode_t *mode, struct err *err)
{
    struct stat status = {0};
    if (path_status(root, path, &status) < 0 && !path_is_absent(errno))
        return err_errno(err, NULL, "cannot examine '%s'", path);
    *mode = status.st_mode;
    return 0;
}

static int replace_line(struct survey *survey, const char *path, const char *prefix,
                        const char *top, const char *rest, struct err *err)
{
    AUTO_BUF struct buf text = {0};
    AUTO_FREE char *whole = path_join(top, rest);
    buf_format(&text, "%s%s\n", prefix, whole);
    return share_mask_replace(survey, path, &text, err);
}

/* Without the setting, git takes the directory of the .git file. */
static int drop_worktree_setting(const struct checkout *checkout, struct err *err)
{
    AUTO_FREE char *path = path_join(checkout->git_dir, "config");
    AUTO_BUF struct buf text = {0};
    AUTO_BUF struct buf kept = {0};
    AUTO_STRV struct strv lines = {0};
    if (git_file_read(checkout->holder->lower, path, &text, err) < 0)
        return -1;
    if (text.length == 0)
        return 0;
    strv_split(&lines, buf_text(&text), "\n");
    STRV_FOREACH (line, &lines) {
        AUTO_FREE char *value = git_config_value(line, "worktree");
        if (!value)
            buf_format(&kept, "%s\n", line);
    }
    return share_mask_replace(checkout->holder, path, &kept, err);
}

static int relink(const struct checkout *checkout, struct err *err)
{
    AUTO_FREE char *back = path_join(checkout->git_dir, "gitdir");
    mode_t mode = 0;
    if (replace_line(checkout->project, checkout->link, "gitdir: ", SHARE_GIT, checkout->git_dir,
                     err) < 0 ||
        find_mode(checkout->holder->lower, back, &mode, err) < 0)
        return -1;
    if (S_ISREG(mode))
        return replace_line(checkout->holder, back, "", WORKSPACE, checkout->link, err);
    return drop_worktree_setting(checkout, err);
}

/* The index of a bind is the host's own. So a hidden directory shows its tracked files, empty. */
static int show_tracked(struct survey *project, const char *top, const struct strv *names,
                        struct err *err)
{
    STRV_FOREACH (name, names) {
        AUTO_FREE char *path = path_join(top, name);
        AUTO_FREE char *tidy = path_tidy(path);
        if (text_equal(tidy, path) && share_mask_hide(project, path, err) < 0)
            return -1;
    }
    return 0;
}

/* A hidden file that git tracks would otherwise look deleted, and `git add .` would stage that. */
static int excuse_hidden(const struct checkout *checkout, struct err *err)
{
    AUTO_FREE char *top = path_parent(checkout->link);
    AUTO_FREE char *path = path_join(checkout->git_dir, "index");
    AUTO_STRV struct strv hidden = {0};
    AUTO_STRV struct strv tracked = {0};
    AUTO_BUF struct buf index = {0};
    STRV_FOREACH (each, &checkout->project->share->found.hidden)
        if (path_within(each, top))
            strv_add(&hidden, path_within(each, top));
    if (hidden.count > 0 && git_file_read(checkout->holder->lower, path, &index, err) < 0)
        return -1;
    if (index.length == 0 || !git_index_assume_unchanged(&index, &hidden, &tracked))
        return 0;
    if (!share_is_layered(checkout->project->share))
        return show_tracked(checkout->project, top, &tracked, err);
    buf_truncate(&index, index.length - SHA1_HEX_LENGTH / 2);
    AUTO_FREE char *digest = utility_sha1(&index, err);
    if (!digest)
        return -1;
    for (const char *at = digest; *at; at += 2)
        buf_add_char(&index, (char)strtol((char[]){at[0], at[1], '\0'}, NULL, 16));
    return share_mask_replace(checkout->holder, path, &index, err);
}

static int adapt_checkout(struct survey *project, struct survey *repository, const char *link,
                          struct err *err)
{
    mode_t mode = 0;
    if (find_mode(project->lower, link, &mode, err) < 0)
        return -1;
    if (!mode)
        return 0;
    AUTO_FREE char *host_link = path_join(project->share->spec.source, link);
    AUTO_FREE char *top = path_parent(host_link);
    AUTO_FREE char *git_dir = S_ISDIR(mode) ? string_copy(host_link) : NULL;
    if (!git_dir && git_file_follow(top, ".git", "gitdir: ", &git_dir, err) < 0)
        return -1;
    if (!git_dir)
        return 0;
    struct checkout checkout = {project, link, project,
                                path_within(git_dir, project->share->spec.source)};
    if (!checkout.git_dir && repository) {
        checkout.holder = repository;
        checkout.git_dir = path_within(git_dir, repository->share->spec.source);
    }
    if (!checkout.git_dir)
        return 0;
    if (checkout.holder != project && relink(&checkout, err) < 0)
        return -1;
    return excuse_hidden(&checkout, err);
}

/* A pattern that matches `path`, and needs no quoting in either file. */
static void add_pattern(struct buf *out, const char *path)
{
    buf_add_char(out, '/');
    for (; *path; path++) {
        if (strchr("*?[\\", *path))
            buf_add_char(out, '\\');
        buf_add(out, strchr(" \t\r\n", *path) ? "?" : path, 1);
    }
}

/* In a bind, a hidden file is an empty one. Git is told to ignore it or, if it is tracked, to take
 * its content from the index: see share_put_environment. */
static int write_rules(const struct survey *project, struct survey *rules, struct err *err)
{
    AUTO_BUF struct buf exclude = {0};
    AUTO_BUF struct buf attributes = {0};
    STRV_FOREACH (path, &project->share->found.hidden) {
        add_pattern(&exclude, path);
        buf_add_char(&exclude, '\n');
        add_pattern(&attributes, path);
        buf_add_string(&attributes, " filter=cowfold-hidden\n");
        add_pattern(&attributes, path);
        buf_add_string(&attributes, "/** filter=cowfold-hidden\n");
    }
    if (share_mask_replace(rules, "exclude", &exclude, err) < 0)
        return -1;
    return share_mask_replace(rules, "attributes", &attributes, err);
}

static struct survey *survey_of(const struct shares *shares, struct survey *surveys,
                                enum share_role role)
{
    const struct share *share = share_find(shares, role);
    return share ? &surveys[share - shares->items] : NULL;
}

int share_git_adapt(const struct shares *shares, struct survey *surveys, struct err *err)
{
    struct survey *project = survey_of(shares, surveys, SHARE_PROJECT);
    struct survey *rules = survey_of(shares, surveys, SHARE_RULES);

    if (!project)
        return 0;
    STRV_FOREACH (link, &project->repositories)
        if (adapt_checkout(project, survey_of(shares, surveys, SHARE_REPOSITORY), link, err) < 0)
            return -1;

    return rules ? write_rules(project, rules, err) : 0;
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
    if (!project)
        return;
    strv_put(env, share_is_layered(project) ? GIT_SETTINGS : GIT_SETTINGS GIT_SETTINGS_FOR_BIND);
    /* Or `git status` would write an index, which hides the host's later ones. */
    strv_put(env, "GIT_OPTIONAL_LOCKS=0");
}
