#include "cowfold/git/git_trust.h"

#include <string.h>

#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "cowfold/git/git_config.h"
#include "cowfold/git/git_jail.h"

/* What git cannot read, or cannot be asked about, proves nothing. */
static int unproven(const struct err *err)
{
    return err->code == ERR_ARGUMENT || err->code == ERR_NOT_FOUND ? 0 : -1;
}

static int is_submodule_of(const char *git_dir, const char *project, struct err *err)
{
    AUTO_STRV struct strv lines = {0};
    AUTO_STRV struct strv settings = {0};
    AUTO_BUF struct buf text = {0};
    if (git_file_lines(git_dir, "config", &lines, err) < 0)
        return -1;
    STRV_FOREACH (line, &lines)
        buf_format(&text, "%s\n", line);
    if (git_config_parse(&text, &settings, err) < 0)
        return unproven(err);
    STRV_FOREACH (setting, &settings) {
        const char *value = git_config_value(setting, "core.worktree");
        AUTO_FREE char *tree = NULL;
        if (value && git_file_resolve(git_dir, value, &tree, err) < 0)
            return -1;
        if (text_equal(tree, project))
            return 1;
    }
    return 0;
}

int git_trust_repository(const char *project, const struct git_checkout *checkout, struct err *err)
{
    AUTO_FREE char *link = path_join(project, ".git");
    AUTO_FREE char *back = NULL;
    if (path_within(checkout->git_dir, project) ||
        !path_within(checkout->git_dir, checkout->common))
        return 0;
    if (text_equal(checkout->git_dir, checkout->common))
        return is_submodule_of(checkout->git_dir, project, err);
    if (git_file_follow(checkout->git_dir, "gitdir", "", &back, err) < 0)
        return -1;
    return text_equal(back, link);
}

int git_trust_alternate(const struct git_checkout *checkout, const struct strv *alternates,
                        const char *objects, struct err *err)
{
    AUTO_JAIL struct git_jail all = GIT_JAIL_NOBODY;
    AUTO_JAIL struct git_jail alone = GIT_JAIL_NOBODY;
    AUTO_BUF struct buf commits = {0};
    AUTO_BUF struct buf types = {0};
    git_jail_mount(&all, checkout->common, checkout->common);
    STRV_FOREACH (alternate, alternates)
        git_jail_mount(&all, alternate, alternate);
    git_jail_set(&all, "GIT_DIR", checkout->git_dir);
    git_jail_set(&all, "GIT_WORK_TREE", GIT_JAIL_SCRATCH);
    git_jail_mount(&alone, checkout->common, checkout->common);
    git_jail_mount(&alone, "/borrowed/objects", objects);
    strv_put_all(&alone.env, &all.env);
    git_jail_set(&alone, "GIT_OBJECT_DIRECTORY", "/borrowed/objects");
    if (git_jail_run(&all, GIT_ARGS("rev-list", "--all", "-n", "5000"), NULL, &commits, err) < 0 ||
        git_jail_run(&alone, GIT_ARGS("cat-file", "--batch-check"), &commits, &types, err) < 0)
        return unproven(err);
    return strstr(buf_text(&types), " commit ") != NULL;
}
