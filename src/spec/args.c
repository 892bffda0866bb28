#include "cowfold/spec/args.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "cowfold/base/text.h"

static const char *const expectations[] = {
    [ARG_BOOL] = "true or false",
    [ARG_INTEGER] = "a whole number",
    [ARG_NUMBER] = "a number",
    [ARG_SIZE] = "a size such as 512m or 2G",
    [ARG_DURATION] = "a duration such as 30s, 5m or 1500ms",
    [ARG_STRING] = "a string",
    [ARG_BYTES] = "a string",
    [ARG_LIST] = "a list of strings",
    [ARG_MAP] = "an object of strings, or KEY=VALUE",
};

/* One value on its way into a field. */
struct assignment {
    const struct arg *arg;
    enum arg_source source;
    void *field;
};

static int refuse(const struct assignment *to, const char *expected, const char *given,
                  struct err *err)
{
    const char *dashes = to->source == ARGS_FROM_FLAGS ? "--" : "";
    err_set(err, ERR_ARGUMENT, NULL, "%s%s must be %s%s%.100s%s", dashes, to->arg->name, expected,
            given ? ", not '" : "", given ? given : "", given ? "'" : "");
    return err_hint(err, "Correct %s%s.%s%s", dashes, to->arg->name, to->arg->help ? " " : "",
                    to->arg->help ? to->arg->help : "");
}

/* The text of a string, number or boolean; NULL for anything else. */
static char *scalar_text(const cJSON *value)
{
    if (cJSON_IsBool(value))
        return string_copy(cJSON_IsTrue(value) ? "true" : "false");
    if (value->valuestring)
        return string_copy(value->valuestring);
    return cJSON_IsNumber(value) ? json_print(value) : NULL;
}

static char *describe_bound(const struct arg *arg, double bound)
{
    if (arg->type == ARG_SIZE)
        return text_size((int64_t)bound);
    return string_format("%.15g%s", bound, arg->type == ARG_DURATION ? "ms" : "");
}

static int check_range(const struct assignment *to, double number, const char *text,
                       struct err *err)
{
    const struct arg *arg = to->arg;
    if (to->source == ARGS_FROM_RECORD || (arg->min == 0 && arg->max == 0) ||
        (number >= arg->min && number <= arg->max))
        return 0;
    AUTO_FREE char *min = describe_bound(arg, arg->min);
    AUTO_FREE char *max = describe_bound(arg, arg->max);
    AUTO_FREE char *range = string_format("from %s to %s", min, max);
    return refuse(to, range, text, err);
}

static bool parse_number(const char *text, double *number)
{
    char *end;
    *number = strtod(text, &end);
    return end != text && !*end && isfinite(*number);
}

static bool parse_whole(enum arg_type type, const char *text, int64_t *whole)
{
    double number;
    if (type == ARG_SIZE)
        return text_parse_size(text, whole);
    /* JSON writes a tiny number, such as what is left of a deadline, with an exponent. */
    if (type == ARG_DURATION && parse_number(text, &number) && number > 0 && number < .001)
        text = "1ms";
    if (type == ARG_DURATION)
        return text_parse_duration(text, whole);
    if (text_parse_integer(text, whole))
        return true;
    if (!parse_number(text, &number) || number < -9e18 || number > 9e18)
        return false;
    *whole = (int64_t)number;
    return (double)*whole == number;
}

static int store_quantity(const struct assignment *to, const char *text, struct err *err)
{
    double number = 0;
    int64_t whole = 0;
    bool fractional = to->arg->type == ARG_NUMBER;
    if (fractional ? !parse_number(text, &number) : !parse_whole(to->arg->type, text, &whole))
        return refuse(to, expectations[to->arg->type], text, err);
    if (check_range(to, fractional ? number : (double)whole, text, err) < 0)
        return -1;
    if (fractional)
        *(double *)to->field = number;
    else
        *(int64_t *)to->field = whole;
    return 0;
}

static int store_bool(const struct assignment *to, const char *text, struct err *err)
{
    bool yes = strcasecmp(text, "true") == 0 || text_equal(text, "1");
    if (!yes && strcasecmp(text, "false") != 0 && !text_equal(text, "0"))
        return refuse(to, expectations[ARG_BOOL], text, err);
    *(bool *)to->field = yes;
    return 0;
}

static int check_no_nul(const struct assignment *to, const char *text, struct err *err)
{
    if (to->source == ARGS_FROM_CALL && strstr(text, JSON_NUL))
        return refuse(to, "free of NUL characters", NULL, err);
    return 0;
}

static int store_string(const struct assignment *to, const char *text, struct err *err)
{
    const char *const *choice = to->arg->choices;
    while (choice && *choice && strcasecmp(*choice, text) != 0)
        choice++;
    if (choice && !*choice) {
        AUTO_STRV struct strv choices = {0};
        strv_add_array(&choices, to->arg->choices);
        AUTO_FREE char *listed = strv_join(&choices, ", ");
        AUTO_FREE char *expected = string_format("one of %s", listed);
        return refuse(to, expected, text, err);
    }
    if (check_no_nul(to, text, err) < 0)
        return -1;
    string_set(to->field, choice ? *choice : text);
    return 0;
}

static void store_bytes(struct buf *bytes, const char *text)
{
    buf_truncate(bytes, 0);
    for (const char *nul; (nul = strstr(text, JSON_NUL)); text = nul + strlen(JSON_NUL)) {
        buf_add(bytes, text, (size_t)(nul - text));
        buf_add_char(bytes, '\0');
    }
    buf_add_string(bytes, text);
}

static int store_pair(const struct assignment *to, const char *key, const char *text,
                      struct err *err)
{
    if (key && strchr(key, '='))
        return refuse(to, "an object whose keys have no equals sign", key, err);
    AUTO_FREE char *pair = key ? string_format("%s=%s", key, text) : string_copy(text);
    if (pair[0] == '=' || !strchr(pair, '='))
        return refuse(to, "KEY=VALUE", key ? key : text, err);
    if (check_no_nul(to, pair, err) < 0)
        return -1;
    strv_put(to->field, pair);
    return 0;
}

static int store_item(const struct assignment *to, const cJSON *item, const char *key,
                      struct err *err)
{
    AUTO_FREE char *text = scalar_text(item);
    if (key && cJSON_IsNull(item))
        return 0;
    if (!text)
        return refuse(to, expectations[to->arg->type], NULL, err);
    if (to->arg->type == ARG_MAP)
        return store_pair(to, key, text, err);
    if (check_no_nul(to, text, err) < 0)
        return -1;
    strv_add_owned(to->field, TAKE(text));
    return 0;
}

static int store_items(const struct assignment *to, const cJSON *value, struct err *err)
{
    /* Some clients send a list or an object as the text of its JSON. */
    AUTO_JSON cJSON *decoded = NULL;
    if (cJSON_IsString(value) && strchr("[{", value->valuestring[0]))
        decoded = json_parse(value->valuestring, strlen(value->valuestring), &(struct err){0});
    if (decoded)
        value = decoded;

    bool is_list = to->arg->type == ARG_LIST;
    if (is_list && cJSON_IsObject(value))
        return refuse(to, expectations[ARG_LIST], NULL, err);
    if (to->source != ARGS_FROM_RECORD && cJSON_GetArraySize(value) > ARGS_ITEMS_MAX)
        return refuse(to, "at most 4096 items long", NULL, err);
    if (is_list && !(to->arg->flags & ARG_ADDS))
        strv_done(to->field);
    /* An empty list has `items`, and one that was not given has none. */
    struct strv *list = to->field;
    if (!list->items)
        list->items = memory_new(sizeof *list->items);
    if (!cJSON_IsArray(value) && !cJSON_IsObject(value))
        return store_item(to, value, NULL, err);
    const cJSON *item;
    cJSON_ArrayForEach (item, value)
        if (store_item(to, item, cJSON_IsObject(value) ? item->string : NULL, err) < 0)
            return -1;
    return 0;
}

static int store_text(const struct assignment *to, const char *text, struct err *err)
{
    switch (to->arg->type) {
    case ARG_BOOL:
        return store_bool(to, text, err);
    case ARG_STRING:
        return store_string(to, text, err);
    case ARG_BYTES:
        store_bytes(to->field, text);
        return 0;
    case ARG_LIST:
    case ARG_MAP:
        strv_add(to->field, text);
        return 0;
    default:
        return store_quantity(to, text, err);
    }
}

static int store_value(const struct assignment *to, const cJSON *value, struct err *err)
{
    if (to->arg->type == ARG_STRUCT)
        return args_apply(to->arg->members, value, to->source, to->field, err);
    if (to->arg->type == ARG_JSON) {
        json_release(to->field);
        *(cJSON **)to->field = json_copy(value);
        return 0;
    }
    if (to->arg->type == ARG_LIST || to->arg->type == ARG_MAP)
        return store_items(to, value, err);
    if (cJSON_IsString(value))
        return store_text(to, value->valuestring, err);
    AUTO_FREE char *text = scalar_text(value);
    return text ? store_text(to, text, err) : refuse(to, expectations[to->arg->type], NULL, err);
}

static bool is_absent(const struct arg *arg, const cJSON *value, enum arg_source source)
{
    if (!value || cJSON_IsNull(value))
        return true;
    /* An empty flag is most often an unset shell variable, and must not quietly mean "no limit". */
    return source == ARGS_FROM_CALL && !(arg->flags & ARG_KEEP_EMPTY) &&
           text_equal(cJSON_GetStringValue(value), "");
}

const struct arg *args_find(const struct arg *table, const char *name)
{
    for (const struct arg *arg = table; arg && arg->name; arg++)
        if (!(arg->flags & ARG_INTERNAL) && strcmp(arg->name, name) == 0)
            return arg;
    return NULL;
}

int args_apply(const struct arg *table, const cJSON *object, enum arg_source source, void *target,
               struct err *err)
{
    for (const struct arg *arg = table; arg && arg->name; arg++) {
        const struct assignment to = {arg, source, (char *)target + arg->offset};
        const cJSON *value = json_get(object, arg->name);
        if ((arg->flags & ARG_IF_KNOWN) && is_absent(arg, value, source))
            *(int64_t *)to.field = -1;
        if (!value && arg->type == ARG_STRUCT)
            args_apply(arg->members, NULL, source, to.field, err);
        if (is_absent(arg, value, source) ||
            ((arg->flags & ARG_INTERNAL) && source != ARGS_FROM_RECORD))
            continue;
        if (source == ARGS_FROM_FLAGS && !(arg->flags & ARG_KEEP_EMPTY) &&
            text_equal(cJSON_GetStringValue(value), ""))
            return refuse(&to, "given a value", NULL, err);
        if (store_value(&to, value, err) < 0)
            return -1;
    }
    return 0;
}

int args_parse(const struct arg *table, const cJSON *object, void *target, struct err *err)
{
    const cJSON *member;
    cJSON_ArrayForEach (member, object)
        if (!args_find(table, member->string)) {
            AUTO_STRV struct strv known = {0};
            args_names(table, &known);
            return args_unknown("argument", member->string, &known, err);
        }
    for (const struct arg *arg = table; arg && arg->name; arg++) {
        const struct assignment to = {arg, ARGS_FROM_CALL, (char *)target + arg->offset};
        if ((arg->flags & ARG_REQUIRED) && is_absent(arg, json_get(object, arg->name), to.source)) {
            err_set(err, ERR_ARGUMENT, NULL, "the argument %s is missing", arg->name);
            return err_hint(err, "Pass %s. %s", arg->name, arg->help ? arg->help : "");
        }
        if (arg->fallback && !(arg->flags & ARG_DEFAULT_LATER) &&
            store_text(&to, arg->fallback, err) < 0)
            return -1;
    }
    return args_apply(table, object, ARGS_FROM_CALL, target, err);
}

void args_names(const struct arg *table, struct strv *names)
{
    for (const struct arg *arg = table; arg && arg->name; arg++)
        if (!(arg->flags & ARG_INTERNAL))
            strv_add(names, arg->name);
}

int args_unknown(const char *kind, const char *name, const struct strv *known, struct err *err)
{
    const char *nearest = NULL;
    size_t least = strlen(name) / 3 + 2;
    STRV_FOREACH (candidate, known) {
        size_t distance = text_distance(name, candidate);
        if (distance < least) {
            least = distance;
            nearest = candidate;
        }
    }
    err_set(err, ERR_ARGUMENT, "Leave it out.", "unknown %s '%.100s'", kind, name);
    AUTO_FREE char *all = strv_join(known, ", ");
    if (nearest)
        return err_hint(err, "Did you mean '%s'?", nearest);
    return known->count ? err_hint(err, "Use one of: %s.", all) : -1;
}
