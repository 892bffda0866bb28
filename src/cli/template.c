/* The text is interpreted as it is read. A branch that is not taken is read with no dot, which
 * checks its syntax and prints nothing. */
#include "template.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cowfold/base/text.h"
#include "output.h"
#include "template_functions.h"

#define DEPTH_MAX 32
#define OUTPUT_MAX (16 * MIB)
#define SPACE " \t\r\n"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"
#define HINT "See FORMATS AND FILTERS in cowfold(1)."

struct reader {
    const char *at;
    const cJSON *row;
    cJSON *variables;
    bool heading; /* each field stands for its own title */
    int depth;
    struct buf out;
    struct err *err;
};

static int fail(const struct reader *reader, const char *expected)
{
    return err_set(reader->err, ERR_ARGUMENT, HINT, "expected %s at %s%.20s%s", expected,
                   *reader->at ? "'" : "the end", reader->at, *reader->at ? "'" : "");
}

static bool take(struct reader *reader, const char *token)
{
    reader->at += strspn(reader->at, SPACE);
    const char *rest = text_after(reader->at, token);
    if (!rest || (strchr(LETTERS, *token) && strspn(rest, LETTERS)))
        return false;
    reader->at = rest;
    return true;
}

static char *take_name(struct reader *reader)
{
    size_t length = strspn(reader->at, LETTERS);
    reader->at += length;
    return string_copy_n(reader->at - length, length);
}

static bool at_boundary(struct reader *reader)
{
    reader->at += strspn(reader->at, SPACE);
    return !*reader->at || strchr("|)}", *reader->at) || text_after(reader->at, "-}}");
}

static int close_action(struct reader *reader)
{
    if (take(reader, "-}}"))
        reader->at += strspn(reader->at, SPACE);
    else if (!take(reader, "}}"))
        return fail(reader, "}}");
    return 0;
}

static cJSON *read_string(struct reader *reader)
{
    const char *start = reader->at;
    const char *end = start + 1;
    while (*end && *end != *start)
        end += *start == '"' && *end == '\\' && end[1] ? 2 : 1;
    if (!*end) {
        fail(reader, "a whole string");
        return NULL;
    }
    reader->at = end + 1;
    if (*start == '"')
        return json_parse(start, (size_t)(reader->at - start), reader->err);
    AUTO_FREE char *raw = string_copy_n(start + 1, (size_t)(end - start - 1));
    return cJSON_CreateString(raw);
}

static cJSON *member(const struct reader *reader, const cJSON *object, const char *name)
{
    AUTO_STRV struct strv known = {0};
    const cJSON *each;
    if (json_get(object, name))
        return json_copy(json_get(object, name));
    if (text_equal(object->string, "Labels"))
        return cJSON_CreateNull();
    if (!cJSON_IsObject(object)) {
        err_set(reader->err, ERR_ARGUMENT, "Test for it first, with {{if ...}}.",
                "there is no .%s, since .%s has no fields", name,
                object->string ? object->string : "");
        return NULL;
    }
    cJSON_ArrayForEach (each, object)
        if (!text_equal(each->string, TEMPLATE_LABELS))
            strv_add(&known, each->string);
    args_unknown("field", name, &known, reader->err);
    return NULL;
}

static cJSON *title_of(const char *field)
{
    AUTO_BUF struct buf title = {0};
    for (const char *at = field; *at; at++) {
        bool small = *at >= 'a';
        if (at > field && !small && at[-1] >= 'a')
            buf_add_char(&title, ' ');
        buf_add_char(&title, (char)(small ? *at - 'a' + 'A' : *at));
    }
    return cJSON_CreateString(buf_text(&title));
}

/* The one method that Docker's rows have: .Label "KEY". */
static cJSON *read_label(struct reader *reader, const cJSON *dot)
{
    AUTO_JSON cJSON *key = read_string(reader);
    if (!key || reader->heading)
        return TAKE(key);
    const char *value = json_string(json_get(dot, TEMPLATE_LABELS), key->valuestring);
    return cJSON_CreateString(value ? value : "");
}

/* Follows .A.B from `start`, which it takes over. */
static cJSON *read_fields(struct reader *reader, cJSON *start, bool live)
{
    AUTO_JSON cJSON *value = start;
    while (value && *reader->at == '.' && strspn(reader->at + 1, LETTERS)) {
        reader->at++;
        AUTO_FREE char *name = take_name(reader);
        AUTO_JSON cJSON *parent = value;
        if (text_equal(name, "Label") && !at_boundary(reader) && strchr("\"`", *reader->at))
            value = read_label(reader, parent);
        else
            value = reader->heading ? title_of(name)
                    : live          ? member(reader, parent, name)
                                    : cJSON_CreateNull();
    }
    return TAKE(value);
}

static cJSON *read_variable(struct reader *reader, bool live)
{
    AUTO_FREE char *name = take_name(reader);
    const cJSON *value = *name ? json_get(reader->variables, name) : reader->row;
    if (live && !value)
        err_set(reader->err, ERR_ARGUMENT, HINT, "there is no variable $%s", name);
    return live ? json_copy(value) : cJSON_CreateNull();
}

/* NOLINTBEGIN(misc-no-recursion): no deeper than DEPTH_MAX. */
static cJSON *read_pipeline(struct reader *reader, const cJSON *dot);

static cJSON *read_operand(struct reader *reader, const cJSON *dot)
{
    char *end;
    if (take(reader, "(")) {
        AUTO_JSON cJSON *inner = read_pipeline(reader, dot);
        if (!inner || (!take(reader, ")") && fail(reader, ")") < 0))
            return NULL;
        return read_fields(reader, TAKE(inner), dot);
    }
    if (take(reader, "$"))
        return read_fields(reader, read_variable(reader, dot), dot);
    if (*reader->at == '.') {
        cJSON *start = dot ? json_copy(dot) : cJSON_CreateNull();
        cJSON_DeleteItemFromObjectCaseSensitive(strspn(reader->at + 1, LETTERS) ? NULL : start,
                                                TEMPLATE_LABELS);
        reader->at += !strspn(reader->at + 1, LETTERS);
        return read_fields(reader, start, dot);
    }
    if (*reader->at == '"' || *reader->at == '`')
        return read_string(reader);
    if (take(reader, "true"))
        return cJSON_CreateTrue();
    if (take(reader, "false"))
        return cJSON_CreateFalse();
    long number = strtol(reader->at, &end, 10);
    if (end == reader->at) {
        fail(reader, "a field such as .ID, a string or a number");
        return NULL;
    }
    reader->at = end;
    return cJSON_CreateNumber((double)number);
}

/* `piped`, unless NULL, is the last argument. */
static cJSON *read_command(struct reader *reader, const cJSON *dot, const cJSON *piped)
{
    reader->at += strspn(reader->at, SPACE);
    if (!piped && (*reader->at < 'a' || *reader->at > 'z'))
        return read_operand(reader, dot);
    AUTO_FREE char *name = take_name(reader);
    AUTO_JSON cJSON *arguments = json_array();
    while (!at_boundary(reader))
        if (!json_add(arguments, NULL, read_operand(reader, dot)))
            return NULL;
    json_add(arguments, NULL, json_copy(piped));
    if (reader->heading && arguments->child)
        return cJSON_DetachItemFromArray(arguments, 0);
    return template_call(name, dot ? arguments : NULL, reader->err);
}

static cJSON *read_pipeline(struct reader *reader, const cJSON *dot)
{
    if (++reader->depth > DEPTH_MAX) {
        fail(reader, "less nesting");
        return NULL;
    }
    cJSON *value = read_command(reader, dot, NULL);
    while (value && take(reader, "|")) {
        AUTO_JSON cJSON *piped = value;
        value = read_command(reader, dot, piped);
    }
    reader->depth--;
    return value;
}

/* Reads "$a :=" or "$a, $b :=", if that is next. */
static void read_declarations(struct reader *reader, struct strv *names)
{
    const char *start = reader->at;
    while (names->count < 2 && take(reader, "$")) {
        strv_add_owned(names, take_name(reader));
        if (take(reader, ":="))
            return;
        if (!take(reader, ","))
            break;
    }
    strv_done(names);
    reader->at = start;
}

static void assign(struct reader *reader, const char *name, cJSON *value)
{
    cJSON_DeleteItemFromObjectCaseSensitive(reader->variables, name);
    json_add(reader->variables, name, value);
}

enum ending {
    AT_LAST,
    AT_ELSE,
    AT_END
};

static int read_text(struct reader *reader, const cJSON *dot);

static int repeat(struct reader *reader, const cJSON *items, const struct strv *names)
{
    const char *body = reader->at;
    const cJSON *item;
    int position = 0;
    cJSON_ArrayForEach (item, items) {
        if (names->count > 1)
            assign(reader, names->items[0],
                   cJSON_IsObject(items) ? cJSON_CreateString(item->string)
                                         : cJSON_CreateNumber(position++));
        if (names->count > 0)
            assign(reader, names->items[names->count - 1], json_copy(item));
        if (read_text(reader, item) < 0)
            return -1;
        reader->at = body;
    }
    return 0;
}

/* From after the keyword, whose first letter is `kind`, to after its {{end}}. */
static int read_block(struct reader *reader, const cJSON *dot, char kind)
{
    AUTO_STRV struct strv names = {0};
    read_declarations(reader, &names);
    AUTO_JSON cJSON *value = read_pipeline(reader, dot);
    if (!value || close_action(reader) < 0)
        return -1;
    bool taken = dot && template_is_true(value);
    if (names.count && kind != 'r')
        assign(reader, names.items[0], json_copy(value));
    reader->depth++;
    if (taken && kind == 'r' && repeat(reader, value, &names) < 0)
        return -1;
    int ending = read_text(reader, !taken || kind == 'r' ? NULL : kind == 'w' ? value : dot);
    const cJSON *otherwise = taken ? NULL : dot;
    if (ending == AT_ELSE && take(reader, "if"))
        ending = read_block(reader, otherwise, 'i') < 0 ? -1 : AT_END;
    else if (ending == AT_ELSE)
        ending = close_action(reader) < 0 ? -1 : read_text(reader, otherwise);
    reader->depth--;
    return ending == AT_END ? 0 : ending < 0 ? -1 : fail(reader, "{{end}}");
}

/* Of all control characters, a value keeps only its tabs and new lines. */
static void add_value(struct reader *reader, const cJSON *value)
{
    AUTO_BUF struct buf text = {0};
    template_add_text(&text, value);
    for (const char *at = buf_text(&text); *at;) {
        AUTO_FREE char *run = string_copy_n(at, strcspn(at, "\t\n"));
        AUTO_FREE char *printable = text_printable(run);
        buf_add_string(&reader->out, printable);
        at += strlen(run);
        if (*at)
            buf_add_char(&reader->out, *at++);
    }
}

static int read_action(struct reader *reader, const cJSON *dot)
{
    static const char *const keywords[] = {"if", "with", "range"};
    AUTO_STRV struct strv names = {0};
    for (size_t i = 0; i < COUNT(keywords); i++)
        if (take(reader, keywords[i]))
            return read_block(reader, dot, *keywords[i]);
    read_declarations(reader, &names);
    AUTO_JSON cJSON *value = read_pipeline(reader, dot);
    if (!value)
        return -1;
    if (dot && names.count)
        assign(reader, names.items[0], TAKE(value));
    else if (dot)
        add_value(reader, value);
    return close_action(reader);
}

static void add_literal(struct buf *out, const char *at, const char *end)
{
    for (; at < end; at++)
        if (*at == '\\' && at + 1 < end && (at[1] == 't' || at[1] == 'n'))
            buf_add_char(out, *++at == 't' ? '\t' : '\n');
        else
            buf_add_char(out, *at);
}

/* Returns the ending that it came to. */
static int read_text(struct reader *reader, const cJSON *dot)
{
    while (reader->out.length < OUTPUT_MAX) {
        const char *action = strstr(reader->at, "{{");
        const char *end = action ? action : reader->at + strlen(reader->at);
        bool trims = action && text_after(action, "{{- ");
        while (trims && end > reader->at && strchr(SPACE, end[-1]))
            end--;
        if (dot)
            add_literal(&reader->out, reader->at, end);
        reader->at = action ? action + 2 + trims : end;
        if (!action)
            return AT_LAST;
        if (take(reader, "else"))
            return AT_ELSE;
        if (take(reader, "end"))
            return close_action(reader) < 0 ? -1 : AT_END;
        if (read_action(reader, dot) < 0)
            return -1;
    }
    return err_set(reader->err, ERR_ARGUMENT, "Ask for less.", "it would print over 16 MiB");
}
/* NOLINTEND(misc-no-recursion) */

static int render(const char *text, const cJSON *row, bool heading, struct strv *lines,
                  struct err *err)
{
    AUTO_JSON cJSON *variables = json_object();
    struct reader reader = {text, row, variables, heading, .err = err};
    int ending = read_text(&reader, row);
    AUTO_FREE char *line = buf_take(&reader.out);
    if (ending > AT_LAST)
        err_set(err, ERR_ARGUMENT, HINT, "an {{else}} or an {{end}} belongs to nothing");
    if (ending != AT_LAST)
        return err_prefix(err, "--format");
    if (row)
        strv_add(lines, line);
    return 0;
}

/* A heading of n titles, and then the rows. The last cell of each has the rest of its line. */
static void print_table(const struct strv *lines)
{
    AUTO_STRV struct strv cells = {0};
    size_t count = 1;
    for (const char *tab = lines->count ? lines->items[0] : ""; (tab = strchr(tab, '\t')); tab++)
        count++;
    STRV_FOREACH (line, lines)
        for (size_t i = 0, at = 0; i < count; i++) {
            size_t length = strcspn(line + at, i + 1 < count ? "\t" : "");
            strv_add_owned(&cells, string_copy_n(line + at, length));
            at += length + (line[at + length] != '\0');
        }
    output_cells(&cells, count);
}

int template_print(const char *format, const cJSON *rows, struct err *err)
{
    AUTO_STRV struct strv lines = {0};
    const char *table = text_after(format, "table ");
    const char *text = table ? table : text_equal(format, "json") ? "{{json .}}" : format;
    const cJSON *row;
    if (render(text, NULL, false, &lines, err) < 0 ||
        (table && render(text, rows, true, &lines, err) < 0))
        return -1;
    cJSON_ArrayForEach (row, rows)
        if (render(text, row, false, &lines, err) < 0)
            return -1;
    if (table)
        print_table(&lines);
    else
        STRV_FOREACH (line, &lines)
            puts(line);
    return 0;
}

int template_print_one(const char *format, const cJSON *row, struct err *err)
{
    AUTO_JSON cJSON *rows = json_array();
    json_add(rows, NULL, json_copy(row));
    return template_print(format, rows, err);
}

bool template_is_given(const char *format)
{
    return format && !text_equal(format, "table");
}
