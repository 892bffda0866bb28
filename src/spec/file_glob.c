#include "cowfold/spec/file_glob.h"

#include <fnmatch.h>
#include <limits.h>
#include <string.h>

#include "cowfold/base/glob.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "cowfold/spec/settings.h"

#define CHOICES_MOST 256

/* Finds the group that closes first, and sets `ends` to the comma or brace after each choice.
 * Returns its opening brace, or NULL. As in a shell, braces with no comma are only text. */
static const char *find_group(const char *glob, struct buf *ends)
{
    AUTO_BUF struct buf marks = {0};
    for (const char *at = glob; *at; at++) {
        if (*at == '\\' && at[1])
            at++;
        else if (*at == '{' || (*at == ',' && marks.length))
            buf_add(&marks, &at, sizeof at);
        else if (*at == '}' && marks.length) {
            const char **first = (const char **)marks.data;
            const char **end = first + marks.length / sizeof at;
            const char **open = end - 1;
            while (**open != '{')
                open--;
            if (open + 1 < end) {
                buf_add(ends, open + 1, (size_t)(end - open - 1) * sizeof at);
                buf_add(ends, &at, sizeof at);
                return *open;
            }
            buf_truncate(&marks, marks.length - sizeof at);
        }
    }
    return NULL;
}

/* Adds a glob for each choice of one group. Returns false if there is no group. */
static bool split_group(const char *glob, struct strv *globs)
{
    AUTO_BUF struct buf found = {0};
    const char *open = find_group(glob, &found);
    const char **ends = (const char **)found.data;
    size_t count = found.length / sizeof *ends;
    for (size_t i = 0; open && i < count; i++) {
        const char *start = (i ? ends[i - 1] : open) + 1;
        strv_format(globs, "%.*s%.*s%s", (int)(open - glob), glob, (int)(ends[i] - start), start,
                    ends[count - 1] + 1);
    }
    return open != NULL;
}

int file_glob_expand(const char *glob, struct strv *globs, struct err *err)
{
    AUTO_STRV struct strv pending = {0};
    /* A file's name may have braces too. */
    strv_add(globs, glob);
    if (strlen(glob) < PATH_MAX)
        split_group(glob, &pending);
    for (size_t count = 0; pending.count > 0;) {
        AUTO_FREE char *next = strv_pop(&pending);
        if (split_group(next, &pending))
            continue;
        if (++count > CHOICES_MOST)
            return err_set(err, ERR_ARGUMENT, "Use * or [...] in place of some braces.",
                           "the glob stands for more than %d patterns", CHOICES_MOST);
        strv_add(globs, next);
    }
    return 0;
}

static bool selects(const char *glob, const char *dir, const char *path)
{
    const char *from_workspace = text_after(glob, WORKSPACE "/");
    if (from_workspace) {
        AUTO_FREE char *whole = string_format("%s/%s", dir, path);
        return glob_match(from_workspace, whole);
    }
    return strchr(glob, '/') ? glob_match(glob, path) : fnmatch(glob, path_name(path), 0) == 0;
}

bool file_glob_selects(const struct strv *globs, const char *dir, const char *path)
{
    STRV_FOREACH (glob, globs)
        if (selects(glob, dir, path))
            return true;
    return globs->count == 0;
}
