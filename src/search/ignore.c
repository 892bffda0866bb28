/* The rules of gitignore(5), for an image that may have no git. */
#include <fcntl.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/glob.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "cowfold/git/git_index.h"
#include "cowfold/spec/mount_settings.h"
#include "search.h"

#define FILE_MOST ((size_t)128 << 20)
#define WILD "*?[]\\"

struct rule {
    char *pattern;
    size_t plain; /* the length of its start that has no wildcard */
    char last;    /* that a match must end in, or 0 */
    bool anchored;
    bool only_dirs;
    bool negated;
};

static bool read_regular(const char *dir, const char *name, int flags, struct buf *text)
{
    AUTO_FREE char *path = path_join(dir, name);
    AUTO_CLOSE int file = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC | flags);
    struct stat status;
    return file >= 0 && fstat(file, &status) == 0 && S_ISREG(status.st_mode) &&
           file_read_fd(file, name, FILE_MOST, text, &(struct err){0}) == 0;
}

static void add_rule(struct ignore *ignore, char *line)
{
    struct rule rule = {.negated = *line == '!'};
    if (*line == '#')
        return;
    line += rule.negated;
    size_t length = strlen(line) - text_ends_with(line, "\r");
    while (length && line[length - 1] == ' ' && (length < 2 || line[length - 2] != '\\'))
        length--;
    rule.only_dirs = length && line[length - 1] == '/';
    line[length - rule.only_dirs] = '\0';
    rule.anchored = strchr(line, '/') != NULL;
    line += *line == '/';
    if (!*line)
        return;
    /* To git, that ending means what is in a directory, and not the directory. */
    rule.pattern = string_format("%s%s", line, text_ends_with(line, "/**") ? "/*" : "");
    rule.plain = strcspn(line, WILD);
    if (!strchr(WILD, line[strlen(line) - 1]))
        rule.last = line[strlen(line) - 1];
    buf_add(&ignore->rules, &rule, sizeof rule);
}

static bool add_rules(struct ignore *ignore, const char *dir, const char *name, int flags)
{
    AUTO_BUF struct buf text = {0};
    if (!read_regular(dir, name, flags, &text) || text_strip_bom(&text, &(struct err){0}) < 0)
        return false;
    for (char *rest = text.data; rest;)
        add_rule(ignore, strsep(&rest, "\n"));
    return true;
}

/* Where a file in `dir` such as "gitdir: PATH" leads, or `otherwise`. */
static char *follow(const char *dir, const char *name, const char *prefix, const char *otherwise)
{
    AUTO_BUF struct buf text = {0};
    if (!read_regular(dir, name, 0, &text) || !text_after(buf_text(&text), prefix))
        return string_copy(otherwise);
    buf_truncate(&text, strcspn(buf_text(&text), "\r\n"));
    const char *target = buf_text(&text) + strlen(prefix);
    return *target == '/' ? string_copy(target) : path_join(dir, target);
}

static void enter_repository(struct ignore *ignore, const char *path)
{
    AUTO_FREE char *usual = path_join(path, ".git");
    AUTO_FREE char *own = follow(path, ".git", "gitdir: ", usual);
    AUTO_FREE char *common = follow(own, "commondir", "", own);
    AUTO_BUF struct buf index = {0};
    const char *home = getenv("HOME");
    *ignore = (struct ignore){.top = ignore, .start = ignore->start};
    if (!add_rules(ignore, SHARE_GIT_RULES, "exclude", 0) && home)
        add_rules(ignore, home, ".config/git/ignore", 0);
    add_rules(ignore, common, "info/exclude", 0);
    if (read_regular(own, "index", 0, &index))
        git_index_paths(&index, &ignore->tracked);
}

void ignore_enter(struct ignore *ignore, const struct ignore *outer, const char *path,
                  const struct strv *names)
{
    AUTO_FREE char *git = names ? NULL : path_join(path, ".git");
    *ignore = (struct ignore){.outer = outer, .start = *path ? strlen(path) + 1 : 0};
    if (!outer || (names ? strv_contains(names, ".git") : access(git, F_OK) == 0)) {
        enter_repository(ignore, path);
    } else {
        ignore->top = outer->top;
        ignore->all = ignore_names(outer, path, true);
    }
    if (!names || strv_contains(names, ".gitignore"))
        add_rules(ignore, path, ".gitignore", O_NOFOLLOW);
}

void ignore_done(struct ignore *ignore)
{
    for (size_t at = 0; at < ignore->rules.length; at += sizeof(struct rule))
        free(((struct rule *)(ignore->rules.data + at))->pattern);
    buf_done(&ignore->rules);
    strv_done(&ignore->tracked);
}

bool ignore_names(const struct ignore *ignore, const char *path, bool is_dir)
{
    const char *name = path_name(path);
    char last = name[strlen(name) - 1];
    if (ignore->all || text_equal(name, ".git"))
        return true;
    for (; ignore; ignore = ignore->outer)
        for (size_t i = ignore->rules.length / sizeof(struct rule); i-- > 0;) {
            const struct rule *rule = (const struct rule *)ignore->rules.data + i;
            const char *subject = rule->anchored ? path + ignore->start : name;
            /* The cheap tests settle nearly every pair of a rule and a file. */
            if ((rule->only_dirs && !is_dir) || (rule->last && rule->last != last) ||
                strncmp(rule->pattern, subject, rule->plain) != 0)
                continue;
            if (rule->anchored ? glob_match(rule->pattern, subject)
                               : fnmatch(rule->pattern, subject, 0) == 0)
                return !rule->negated;
        }
    return false;
}

bool ignore_is_tracked(const struct ignore *ignore, const char *path, bool is_dir)
{
    const struct strv *tracked = &ignore->top->tracked;
    AUTO_FREE char *key = string_format("%s%s", path + ignore->top->start, is_dir ? "/" : "");
    size_t low = 0;
    for (size_t high = tracked->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (strcmp(tracked->items[middle], key) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    const char *rest = low < tracked->count ? text_after(tracked->items[low], key) : NULL;
    return rest && (is_dir || !*rest);
}
