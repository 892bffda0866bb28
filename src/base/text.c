#include "cowfold/base/text.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

bool text_equal(const char *left, const char *right)
{
    return left && right ? strcmp(left, right) == 0 : left == right;
}

const char *text_after(const char *text, const char *prefix)
{
    size_t length = strlen(prefix);
    return strncmp(text, prefix, length) == 0 ? text + length : NULL;
}

bool text_ends_with(const char *text, const char *suffix)
{
    size_t length = strlen(text);
    return length >= strlen(suffix) && strcmp(text + length - strlen(suffix), suffix) == 0;
}

static size_t announced_length(unsigned char lead)
{
    if (lead < 0x80)
        return 1;
    if (lead < 0xc2 || lead > 0xf4)
        return 0;
    return lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
}

size_t text_char_length(const char *data, size_t length)
{
    const unsigned char *bytes = (const unsigned char *)data;
    size_t needed = length ? announced_length(bytes[0]) : 0;
    if (needed <= 1)
        return needed;
    if (needed > length)
        return 0;
    for (size_t i = 1; i < needed; i++)
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
    bool overlong = (bytes[0] == 0xe0 && bytes[1] < 0xa0) || (bytes[0] == 0xf0 && bytes[1] < 0x90);
    bool surrogate = bytes[0] == 0xed && bytes[1] > 0x9f;
    bool too_high = bytes[0] == 0xf4 && bytes[1] > 0x8f;
    return overlong || surrogate || too_high ? 0 : needed;
}

#define HIGH_BITS UINT64_C(0x8080808080808080)

bool text_is_utf8(const char *data, size_t length)
{
    for (size_t at = 0, step; at < length; at += step) {
        uint64_t word = HIGH_BITS;
        if (length - at >= sizeof word)
            memcpy(&word, data + at, sizeof word);
        step = word & HIGH_BITS ? text_char_length(data + at, length - at) : sizeof word;
        if (step == 0)
            return false;
    }
    return true;
}

size_t text_whole_length(const char *data, size_t length)
{
    for (size_t back = 1; back <= 3 && back <= length; back++) {
        unsigned char byte = (unsigned char)data[length - back];
        if ((byte & 0xc0) != 0x80)
            return announced_length(byte) > back ? length - back : length;
    }
    return length;
}

static bool is_control(const unsigned char *bytes, size_t length)
{
    if (length == 1)
        return bytes[0] < 0x20 || bytes[0] == 0x7f;
    if (length == 2)
        return bytes[0] == 0xc2 && bytes[1] < 0xa0;
    /* U+2028 to U+202E and U+2066 to U+2069 break lines or reorder what is shown. */
    return length == 3 && bytes[0] == 0xe2 &&
           ((bytes[1] == 0x80 && bytes[2] >= 0xa8 && bytes[2] <= 0xae) ||
            (bytes[1] == 0x81 && bytes[2] >= 0xa6 && bytes[2] <= 0xa9));
}

char *text_printable(const char *text)
{
    struct buf out = {0};
    for (size_t left = strlen(text), step; left > 0; text += step, left -= step) {
        step = text_char_length(text, left);
        if (step == 0 || is_control((const unsigned char *)text, step)) {
            buf_format(&out, "\\x%02x", (unsigned char)*text);
            step = 1;
        } else {
            buf_add(&out, text, step);
        }
    }
    return buf_take(&out);
}

char *text_shell_word(const char *text)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789@+:,./_-";
    if (*text && !text[strspn(text, plain)])
        return string_copy(text);
    struct buf out = {0};
    buf_add_char(&out, '\'');
    /* fish reads a backslash even between single quotes. */
    for (; *text; text++)
        buf_format(&out, strchr("'\\", *text) ? "'\\%c'" : "%c", *text);
    buf_add_char(&out, '\'');
    return buf_take(&out);
}

int text_strip_bom(struct buf *text, struct err *err)
{
    const char *data = buf_text(text);
    if (text_after(data, "\xff\xfe") || text_after(data, "\xfe\xff"))
        return err_set(err, ERR_ARGUMENT, "Save it as UTF-8.", "the file is UTF-16");
    if (strlen(data) != text->length)
        return err_set(err, ERR_ARGUMENT, "Save it as UTF-8 text.", "the file holds a NUL byte");
    if (text_after(data, "\xef\xbb\xbf"))
        buf_drop_front(text, 3);
    return 0;
}

static const char base64_digits[] =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

void text_base64_encode(struct buf *out, const void *data, size_t length)
{
    const unsigned char *bytes = data;
    size_t size = (length + 2) / 3 * 4;
    char *digits = buf_reserve(out, size);
    for (size_t at = 0; at < length; at += 3, digits += 4) {
        size_t left = length - at;
        uint32_t group = (uint32_t)bytes[at] << 16 | (left > 1 ? (uint32_t)bytes[at + 1] << 8 : 0) |
                         (left > 2 ? bytes[at + 2] : 0U);
        digits[0] = base64_digits[group >> 18];
        digits[1] = base64_digits[(group >> 12) & 63];
        digits[2] = (char)(left > 1 ? base64_digits[(group >> 6) & 63] : '=');
        digits[3] = (char)(left > 2 ? base64_digits[group & 63] : '=');
    }
    buf_commit(out, size);
}

bool text_base64_decode(struct buf *out, const char *data, size_t length)
{
    unsigned char values[256] = {['-'] = 63, ['_'] = 64}; /* one more than each digit's, or 0 */
    for (unsigned char i = 0; i < 64; i++)
        values[(unsigned char)base64_digits[i]] = (unsigned char)(i + 1);
    char *bytes = buf_reserve(out, length / 4 * 3 + 2);
    size_t count = 0;
    uint32_t group = 0;
    unsigned bits = 0;
    bool padded = false;
    size_t at = 0;
    for (; at < length; at++) {
        unsigned char digit = (unsigned char)data[at];
        if (!values[digit] && (digit == '=' || isspace(digit))) {
            padded |= digit == '=';
            continue;
        }
        if (!values[digit] || padded)
            break;
        group = group << 6 | (values[digit] - 1U);
        bits += 6;
        if (bits >= 8) {
            bits -= 8;
            bytes[count++] = (char)(group >> bits);
        }
    }
    buf_commit(out, count);
    return at == length && bits != 6;
}

struct unit {
    const char *names; /* each followed by a space */
    int64_t scale;
};

/* Reads a decimal number and its unit, adds their product to *total, and returns the rest. */
static const char *add_quantity(const char *text, const struct unit *units, double *total)
{
    size_t digits = strspn(text, "0123456789.");
    AUTO_FREE char *numeral = string_copy_n(text, digits);
    char *end;
    double number = strtod(numeral, &end);
    if (digits == 0 || *end)
        return NULL;
    text += digits + strspn(text + digits, " ");
    size_t letters = 0;
    while (isalpha((unsigned char)text[letters]))
        letters++;
    for (; units->names; units++)
        for (const char *name = units->names; *name; name = strchr(name, ' ') + 1)
            if (strncasecmp(name, text, letters) == 0 && name[letters] == ' ') {
                *total += number * (double)units->scale;
                return *total < 9e15 ? text + letters : NULL;
            }
    return NULL;
}

bool text_parse_size(const char *text, int64_t *bytes)
{
    static const struct unit units[] = {
        {" b ", 1},
        {"k kb ki kib ", KIB},
        {"m mb mi mib ", MIB},
        {"g gb gi gib ", GIB},
        {"t tb ti tib ", 1024 * GIB},
        {0},
    };
    double total = 0;
    text = add_quantity(text, units, &total);
    if (!text || *text)
        return false;
    *bytes = (int64_t)total;
    return true;
}

bool text_parse_duration(const char *text, int64_t *milliseconds)
{
    static const struct unit units[] = {
        {" s sec ", 1000}, {"ms ", 1}, {"m min ", 60000}, {"h ", 3600000}, {"d ", 86400000}, {0},
    };
    double total = 0;
    do
        text = add_quantity(text, units, &total);
    while (text && *text);
    if (!text)
        return false;
    /* Zero means no limit, so a tiny duration must not round down to it. */
    *milliseconds = total > 0 && total < 1 ? 1 : (int64_t)total;
    return true;
}

bool text_parse_integer(const char *text, int64_t *value)
{
    char *end;
    errno = 0;
    long long number = strtoll(text, &end, 10);
    if (errno || end == text || *end || isspace((unsigned char)*text))
        return false;
    *value = number;
    return true;
}

char *text_size(int64_t bytes)
{
    static const char *const names[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    double value = (double)bytes;
    size_t unit = 0;
    for (; value >= 1024 && unit + 1 < COUNT(names); unit++)
        value /= 1024;
    return string_format("%.*f %s", value == (double)(int64_t)value ? 0 : 1, value, names[unit]);
}

size_t text_distance(const char *left, const char *right)
{
    enum {
        LONGEST = 128
    };
    size_t row[LONGEST + 1];
    size_t width = strnlen(right, LONGEST);
    for (size_t j = 0; j <= width; j++)
        row[j] = j;
    for (size_t i = 0; i < LONGEST && left[i]; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 0; j < width; j++) {
            bool same = tolower((unsigned char)left[i]) == tolower((unsigned char)right[j]);
            size_t replace = diagonal + !same;
            size_t shift = (row[j] < row[j + 1] ? row[j] : row[j + 1]) + 1;
            diagonal = row[j + 1];
            row[j + 1] = replace < shift ? replace : shift;
        }
    }
    return row[width];
}

uint64_t text_hash(uint64_t hash, const char *text)
{
    for (; *text; text++)
        hash = (hash ^ (unsigned char)*text) * 0x100000001b3U; /* FNV-1a */
    return hash;
}
