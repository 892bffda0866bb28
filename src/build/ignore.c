#include "ignore.h"

#include <string.h>

#include "cowfold/base/glob.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"

#define BLANKS " \t\r"

/* To Docker, two stars at the start of a name also span directories, and at the end of a pattern
 * they need something to match. */
static char *translate(char sign, const char *pattern)
{
    AUTO_STRV struct strv names = {0};
    struct buf rule = {0};
    strv_split(&names, pattern, "/");
    buf_add_char(&rule, sign);
    STRV_FOREACH (name, &names)
        if (text_after(name, "**") && (name[2] || !name_at[1]))
            buf_format(&rule, "/**/%s", name + 1);
        else
            buf_format(&rule, "/%s", name);
    return buf_take(&rule);
}

void ignore_parse(const char *text, struct strv *rules)
{
    AUTO_STRV struct strv lines = {0};
    strv_split(&lines, text, "\n");
    STRV_FOREACH (line, &lines) {
        for (char *end = line + strlen(line); end > line && strchr(BLANKS, end[-1]);)
            *--end = '\0';
        const char *start = line + strspn(line, BLANKS);
        bool shows = *start == '!';
        start += shows + strspn(start + shows, BLANKS);
        AUTO_FREE char *pattern = path_tidy(start);
        if (*line != '#' && pattern && pattern[strspn(pattern, "/")])
            strv_add_owned(rules, translate(shows ? '+' : '-', pattern));
    }
}

bool ignore_hides(const struct strv *rules, const char *path)
{
    for (size_t i = rules->count; *path && i-- > 0;)
        if (glob_covers(rules->items[i] + 1, path))
            return *rules->items[i] == '-';
    return false;
}

bool ignore_may_show(const struct strv *rules, const char *directory)
{
    for (size_t i = rules->count; i-- > 0;) {
        const char *rule = rules->items[i];
        if (*rule == '-' ? glob_covers(rule + 1, directory)
                         : glob_may_enter(rule + 1, directory) || glob_covers(rule + 1, directory))
            return *rule == '+';
    }
    return false;
}
