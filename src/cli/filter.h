/* --filter KEY=VALUE, over rows of JSON. As in Docker, a row must pass one filter of each key that
 * is given, and every filter of labels. */
#pragma once

#include "cowfold/base/json.h"

enum filter_test {
    FILTER_EQUAL,   /* a string, a number or a boolean, or one of an array of them */
    FILTER_PREFIX,  /* a string, or one of an array */
    FILTER_PATTERN, /* an extended regular expression finds something in one */
    FILTER_GLOB,
    FILTER_NONE,   /* with true, the field is absent or an empty array; with false, it is not */
    FILTER_LABEL,  /* KEY or KEY=VALUE, in an object; the key with a "!" after it is the opposite */
    FILTER_BEFORE, /* a time from clock_iso8601 is before a date, or more than a duration ago */
};

/* A table ends with a row that has no key. */
struct filter {
    const char *key;
    enum filter_test test;
    const char *field; /* of the rows */
    const char *const *choices;
};

/* 1 if the row passes, and 0 if not. With a NULL row it only checks what was given. */
int filter_passes(const struct filter *table, const struct strv *given, const cJSON *row,
                  struct err *err);

/* Deletes from an array the rows that do not pass. */
int filter_rows(const struct filter *table, const struct strv *given, cJSON *rows, struct err *err);
