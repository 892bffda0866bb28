#include "challenge.h"

#include <string.h>

#include "cowfold/base/buf.h"

#define BLANKS " \t"

void challenge_done(struct challenge *challenge)
{
    string_set(&challenge->realm, NULL);
    string_set(&challenge->service, NULL);
    challenge->basic = false;
}

/* Reads a bare word or a quoted string, and returns what follows it. */
static const char *read_value(const char *text, struct buf *value)
{
    if (*text != '"') {
        buf_add(value, text, strcspn(text, "," BLANKS));
        return text + value->length;
    }
    for (text++; *text && *text != '"'; text++) {
        text += text[0] == '\\' && text[1];
        buf_add_char(value, *text);
    }
    return text + (*text == '"');
}

void challenge_add(struct challenge *challenge, const char *header)
{
    bool in_bearer = false;
    while (*(header += strspn(header, "," BLANKS))) {
        AUTO_FREE char *word = string_copy_n(header, strcspn(header, "=," BLANKS));
        header += strlen(word);
        header += strspn(header, BLANKS);
        /* A word with no value starts the next challenge. */
        if (*header != '=') {
            in_bearer = strcasecmp(word, "bearer") == 0 && !challenge->realm;
            challenge->basic |= strcasecmp(word, "basic") == 0;
            continue;
        }
        AUTO_BUF struct buf value = {0};
        header = read_value(header + 1 + strspn(header + 1, BLANKS), &value);
        if (in_bearer && strcasecmp(word, "realm") == 0)
            string_set(&challenge->realm, buf_text(&value));
        if (in_bearer && strcasecmp(word, "service") == 0)
            string_set(&challenge->service, buf_text(&value));
    }
}
