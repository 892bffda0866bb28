#include "cowfold/git/git_config.h"

#include <string.h>

#include "cowfold/base/buf.h"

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
