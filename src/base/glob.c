#include "cowfold/base/glob.h"

#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

enum slack {
    SLACK_NONE,
    SLACK_PATH,    /* the path may go on when the pattern has ended */
    SLACK_PATTERN, /* and the reverse */
};

static const char *first_name(const char *at)
{
    while (*at == '/' || (at[0] == '.' && (at[1] == '/' || !at[1])))
        at++;
    return at;
}

static const char *next_name(const char *at)
{
    return first_name(strchrnul(at, '/'));
}

static bool is_any_depth(const char *pattern)
{
    return pattern[0] == '*' && pattern[1] == '*' && (pattern[2] == '/' || !pattern[2]);
}

static bool name_matches(const char *pattern, const char *path)
{
    char wanted[PATH_MAX], name[NAME_MAX + 1];
    snprintf(wanted, sizeof wanted, "%.*s", (int)strcspn(pattern, "/"), pattern);
    snprintf(name, sizeof name, "%.*s", (int)strcspn(path, "/"), path);
    return fnmatch(wanted, name, 0) == 0;
}

/* Only the latest `**` is ever retried: whatever an earlier one could take, it can take too. */
static bool match(const char *pattern, const char *path, enum slack slack)
{
    const char *retry_pattern = NULL;
    const char *retry_path = NULL;
    pattern = first_name(pattern);
    path = first_name(path);
    for (;;) {
        if (is_any_depth(pattern)) {
            retry_pattern = pattern = next_name(pattern);
            retry_path = path;
        } else if (!*path) {
            return !*pattern || slack == SLACK_PATTERN;
        } else if (!*pattern && slack == SLACK_PATH) {
            return true;
        } else if (*pattern && name_matches(pattern, path)) {
            pattern = next_name(pattern);
            path = next_name(path);
        } else if (retry_pattern) {
            pattern = retry_pattern;
            path = retry_path = next_name(retry_path);
        } else {
            return false;
        }
    }
}

bool glob_match(const char *pattern, const char *path)
{
    return match(pattern, path, SLACK_NONE);
}

bool glob_covers(const char *pattern, const char *path)
{
    return match(pattern, path, SLACK_PATH);
}

bool glob_may_enter(const char *pattern, const char *directory)
{
    return match(pattern, directory, SLACK_PATTERN);
}
