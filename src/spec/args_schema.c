/* Input schemas, kept to what every client accepts: flat, with one type a property. */
#include <stdlib.h>

#include "cowfold/base/text.h"
#include "cowfold/spec/args.h"

static const char *const type_names[] = {
    [ARG_BOOL] = "boolean", [ARG_INTEGER] = "integer", [ARG_NUMBER] = "number",
    [ARG_SIZE] = "string",  [ARG_DURATION] = "string", [ARG_STRING] = "string",
    [ARG_BYTES] = "string", [ARG_LIST] = "array",      [ARG_MAP] = "object",
};

static void add_default(const struct arg *arg, cJSON *property)
{
    if (arg->type == ARG_BOOL)
        json_add_bool(property, "default", text_equal(arg->fallback, "true"));
    else if (arg->type == ARG_INTEGER || arg->type == ARG_NUMBER)
        json_add_number(property, "default", strtod(arg->fallback, NULL));
    else if (arg->type == ARG_LIST)
        json_add_string(json_add(property, "default", json_array()), NULL, arg->fallback);
    else
        json_add_string(property, "default", arg->fallback);
}

static cJSON *property_schema(const struct arg *arg)
{
    cJSON *property = json_object();
    json_add_string(property, "type", type_names[arg->type]);
    /* Some clients take `default` out before a model sees the schema. */
    json_add_owned(property, "description",
                   arg->help && arg->fallback
                       ? string_format("%s Default: %s", arg->help, arg->fallback)
                       : string_copy(arg->help));
    if (arg->type == ARG_LIST)
        json_add_string(json_add(property, "items", json_object()), "type",
                        arg->flags & ARG_INTEGERS ? "integer" : "string");
    if (arg->choices) {
        cJSON *choices = json_add(property, "enum", json_array());
        for (const char *const *choice = arg->choices; *choice; choice++)
            json_add_string(choices, NULL, *choice);
    }
    if (arg->max != 0) {
        json_add_number(property, "minimum", arg->min);
        /* A bound that only keeps arithmetic safe would be noise to a model. */
        if (arg->max < 1e9)
            json_add_number(property, "maximum", arg->max);
    }
    if (arg->fallback)
        add_default(arg, property);
    return property;
}

cJSON *args_schema(const struct arg *table)
{
    AUTO_STRV struct strv required = {0};
    cJSON *schema = json_object();
    json_add_string(schema, "type", "object");
    cJSON *properties = json_add(schema, "properties", json_object());
    for (const struct arg *arg = table; arg && arg->name; arg++) {
        json_add(properties, arg->name, property_schema(arg));
        if (arg->flags & ARG_REQUIRED)
            strv_add(&required, arg->name);
    }
    if (required.count)
        json_add_strings(schema, "required", &required);
    return schema;
}
