/* A growing list of owned strings. The zero value is empty, and `items`, once set, ends in NULL,
 * so it serves as an argv or an environment. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "cowfold/base/memory.h"

struct strv {
    char **items;
    size_t count;
    size_t capacity;
};

#define AUTO_STRV AUTO(strv_done)

/* NOLINTBEGIN(bugprone-macro-parentheses): `item` is a declarator. */
#define STRV_FOREACH(item, list)                                                                   \
    for (char **item##_at = (list)->items, *item; item##_at && (item = *item##_at); item##_at++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Adds copies of several strings: STRV_ADD(&argv, "git", "status"). */
#define STRV_ADD(list, ...) strv_add_array(list, (const char *const[]){__VA_ARGS__, NULL})

void strv_done(struct strv *list);
void strv_add(struct strv *list, const char *text);
void strv_add_owned(struct strv *list, char *text);
void strv_add_array(struct strv *list, const char *const *texts);
void strv_add_all(struct strv *list, const struct strv *more);
PRINTF(2) void strv_format(struct strv *list, const char *format, ...);
char *strv_pop(struct strv *list); /* the caller owns the result; NULL when empty */
bool strv_contains(const struct strv *list, const char *text);
void strv_remove(struct strv *list, const char *text); /* its first occurrence, if any */
void strv_sort(struct strv *list);
char *const *strv_search(const struct strv *list, const char *text); /* in a sorted list; or NULL */
bool strv_contains_sorted(const struct strv *list, const char *text);
char *strv_join(const struct strv *list, const char *separator);

/* Adds each non-empty piece of `text` between any of the `separators`. */
void strv_split(struct strv *list, const char *text, const char *separators);

/* For lists of KEY=VALUE: the value of `key` or NULL; and setting pairs, each replacing its key. */
const char *strv_lookup(const struct strv *pairs, const char *key);
void strv_put(struct strv *pairs, const char *pair);
void strv_put_all(struct strv *pairs, const struct strv *more);
void strv_put_beneath(struct strv *pairs, const struct strv *beneath); /* `pairs` win */
