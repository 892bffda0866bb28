/* Argument tables. A table defines each field of a struct once, and generic code derives the
 * validation, defaults, JSON schema, flags and help from it. Tool calls, command lines,
 * configuration files and stored records all arrive as JSON and go through args_apply. */
#pragma once

#include <stddef.h>

#include "cowfold/base/json.h"

#define ARGS_ITEMS_MAX 4096 /* in a list or a map */

enum arg_type {
    ARG_BOOL,     /* bool */
    ARG_INTEGER,  /* int64_t */
    ARG_NUMBER,   /* double */
    ARG_SIZE,     /* int64_t, in bytes */
    ARG_DURATION, /* int64_t, in milliseconds; a bare number is seconds */
    ARG_STRING,   /* char *, NULL when absent */
    ARG_BYTES,    /* struct buf, which may hold NUL; `data` is NULL when absent */
    ARG_LIST,     /* struct strv, whose `items` is NULL when absent */
    ARG_MAP,      /* struct strv of KEY=VALUE; a later source adds to an earlier one */
    /* Only in messages between our own processes. */
    ARG_STRUCT, /* a struct that `members` describes */
    ARG_JSON,   /* cJSON *, NULL when absent: a document that is passed on to the user */
};

enum arg_flag {
    ARG_REQUIRED = 1 << 0,
    ARG_KEEP_EMPTY = 1 << 1,    /* "" is a value, not a way to leave the argument out */
    ARG_ADDS = 1 << 2,          /* a list that a later source extends instead of replacing */
    ARG_INTEGERS = 1 << 3,      /* a list whose items are integers in the schema */
    ARG_INHERITS = 1 << 4,      /* as a flag, a bare KEY takes its value from the environment */
    ARG_INTERNAL = 1 << 5,      /* only in what we store; no user can set it */
    ARG_DEFAULT_LATER = 1 << 6, /* the schema shows the default, but the handler applies it */
    ARG_ALWAYS = 1 << 7,        /* written even if it is 0, false or empty */
    ARG_IF_KNOWN = 1 << 8, /* an integer that is written unless it is -1, and is -1 if absent */
};

/* A table ends with a row that has no name. */
struct arg {
    const char *name; /* the long option, or the JSON key */
    enum arg_type type;
    size_t offset;
    const char *help;
    const char *value;          /* what help calls the value, such as SIZE */
    const char *fallback;       /* the default, as text */
    const char *const *choices; /* if set, the only strings allowed, in any letter case */
    const char *otherwise;      /* as a flag: the option that takes any other string */
    const char *bare;           /* as a flag: its value, unless it is given one of `choices` */
    const struct arg *members;
    double min, max; /* checked unless both are 0 */
    unsigned flags;
    char letter; /* the short option */
};

/* Starts a row: {ARG("memory", ARG_SIZE, struct settings, memory), .help = "..."}. */
#define ARG(key, kind, owner, field) .name = (key), .type = (kind), .offset = offsetof(owner, field)
#define CHOICES(...) ((const char *const[]){__VA_ARGS__, NULL})

enum arg_source {
    ARGS_FROM_CALL,   /* a tool call or a configuration file */
    ARGS_FROM_FLAGS,  /* errors say --name */
    ARGS_FROM_RECORD, /* what args_to_json wrote: taken as it is */
};

const struct arg *args_find(const struct arg *table, const char *name);

/* Stores those members of `object` that the table names, and ignores the rest. A value that
 * arrives as a string is coerced to its type; null and "" leave the field as it is. */
int args_apply(const struct arg *table, const cJSON *object, enum arg_source source, void *target,
               struct err *err);

/* For one whole object from outside: stores the defaults, then `object` (which may be NULL),
 * refusing unknown keys and missing required ones. */
int args_parse(const struct arg *table, const cJSON *object, void *target, struct err *err);

/* Adds the names that a user may give. */
void args_names(const struct arg *table, struct strv *names);

/* Fails for `name`, suggesting the nearest of `known`. `kind` is a word such as "option". */
int args_unknown(const char *kind, const char *name, const struct strv *known, struct err *err);

/* Adds every field that is set to `object`. */
void args_to_json(const struct arg *table, const void *source, cJSON *object);

/* `target` must be zeroed. The table may have no ARG_STRUCT or ARG_JSON. */
void args_copy(const struct arg *table, const void *source, void *target);

void args_done(const struct arg *table, void *target);

/* The flat JSON schema of a tool's input. */
cJSON *args_schema(const struct arg *table);
