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
#include "cowfold/git/git_config.h"
#include "cowfold/git/git_index.h"
#include "cowfold/git/utility.h"
#include "cowfold/layer/tree_diff.h"
#include "survey.h"

/* A file that is missing or odd only means that git needs no help, so these lookups just find
 * nothing. If it was the host that failed, they also fill `trouble`, for a check at the end. */
static void note_trouble(const char *path, int number, struct err *trouble)
{
    errno = number;
    if (err_is_host_failure(number))
        err_errno(trouble, NULL, "cannot read git's '%s'", path);
}

static bool read_file(int dir, const char *path, int64_t limit, struct buf *out,
                      struct err *trouble)
{
    struct err why = {0};
    AUTO_CLOSE int fd = tree_node_open(&(struct tree_node){.layer = dir}, path, &why);
    if (fd >= 0 && file_read_fd(fd, path, (size_t)limit, out, &why) == 0)
        return true;
    note_trouble(path, why.number, trouble);
    return false;
}

static bool read_file_in(const char *directory, const char *name, int64_t limit, struct buf *out,
                         struct err *trouble)
{
    AUTO_CLOSE int dir = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (dir < 0)
        note_trouble(directory, errno, trouble);
    return dir >= 0 && read_file(dir, name, limit, out, trouble);
}

static mode_t mode_of(int root, const char *path, struct err *trouble)
{
    struct stat status = {0};
    if (path_status(root, path, &status) < 0)
        note_trouble(path, errno, trouble);
    return status.st_mode;
}

static char *resolve_from(const char *base, const char *path, struct err *trouble)
{
    AUTO_FREE char *whole = path[0] == '/' ? string_copy(path) : path_join(base, path);
    char *resolved = realpath(whole, NULL);
    if (!resolved)
        note_trouble(whole, errno, trouble);
    return resolved;
}

/* Follows a file in `directory` whose one line is `prefix` and a path. */
static char *follow(const char *directory, const char *name, const char *prefix,
                    struct err *trouble)
{
    AUTO_BUF struct buf text = {0};
    if (!read_file_in(directory, name, 8 * KIB, &text, trouble))
        return NULL;
    buf_truncate(&text, strcspn(buf_text(&text), "\r\n"));
    const char *path = text_after(buf_text(&text), prefix);
    return path ? resolve_from(directory, path, trouble) : NULL;
}

static bool is_submodule_of(const char *git_dir, const char *project, struct err *trouble)
{
    AUTO_BUF struct buf text = {0};
    AUTO_STRV struct strv lines = {0};
    if (read_file_in(git_dir, "config", MIB, &text, trouble))
        strv_split(&lines, buf_text(&text), "\n");
    STRV_FOREACH (line, &lines) {
        AUTO_FREE char *value = git_config_value(line, "worktree");
        AUTO_FREE char *tree = value ? resolve_from(git_dir, value, trouble) : NULL;
        if (text_equal(tree, project))
            return true;
    }
    return false;
}

/* A project may be hostile, and its .git file can name any directory. So the answer rests only on
 * files outside the project, which must name it in turn. */
static char *find_repository(const char *project, struct strv *warnings, struct err *trouble)
{
    AUTO_FREE char *git_dir = follow(project, ".git", "gitdir: ", trouble);
    if (!git_dir || path_within(git_dir, project))
        return NULL;
    AUTO_FREE char *link = path_join(project, ".git");
    AUTO_FREE char *back = follow(git_dir, "gitdir", "", trouble);
    AUTO_FREE char *common =
        text_equal(back, link) ? follow(git_dir, "commondir", "", trouble) : NULL;
    if (common && path_within(git_dir, common))
        return TAKE(common);
    if (is_submodule_of(git_dir, project, trouble))
        return TAKE(git_dir);
    strv_format(warnings,
                "git will not work in the project: its .git file names '%s', which does not name "
                "the project in turn (`git worktree repair` mends a moved worktree)",
                git_dir);
    return NULL;
}

int share_git_locate(const char *project, char **repository, struct strv *warnings, struct err *err)
{
    struct err trouble = {0};
    AUTO_FREE char *found = find_repository(project, warnings, &trouble);
    if (trouble.number) {
        *err = trouble;
        return -1;
    }
    *repository = TAKE(found);
    return 0;
}

/* One working tree of the project. */
struct checkout {
    struct survey *project;
    const char *link;      /* its .git, in the project */
    struct survey *holder; /* the share with its git directory */
    const char *git_dir;   /* in that share */
    struct err *trouble;
};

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
    if (!read_file(checkout->holder->lower, path, MIB, &text, checkout->trouble))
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
    if (replace_line(checkout->project, checkout->link, "gitdir: ", SHARE_GIT, checkout->git_dir,
                     err) < 0)
        return -1;
    if (S_ISREG(mode_of(checkout->holder->lower, back, checkout->trouble)))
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
    if (hidden.count == 0 ||
        !read_file(checkout->holder->lower, path, GIB, &index, checkout->trouble) ||
        !git_index_assume_unchanged(&index, &hidden, &tracked))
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
                          struct err *trouble, struct err *err)
{
    mode_t mode = mode_of(project->lower, link, trouble);
    if (!mode)
        return 0;
    AUTO_FREE char *host_link = path_join(project->share->spec.source, link);
    AUTO_FREE char *top = path_parent(host_link);
    AUTO_FREE char *git_dir =
        S_ISDIR(mode) ? string_copy(host_link) : follow(top, ".git", "gitdir: ", trouble);
    if (!git_dir)
        return 0;
    struct checkout checkout = {project, link, project,
                                path_within(git_dir, project->share->spec.source), trouble};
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
 * its content from the index: see workspace_put_environment. */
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
    struct err trouble = {0};
    if (!project)
        return 0;
    STRV_FOREACH (link, &project->repositories)
        if (adapt_checkout(project, survey_of(shares, surveys, SHARE_REPOSITORY), link, &trouble,
                           err) < 0)
            return -1;
    if (trouble.number) {
        *err = trouble;
        return -1;
    }
    return rules ? write_rules(project, rules, err) : 0;
}
