#include "cowfold/base/strv.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cowfold/base/array.h"
#include "cowfold/base/buf.h"

void strv_done(struct strv *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->items[i]);
    free(list->items);
    *list = (struct strv){0};
}

void strv_add_owned(struct strv *list, char *text)
{
    if (list->count + 2 > list->capacity) {
        list->capacity = list->capacity ? list->capacity * 2 : 8;
        list->items = memory_resize(list->items, list->capacity, sizeof *list->items);
    }
    list->items[list->count++] = text;
    list->items[list->count] = NULL;
}

void strv_add(struct strv *list, const char *text)
{
    strv_add_owned(list, string_copy(text));
}

void strv_add_array(struct strv *list, const char *const *texts)
{
    for (; texts && *texts; texts++)
        strv_add(list, *texts);
}

void strv_add_all(struct strv *list, const struct strv *more)
{
    strv_add_array(list, (const char *const *)more->items);
}

void strv_format(struct strv *list, const char *format, ...)
{
    char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    strv_add_owned(list, memory_check(length < 0 ? NULL : text));
}

char *strv_pop(struct strv *list)
{
    if (list->count == 0)
        return NULL;
    list->count--;
    return TAKE(list->items[list->count]);
}

bool strv_contains(const struct strv *list, const char *text)
{
    STRV_FOREACH (item, list)
        if (strcmp(item, text) == 0)
            return true;
    return false;
}

void strv_remove(struct strv *list, const char *text)
{
    for (size_t i = 0; i < list->count; i++)
        if (strcmp(list->items[i], text) == 0) {
            free(list->items[i]);
            memmove(list->items + i, list->items + i + 1,
                    (list->count-- - i) * sizeof *list->items);
            return;
        }
}

static int compare(const void *left, const void *right)
{
    return strcmp(*(char *const *)left, *(char *const *)right);
}

void strv_sort(struct strv *list)
{
    array_sort(list->items, list->count, sizeof *list->items, compare);
}

char *const *strv_search(const struct strv *list, const char *text)
{
    return array_search(&text, list->items, list->count, sizeof *list->items, compare);
}

bool strv_contains_sorted(const struct strv *list, const char *text)
{
    return strv_search(list, text);
}

char *strv_join(const struct strv *list, const char *separator)
{
    struct buf joined = {0};
    for (size_t i = 0; i < list->count; i++) {
        if (i > 0)
            buf_add_string(&joined, separator);
        buf_add_string(&joined, list->items[i]);
    }
    return buf_take(&joined);
}

void strv_split(struct strv *list, const char *text, const char *separators)
{
    for (text += strspn(text, separators); *text; text += strspn(text, separators)) {
        size_t length = strcspn(text, separators);
        strv_add_owned(list, string_copy_n(text, length));
        text += length;
    }
}

static char **find_key(const struct strv *pairs, const char *key, size_t length)
{
    for (size_t i = 0; i < pairs->count; i++)
        if (strncmp(pairs->items[i], key, length) == 0 && pairs->items[i][length] == '=')
            return &pairs->items[i];
    return NULL;
}

const char *strv_lookup(const struct strv *pairs, const char *key)
{
    char **slot = find_key(pairs, key, strlen(key));
    return slot ? *slot + strlen(key) + 1 : NULL;
}

void strv_put(struct strv *pairs, const char *pair)
{
    char **slot = find_key(pairs, pair, strcspn(pair, "="));
    if (slot)
        string_set(slot, pair);
    else
        strv_add(pairs, pair);
}

void strv_put_all(struct strv *pairs, const struct strv *more)
{
    STRV_FOREACH (pair, more)
        strv_put(pairs, pair);
}

void strv_put_beneath(struct strv *pairs, const struct strv *beneath)
{
    AUTO_STRV struct strv above = *pairs;
    *pairs = (struct strv){0};
    strv_add_all(pairs, beneath);
    strv_put_all(pairs, &above);
}
