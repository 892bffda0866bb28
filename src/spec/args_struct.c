/* A whole struct by its table: as JSON, copied, and released. */
#include <inttypes.h>
#include <string.h>

#include "cowfold/spec/args.h"

static void struct_to_json(const struct arg *arg, const void *field, cJSON *object)
{
    AUTO_JSON cJSON *members = json_object();
    args_to_json(arg->members, field, members);
    if (members->child)
        json_add(object, arg->name, TAKE(members));
}

static void field_to_json(const struct arg *arg, const void *field, cJSON *object)
{
    const struct strv *list = field;
    const int64_t *whole = field;
    bool always = arg->flags & ARG_ALWAYS;
    if (arg->type == ARG_STRUCT)
        struct_to_json(arg, field, object);
    else if (arg->type == ARG_JSON)
        json_add(object, arg->name, json_copy(*(cJSON *const *)field));
    else if (arg->type == ARG_BOOL && (always || *(const bool *)field))
        json_add_bool(object, arg->name, *(const bool *)field);
    else if ((arg->type == ARG_INTEGER || arg->type == ARG_SIZE) &&
             (always || *whole != (arg->flags & ARG_IF_KNOWN ? -1 : 0)))
        json_add_integer(object, arg->name, *whole);
    else if (arg->type == ARG_DURATION && *whole)
        json_add_owned(object, arg->name, string_format("%" PRId64 "ms", *whole));
    else if (arg->type == ARG_NUMBER && *(const double *)field != 0)
        json_add_number(object, arg->name, *(const double *)field);
    else if (arg->type == ARG_STRING)
        json_add_string(object, arg->name, *(char *const *)field);
    else if ((arg->type == ARG_LIST || arg->type == ARG_MAP) && (always || list->count))
        json_add_strings(object, arg->name, list);
}

void args_to_json(const struct arg *table, const void *source, cJSON *object)
{
    for (const struct arg *arg = table; arg->name; arg++)
        field_to_json(arg, (const char *)source + arg->offset, object);
}

void args_copy(const struct arg *table, const void *source, void *target)
{
    for (const struct arg *arg = table; arg->name; arg++) {
        const void *from = (const char *)source + arg->offset;
        void *to = (char *)target + arg->offset;
        if (arg->type == ARG_STRING)
            string_set(to, *(char *const *)from);
        else if (arg->type == ARG_LIST || arg->type == ARG_MAP)
            strv_add_all(to, from);
        else if (arg->type != ARG_BYTES)
            memcpy(to, from, arg->type == ARG_BOOL ? sizeof(bool) : sizeof(int64_t));
    }
}

void args_done(const struct arg *table, void *target)
{
    for (const struct arg *arg = table; arg && arg->name; arg++) {
        void *field = (char *)target + arg->offset;
        if (arg->type == ARG_STRING)
            string_set(field, NULL);
        else if (arg->type == ARG_BYTES)
            buf_done(field);
        else if (arg->type == ARG_STRUCT)
            args_done(arg->members, field);
        else if (arg->type == ARG_JSON)
            json_release(field);
        else if (arg->type == ARG_LIST || arg->type == ARG_MAP)
            strv_done(field);
    }
}
