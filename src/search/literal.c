/* Text that every match of a pattern must hold. PCRE2 skips quickly only to a pattern's start, so
 * without this \w+_test tries every word. Whatever is not plainly understood yields nothing. */
#include <ctype.h>
#include <string.h>

#include "cowfold/base/text.h"
#include "search.h"

/* The closing bracket of the class that opens at `at`, or NULL. */
static const char *end_of_class(const char *at)
{
    at += 1 + (at[1] == '^');
    for (at += *at == ']'; *at && *at != ']'; at++) {
        size_t name = text_after(at, "[:") ? strspn(at + 2, "^abcdefghijklmnopqrstuvwxyz") : 0;
        if (name && text_after(at + 2 + name, ":]"))
            at += name + 3;
        else if (*at == '[' || (*at == '\\' && strchr("QEc", *++at)))
            return NULL;
    }
    return *at ? at : NULL;
}

/* The last byte of the item at `at`, or NULL. Sets `plain` if the item stands for that byte. */
static const char *end_of_item(const char *at, bool *plain)
{
    *plain = *at == '\\' ? ispunct((unsigned char)at[1]) != 0 : !strchr("^$.|()[?*+{", *at);
    if (*at == '\\')
        return *plain || (at[1] && strchr("wWdDsSbBt", at[1])) ? at + 1 : NULL;
    if (*at == '(' && (at[1] == '*' || (at[1] == '?' && at[2] != ':')))
        return NULL;
    return *at == '[' ? end_of_class(at) : *at == '{' ? at + strspn(at + 1, "0123456789, \t}") : at;
}

char *literal_required(const char *pattern)
{
    AUTO_FREE char *longest = string_copy("");
    AUTO_BUF struct buf run = {0};
    int depth = 0;
    bool plain;
    for (const char *at = pattern;; at++) {
        char first = *at;
        if (first && (!(at = end_of_item(at, &plain)) || (first == '|' && depth == 0)))
            return NULL;
        depth += (first == '(') - (first == ')');
        if (first && plain && depth == 0 && (!at[1] || !strchr("?*{", at[1]))) {
            buf_add_char(&run, *at);
            continue;
        }
        if (run.length > strlen(longest))
            string_set(&longest, run.data);
        buf_truncate(&run, 0);
        if (!first)
            return strlen(longest) > 1 ? TAKE(longest) : NULL;
    }
}
