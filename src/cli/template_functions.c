#include "template_functions.h"

#include <ctype.h>
#include <string.h>

#include "cowfold/base/text.h"
#include "cowfold/spec/args.h"

#define HINT "See FORMATS AND FILTERS in cowfold(1)."

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than JSON_DEPTH_MAX. */
void template_add_text(struct buf *out, const cJSON *value)
{
    const cJSON *item;
    if (!cJSON_IsArray(value) && !cJSON_IsObject(value)) {
        AUTO_FREE char *text = cJSON_IsString(value) ? string_copy(value->valuestring)
                               : cJSON_IsNull(value) ? string_copy("<no value>")
                                                     : json_print(value);
        buf_add_string(out, text);
        return;
    }
    buf_add_string(out, cJSON_IsObject(value) ? "map[" : "[");
    cJSON_ArrayForEach (item, value) {
        buf_add_string(out, item == value->child ? "" : " ");
        if (cJSON_IsObject(value))
            buf_format(out, "%s:", item->string);
        template_add_text(out, item);
    }
    buf_add_char(out, ']');
}

bool template_is_true(const cJSON *value)
{
    return cJSON_IsString(value)   ? *value->valuestring != '\0'
           : cJSON_IsNumber(value) ? value->valuedouble != 0
                                   : cJSON_IsTrue(value) || value->child;
}

static cJSON *string_from(struct buf *text)
{
    AUTO_FREE char *taken = buf_take(text);
    return cJSON_CreateString(taken);
}

/* Each takes its first argument, which leads to the rest, and returns NULL if they do not fit. */

static cJSON *call_json(const cJSON *first)
{
    AUTO_FREE char *text = json_print_utf8(first, false);
    return cJSON_CreateString(text);
}

static cJSON *call_index(const cJSON *first)
{
    const cJSON *value = first;
    for (const cJSON *key = first->next; key && value; key = key->next) {
        if (cJSON_IsObject(value) && cJSON_IsString(key) && !json_get(value, key->valuestring))
            return key->next ? NULL : cJSON_CreateString("");
        value = cJSON_IsString(key) ? json_get(value, key->valuestring)
                : cJSON_IsNumber(key) && cJSON_IsArray(value)
                    ? cJSON_GetArrayItem(value, key->valueint)
                    : NULL;
    }
    return json_copy(value);
}

static cJSON *call_len(const cJSON *first)
{
    if (cJSON_IsString(first))
        return cJSON_CreateNumber((double)strlen(first->valuestring));
    return cJSON_CreateNumber(cJSON_GetArraySize(first));
}

static cJSON *print_all(const cJSON *first, const char *between, const char *end)
{
    struct buf text = {0};
    for (const cJSON *item = first; item; item = item->next) {
        buf_add_string(&text, item == first ? "" : between);
        template_add_text(&text, item);
    }
    buf_add_string(&text, end);
    return string_from(&text);
}

static cJSON *call_print(const cJSON *first)
{
    return print_all(first, "", "");
}

static cJSON *call_println(const cJSON *first)
{
    return print_all(first, " ", "\n");
}

static cJSON *call_printf(const cJSON *first)
{
    AUTO_BUF struct buf text = {0};
    const cJSON *next = first->next;
    if (!cJSON_IsString(first))
        return NULL;
    for (const char *at = first->valuestring; *at; at++) {
        if (*at != '%' || *++at == '%') {
            buf_add_char(&text, *at);
            continue;
        }
        if (!next || !*at || !strchr("sdvt", *at))
            return NULL;
        template_add_text(&text, next);
        next = next->next;
    }
    return string_from(&text);
}

static cJSON *call_join(const cJSON *first)
{
    return cJSON_IsString(first->next) && (cJSON_IsArray(first) || cJSON_IsNull(first))
               ? print_all(first->child, first->next->valuestring, "")
               : NULL;
}

static cJSON *call_split(const cJSON *first)
{
    if (!cJSON_IsString(first) || !cJSON_IsString(first->next) || !*first->next->valuestring)
        return NULL;
    const char *separator = first->next->valuestring;
    const char *rest = first->valuestring;
    cJSON *parts = json_array();
    for (const char *end; (end = strstr(rest, separator)); rest = end + strlen(separator))
        json_add_owned(parts, NULL, string_copy_n(rest, (size_t)(end - rest)));
    json_add_string(parts, NULL, rest);
    return parts;
}

static cJSON *change_case(const cJSON *first, int (*change)(int letter))
{
    cJSON *copy = cJSON_IsString(first) ? json_copy(first) : NULL;
    for (char *at = copy ? copy->valuestring : NULL; at && *at; at++)
        *at = (char)change((unsigned char)*at);
    return copy;
}

static cJSON *call_lower(const cJSON *first)
{
    return change_case(first, tolower);
}

static cJSON *call_upper(const cJSON *first)
{
    return change_case(first, toupper);
}

static bool equals_any(const cJSON *first)
{
    for (const cJSON *other = first->next; other; other = other->next)
        if (cJSON_Compare(first, other, true))
            return true;
    return false;
}

static cJSON *call_eq(const cJSON *first)
{
    return cJSON_CreateBool(equals_any(first));
}

static cJSON *call_ne(const cJSON *first)
{
    return cJSON_CreateBool(!equals_any(first));
}

static cJSON *call_not(const cJSON *first)
{
    return cJSON_CreateBool(!template_is_true(first));
}

static cJSON *first_that_is(const cJSON *item, bool truth)
{
    while (item->next && template_is_true(item) != truth)
        item = item->next;
    return json_copy(item);
}

static cJSON *call_and(const cJSON *first)
{
    return first_that_is(first, false);
}

static cJSON *call_or(const cJSON *first)
{
    return first_that_is(first, true);
}

static const struct function {
    const char *name;
    cJSON *(*call)(const cJSON *first);
    int least; /* arguments */
} functions[] = {
    {"json", call_json, 1},   {"index", call_index, 1},     {"len", call_len, 1},
    {"print", call_print, 0}, {"println", call_println, 0}, {"printf", call_printf, 1},
    {"join", call_join, 2},   {"split", call_split, 2},     {"lower", call_lower, 1},
    {"upper", call_upper, 1}, {"eq", call_eq, 2},           {"ne", call_ne, 2},
    {"not", call_not, 1},     {"and", call_and, 1},         {"or", call_or, 1},
};

cJSON *template_call(const char *name, const cJSON *arguments, struct err *err)
{
    AUTO_STRV struct strv known = {0};
    for (const struct function *each = functions; each < functions + COUNT(functions); each++) {
        strv_add(&known, each->name);
        if (!text_equal(each->name, name))
            continue;
        if (!arguments)
            return cJSON_CreateNull();
        cJSON *result =
            cJSON_GetArraySize(arguments) < each->least ? NULL : each->call(arguments->child);
        if (!result)
            err_set(err, ERR_ARGUMENT, HINT, "the arguments of `%s` do not fit it", name);
        return result;
    }
    args_unknown("function", name, &known, err);
    return NULL;
}
