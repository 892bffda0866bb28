/* Methods: a table row for each. The libraries' types are generated from these rows. */
#pragma once

#include "call.h"
#include "cowfold/tools/tool.h"

#define DURATION_MOST (365 * 86400e3)

enum method_trait {
    METHOD_ON_SANDBOX = 1 << 0,   /* it takes `sandbox`, whose record is read for it */
    METHOD_ENDS_SANDBOX = 1 << 1, /* so it has succeeded if there is none */
    METHOD_ANY_RESULT = 1 << 2,
};

struct method {
    const char *name;
    int (*run)(struct api_call *call, void *args, struct err *err);
    unsigned traits;
    unsigned groups; /* of the settings that it takes too */
    const struct arg *args;
    size_t args_size;
    const struct field *result; /* NULL if it is empty */
};

#define TAKES(table, type) .args = (table), .args_size = sizeof(type)

extern const struct field method_denial_fields[];

/* Families of methods. Each ends with a row that has no name. */
extern const struct method hello_methods[];
extern const struct method sandbox_methods[];
extern const struct method pool_methods[];
extern const struct method process_methods[];
extern const struct method file_methods[];
extern const struct method state_methods[];
extern const struct method tool_methods[];
