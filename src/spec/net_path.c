/* The paths of URLs, as rules and requests are compared. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "cowfold/base/text.h"
#include "cowfold/spec/net_rule.h"

#define DECODINGS_MAX 3

/* The byte that %XX at `text` stands for, or -1. */
static int escaped_byte(const char *text, size_t left)
{
    if (left < 3 || text[0] != '%' || !isxdigit((unsigned char)text[1]) ||
        !isxdigit((unsigned char)text[2]))
        return -1;
    return (int)strtol((char[]){text[1], text[2], '\0'}, NULL, 16);
}

static bool respell_escapes(const char *path, size_t length, struct buf *out)
{
    for (size_t i = 0; i < length; i++) {
        bool escaped = path[i] == '%';
        int byte = escaped ? escaped_byte(path + i, length - i) : (unsigned char)path[i];
        if (byte <= 0 || (!escaped && (byte <= ' ' || strchr("?#\x7f", byte))))
            return false;
        if (byte < 0x80 && (!escaped || isalnum(byte) || strchr("-._~", byte)))
            buf_add_char(out, (char)byte);
        else
            buf_format(out, "%%%02X", (unsigned)byte);
        i += escaped ? 2 : 0;
    }
    return true;
}

static void resolve_dots(const char *path, struct buf *out)
{
    while (*path) {
        size_t length = 1 + strcspn(path + 1, "/");
        bool up = length == 3 && text_after(path, "/..");
        bool stays = length == 2 && text_after(path, "/.");
        const char *last = up && out->length ? memrchr(out->data, '/', out->length) : NULL;
        if (last)
            buf_truncate(out, (size_t)(last - out->data));
        if (!up && !stays)
            buf_add(out, path, length);
        else if (!path[length])
            buf_add_char(out, '/');
        path += length;
    }
}

bool net_percent_decode(struct buf *text)
{
    size_t kept = 0;
    for (size_t i = 0; i < text->length; i++) {
        int byte = escaped_byte(text->data + i, text->length - i);
        text->data[kept++] = (char)(byte < 0 ? text->data[i] : byte);
        i += byte < 0 ? 0 : 2;
    }
    bool changed = kept < text->length;
    buf_truncate(text, kept);
    return changed;
}

/* Servers differ: some decode twice, take \ for /, drop ;parameters, trim spaces or accept overlong
 * UTF-8. This reads the path as the laxest of them would. */
static bool could_go_up(const char *path)
{
    AUTO_BUF struct buf text = {0};
    buf_add_string(&text, path);
    for (int round = 0; net_percent_decode(&text); round++)
        if (round == DECODINGS_MAX)
            return true;
    if (strlen(text.data) < text.length || !text_is_utf8(text.data, text.length))
        return true;
    for (const char *dots = text.data; (dots = strstr(dots + 1, ".."));)
        if (strchr("/\\", dots[-1]) && (dots[2] == '\0' || strchr("/\\;?# \t\r\n", dots[2])))
            return true;
    return false;
}

bool net_path_normalise(const char *path, size_t length, struct buf *out)
{
    AUTO_BUF struct buf respelled = {0};
    AUTO_BUF struct buf normal = {0};
    if (length == 0 || path[0] != '/' || !respell_escapes(path, length, &respelled))
        return false;
    resolve_dots(respelled.data, &normal);
    if (could_go_up(buf_text(&normal)))
        return false;
    buf_add(out, normal.data, normal.length);
    return true;
}

bool net_path_is_beneath(const char *path, const char *prefix)
{
    const char *rest = text_after(path, prefix);
    return rest && (*rest == '\0' || *rest == '/' || text_ends_with(prefix, "/"));
}
