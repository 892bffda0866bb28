#include "filter.h"

#include <fnmatch.h>
#include <regex.h>
#include <string.h>
#include <time.h>

#include "cowfold/base/clock.h"
#include "cowfold/base/text.h"
#include "cowfold/spec/args.h"

#define UNIX_TIME_LEAST 100000000 /* a smaller number is a duration in seconds */

static bool parse_date(const char *text, int64_t *wall)
{
    struct tm parts = {0};
    const char *rest = strptime(text, "%Y-%m-%d", &parts);
    if (rest && *rest == 'T')
        rest = strptime(rest, "T%H:%M:%S", &parts);
    if (!rest || (*rest && !text_equal(rest, "Z")))
        return false;
    parts.tm_isdst = -1;
    *wall = (int64_t)(*rest ? timegm(&parts) : mktime(&parts)) * 1000;
    return true;
}

static int is_before(const char *text, const char *value, struct err *err)
{
    int64_t number;
    int64_t wall;
    if (text_parse_integer(value, &number) && number >= UNIX_TIME_LEAST && number <= UINT32_MAX)
        wall = number * 1000;
    else if (text_parse_duration(value, &number))
        wall = clock_wall() - number;
    else if (!parse_date(value, &wall))
        return err_set(err, ERR_ARGUMENT,
                       "Give a duration such as 24h, or a time such as 2026-01-31T09:30:00Z.",
                       "'%.100s' is not a time", value);
    AUTO_FREE char *limit = clock_iso8601(wall > 0 ? wall : 0);
    return text && strcmp(text, limit) < 0;
}

static int finds(const char *text, const char *pattern, struct err *err)
{
    regex_t compiled;
    if (regcomp(&compiled, pattern, REG_EXTENDED | REG_NOSUB) != 0)
        return err_set(err, ERR_ARGUMENT, "Give part of a name, or ^NAME$ for all of it.",
                       "'%.100s' is not a regular expression", pattern);
    bool found = text && regexec(&compiled, text, 0, NULL, 0) == 0;
    regfree(&compiled);
    return found;
}

static bool has_label(const cJSON *labels, const char *value)
{
    AUTO_FREE char *key = string_copy_n(value, strcspn(value, "="));
    const char *has = json_string(labels, key);
    return has && (!value[strlen(key)] || text_equal(has, value + strlen(key) + 1));
}

static int is_none(const cJSON *field, const char *value, struct err *err)
{
    bool wanted = text_equal(value, "true") || text_equal(value, "1");
    if (!wanted && !text_equal(value, "false") && !text_equal(value, "0"))
        return err_set(err, ERR_ARGUMENT, "Give true or false.", "a filter cannot be '%.100s'",
                       value);
    return wanted == (!field || (cJSON_IsArray(field) && !field->child));
}

static int test_one(const struct filter *filter, const cJSON *item, const char *value,
                    struct err *err)
{
    AUTO_FREE char *text = !item || cJSON_IsNull(item) ? NULL
                           : cJSON_IsString(item)      ? string_copy(item->valuestring)
                                                       : json_print(item);
    switch (filter->test) {
    case FILTER_EQUAL:
        return text_equal(text, value);
    case FILTER_PREFIX:
        return text && *value && text_after(text, value);
    case FILTER_PATTERN:
        return finds(text, value, err);
    case FILTER_GLOB:
        return text && fnmatch(value, text, FNM_PATHNAME) == 0;
    case FILTER_NONE:
        return is_none(item, value, err);
    case FILTER_LABEL:
        return has_label(item, value);
    case FILTER_BEFORE:
        return is_before(text, value, err);
    }
    return 0;
}

static int test(const struct filter *filter, const cJSON *row, const char *value, struct err *err)
{
    const cJSON *field = json_get(row, filter->field);
    AUTO_STRV struct strv choices = {0};
    if (filter->choices)
        strv_add_array(&choices, filter->choices);
    if (choices.count && !strv_contains(&choices, value))
        return args_unknown(filter->key, value, &choices, err);
    if (!cJSON_IsArray(field) || filter->test == FILTER_NONE)
        return test_one(filter, field, value, err);
    int passed = 0;
    for (const cJSON *item = field->child; item && passed == 0; item = item->next)
        passed = test_one(filter, item, value, err);
    return passed;
}

static const struct filter *find(const struct filter *table, const char *text, struct err *err)
{
    AUTO_STRV struct strv known = {0};
    AUTO_FREE char *key = string_copy_n(text, strcspn(text, "="));
    for (; table->key; table++) {
        const char *rest = text_after(text, table->key);
        if (rest && (*rest == '=' || (table->test == FILTER_LABEL && text_after(rest, "!="))))
            return table;
        strv_add(&known, table->key);
    }
    if (strchr(text, '='))
        args_unknown("filter", key, &known, err);
    else
        err_set(err, ERR_ARGUMENT, "Write it as KEY=VALUE.", "'%.100s' is not a filter", text);
    return NULL;
}

int filter_passes(const struct filter *table, const struct strv *given, const cJSON *row,
                  struct err *err)
{
    uint64_t asked = 0;
    uint64_t met = 0;
    bool labelled = true;
    STRV_FOREACH (text, given) {
        const struct filter *filter = find(table, text, err);
        int passed = filter ? test(filter, row, strchr(text, '=') + 1, err) : -1;
        if (passed < 0)
            return -1;
        if (filter->test == FILTER_LABEL) {
            labelled &= passed != (text[strlen(filter->key)] == '!');
            continue;
        }
        asked |= (uint64_t)1 << (filter - table);
        met |= (uint64_t)passed << (filter - table);
    }
    return labelled && met == asked;
}

int filter_rows(const struct filter *table, const struct strv *given, cJSON *rows, struct err *err)
{
    if (filter_passes(table, given, NULL, err) < 0)
        return -1;
    for (cJSON *row = rows->child, *next; row; row = next) {
        int passed = filter_passes(table, given, row, err);
        if (passed < 0)
            return -1;
        next = row->next;
        if (!passed)
            cJSON_Delete(cJSON_DetachItemViaPointer(rows, row));
    }
    return 0;
}
