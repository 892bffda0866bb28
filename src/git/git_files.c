#include "cowfold/git/git_files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "cowfold/base/buf.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "cowfold/layer/tree_diff.h"

#define BLANKS " \t\r"

/* It ends at a comment, and has neither its quotes nor the blanks around it. */
static char *read_value(const char *text)
{
    AUTO_BUF struct buf value = {0};
    size_t kept = 0;
    text += strspn(text, BLANKS);
    for (bool quoted = false; *text && (quoted || !strchr("#;", *text)); text++) {
        if (*text == '"')
            quoted = !quoted;
        else if (*text == '\\' && text[1])
            buf_add_char(&value, *++text);
        else
            buf_add_char(&value, *text);
        if (quoted || !strchr(BLANKS, *text))
            kept = value.length;
    }
    return string_copy_n(buf_text(&value), kept);
}

char *git_config_value(const char *line, const char *key)
{
    const char *equals = strchr(line, '=');
    if (!equals)
        return NULL;
    /* A section's name may come first on the line. */
    const char *section_end = memrchr(line, ']', (size_t)(equals - line));
    const char *name = section_end ? section_end + 1 : line;
    name += strspn(name, BLANKS);
    if (strncasecmp(name, key, strlen(key)) != 0)
        return NULL;
    const char *after = name + strlen(key);
    return after + strspn(after, BLANKS) == equals ? read_value(equals + 1) : NULL;
}

int git_file_read(int dir, const char *path, struct buf *out, struct err *err)
{
    AUTO_CLOSE int fd = tree_node_open(&(struct tree_node){.layer = dir}, path, err);
    if (fd >= 0)
        return file_read_fd(fd, path, GIB, out, err);
    return err->code == ERR_ARGUMENT || err->number == ENXIO || path_is_absent(err->number) ? 0
                                                                                            : -1;
}

int git_file_lines(const char *directory, const char *name, struct strv *lines, struct err *err)
{
    AUTO_BUF struct buf text = {0};
    AUTO_CLOSE int dir = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (dir < 0)
        return path_is_absent(errno) ? 0 : err_errno(err, NULL, "cannot open '%s'", directory);
    if (git_file_read(dir, name, &text, err) < 0)
        return err_prefix(err, "in '%s'", directory);
    strv_split(lines, buf_text(&text), "\r\n");
    return 0;
}

static int resolve_from(const char *base, const char *path, char **resolved, struct err *err)
{
    AUTO_FREE char *whole = path[0] == '/' ? string_copy(path) : path_join(base, path);
    *resolved = realpath(whole, NULL);
    return *resolved || path_is_absent(errno) ? 0
                                              : err_errno(err, NULL, "cannot examine '%s'", whole);
}

int git_file_follow(const char *directory, const char *name, const char *prefix, char **target,
                    struct err *err)
{
    AUTO_STRV struct strv lines = {0};
    if (git_file_lines(directory, name, &lines, err) < 0)
        return -1;
    const char *path = lines.count ? text_after(lines.items[0], prefix) : NULL;
    return path ? resolve_from(directory, path, target, err) : 0;
}

/* 1 or 0. */
static int is_submodule_of(const char *git_dir, const char *project, struct err *err)
{
    AUTO_STRV struct strv lines = {0};
    if (git_file_lines(git_dir, "config", &lines, err) < 0)
        return -1;
    STRV_FOREACH (line, &lines) {
        AUTO_FREE char *value = git_config_value(line, "worktree");
        AUTO_FREE char *tree = NULL;
        if (value && resolve_from(git_dir, value, &tree, err) < 0)
            return -1;
        if (text_equal(tree, project))
            return 1;
    }
    return 0;
}

/* A project may be hostile, and its .git file can name any directory. So the answer rests only on
 * files outside the project, which must name it in turn. */
int git_locate_repository(const char *project, char **repository, struct strv *warnings,
                          struct err *err)
{
    AUTO_FREE char *link = path_join(project, ".git");
    AUTO_FREE char *git_dir = NULL;
    AUTO_FREE char *back = NULL;
    AUTO_FREE char *common = NULL;
    if (git_file_follow(project, ".git", "gitdir: ", &git_dir, err) < 0)
        return -1;
    if (!git_dir || path_within(git_dir, project))
        return 0;
    if (git_file_follow(git_dir, "gitdir", "", &back, err) < 0 ||
        (text_equal(back, link) && git_file_follow(git_dir, "commondir", "", &common, err) < 0))
        return -1;
    if (common && path_within(git_dir, common)) {
        *repository = TAKE(common);
        return 0;
    }
    int submodule = is_submodule_of(git_dir, project, err);
    if (submodule > 0)
        *repository = TAKE(git_dir);
    else if (submodule == 0)
        strv_format(warnings,
                    "git will not work in the project: its .git file names '%s', which does not "
                    "name the project in turn (`git worktree repair` mends a moved worktree)",
                    git_dir);
    return submodule < 0 ? -1 : 0;
}
