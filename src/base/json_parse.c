/* Parsing. A scan ahead of cJSON refuses or rewrites what it would misread. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cowfold/base/file.h"
#include "cowfold/base/json.h"
#include "cowfold/base/text.h"

#define NUMBER_CHARACTERS "0123456789+-.eE"

struct scan {
    const char *at;
    const char *end;
    bool any_bytes;
    size_t values_max;
    char fault[64];
    struct buf clean;    /* what cJSON is given; it has the same lines as the source */
    struct strv numbers; /* the source text of each number, in order */
    size_t next_number;
};

/* The code unit of a \uXXXX escape at `at`, or -1. */
static long code_unit(const char *at, const char *end)
{
    char digits[5] = "";
    if (end - at < 6 || at[0] != '\\' || at[1] != 'u')
        return -1;
    memcpy(digits, at + 2, 4);
    return strspn(digits, "0123456789abcdefABCDEF") == 4 ? strtol(digits, NULL, 16) : -1;
}

static void copy(struct scan *scan, size_t length)
{
    buf_add(&scan->clean, scan->at, length);
    scan->at += length;
}

static const char *scan_escape(struct scan *scan)
{
    if (scan->end - scan->at >= 2 && scan->at[1] && strchr("\"\\/bfnrt", scan->at[1])) {
        copy(scan, 2);
        return NULL;
    }
    long unit = code_unit(scan->at, scan->end);
    if (unit < 0)
        return "a string has a malformed escape (write a backslash as \\\\)";
    if ((unit & 0xfc00) == 0xd800 && (code_unit(scan->at + 6, scan->end) & 0xfc00) == 0xdc00) {
        copy(scan, 12);
    } else if (unit == 0 || (unit & 0xf800) == 0xd800) {
        buf_add_string(&scan->clean, unit == 0 ? JSON_NUL : "\xef\xbf\xbd");
        scan->at += 6;
    } else {
        copy(scan, 6);
    }
    return NULL;
}

static const char *scan_string(struct scan *scan)
{
    copy(scan, 1);
    for (;;) {
        const char *plain = scan->at;
        while (plain < scan->end && *plain != '"' && *plain != '\\' && (unsigned char)*plain >= 32)
            plain++;
        if (!scan->any_bytes && !text_is_utf8(scan->at, (size_t)(plain - scan->at)))
            return "a string is not valid UTF-8";
        copy(scan, (size_t)(plain - scan->at));
        if (scan->at == scan->end)
            return "a string is not closed";
        if (*scan->at == '"') {
            copy(scan, 1);
            return NULL;
        }
        const char *fault =
            *scan->at == '\\' ? scan_escape(scan) : "a string holds a raw control character";
        if (fault)
            return fault;
    }
}

/* Copies a number, or one of true, false and null. */
static const char *scan_word(struct scan *scan)
{
    size_t length = 0;
    while (
        scan->at + length < scan->end && scan->at[length] &&
        (isalpha((unsigned char)scan->at[length]) || strchr(NUMBER_CHARACTERS, scan->at[length])))
        length++;
    if (length == 0)
        return "unexpected character";
    if (!isalpha((unsigned char)*scan->at)) {
        strv_add_owned(&scan->numbers, string_copy_n(scan->at, length));
        /* cJSON takes 007, 1. and -.5, which must not be echoed as they are. */
        const char *digits = scan->numbers.items[scan->numbers.count - 1] + (*scan->at == '-');
        const char *point = strchr(digits, '.');
        if (!isdigit((unsigned char)digits[0]) || (point && !isdigit((unsigned char)point[1])) ||
            (digits[0] == '0' && isdigit((unsigned char)digits[1])))
            return "malformed number";
    }
    copy(scan, length);
    return NULL;
}

/* Returns what is wrong with the text, or NULL. */
static const char *scan_text(struct scan *scan)
{
    size_t values = 0;
    int depth = 0;
    while (scan->at < scan->end) {
        char byte = *scan->at;
        const char *fault = NULL;
        depth += (byte == '[' || byte == '{') - (byte == ']' || byte == '}');
        if (depth > JSON_DEPTH_MAX)
            return "values nest more than 64 deep";
        if ((byte == ',' || byte == '[' || byte == '{') && ++values > scan->values_max) {
            snprintf(scan->fault, sizeof scan->fault, "there are more than %zu values",
                     scan->values_max);
            return scan->fault;
        }
        if (byte == '"')
            fault = scan_string(scan);
        else if (byte && strchr("[]{}:, \t\r\n", byte))
            copy(scan, 1);
        else
            fault = scan_word(scan);
        if (fault)
            return fault;
    }
    return NULL;
}

static int check_keys(const cJSON *object, struct err *err)
{
    AUTO_STRV struct strv keys = {0};
    const cJSON *member;
    cJSON_ArrayForEach (member, object)
        strv_add(&keys, member->string);
    strv_sort(&keys);
    for (size_t i = 1; i < keys.count; i++)
        if (strcmp(keys.items[i - 1], keys.items[i]) == 0)
            return err_set(err, ERR_ARGUMENT, "Give each key once.",
                           "invalid JSON: duplicate key '%.100s'", keys.items[i]);
    return 0;
}

/* NOLINTNEXTLINE(misc-no-recursion): the scan has bounded the depth. */
static int finish(cJSON *value, struct scan *scan, struct err *err)
{
    if (cJSON_IsNumber(value) && scan->next_number < scan->numbers.count) {
        value->valuestring = TAKE(scan->numbers.items[scan->next_number]);
        scan->next_number++;
    }
    if (cJSON_IsObject(value) && !scan->any_bytes && check_keys(value, err) < 0)
        return -1;
    for (cJSON *child = value->child; child; child = child->next)
        if (finish(child, scan, err) < 0)
            return -1;
    return 0;
}

static cJSON *parse(const char *text, size_t length, bool any_bytes, size_t values_max,
                    struct err *err)
{
    struct scan scan = {
        .at = text, .end = text + length, .any_bytes = any_bytes, .values_max = values_max};
    const char *stop = buf_reserve(&scan.clean, length) + length;
    const char *fault = scan_text(&scan);
    AUTO_JSON cJSON *value =
        fault ? NULL
              : cJSON_ParseWithLengthOpts(scan.clean.data, scan.clean.length + 1, &stop, true);
    if (!value) {
        size_t line = 1;
        for (const char *at = scan.clean.data; at < stop && *at; at++)
            line += *at == '\n';
        err_set(err, ERR_ARGUMENT, "Correct the JSON. It takes no comments or trailing commas.",
                "invalid JSON at line %zu: %s", line, fault ? fault : "syntax error");
    } else if (finish(value, &scan, err) < 0) {
        json_release(&value);
    }
    buf_done(&scan.clean);
    strv_done(&scan.numbers);
    return TAKE(value);
}

cJSON *json_parse(const char *text, size_t length, struct err *err)
{
    return json_parse_within(text, length, JSON_VALUES_MAX, err);
}

cJSON *json_parse_within(const char *text, size_t length, size_t values_max, struct err *err)
{
    return parse(text ? text : "", length, false, values_max, err);
}

cJSON *json_parse_own(const char *text, size_t length, struct err *err)
{
    return parse(text ? text : "", length, true, SIZE_MAX, err);
}

cJSON *json_read_file(int dir, const char *path, size_t limit, struct err *err)
{
    AUTO_BUF struct buf text = {0};
    if (file_read(dir, path, limit, &text, err) < 0)
        return NULL;
    cJSON *value = text_strip_bom(&text, err) < 0 ? NULL : json_parse(text.data, text.length, err);
    if (!value)
        err_prefix(err, "%s", path);
    return value;
}
