#include "options.h"

#include <ctype.h>

#include "cowfold/base/log.h"
#include "cowfold/base/text.h"

/* A proxy is named in this process's environment, and so belongs to the connection. */
static bool takes(const struct method *method, const struct settings_group *group,
                  const struct arg *option)
{
    bool of_proxy = text_equal(option->name, "proxy") || text_equal(option->name, "no-proxy");
    return !(option->flags & ARG_INTERNAL) &&
           (method->groups & (of_proxy ? GROUP_GENERAL : group->bit));
}

const struct arg *options_next(const struct method *method, const struct arg *previous)
{
    bool next = !previous;
    for (const struct settings_group *group = settings_groups; group->bit; group++)
        for (const struct arg *option = group->args; option->name; option++) {
            if (next && takes(method, group, option))
                return option;
            next |= option == previous;
        }
    return NULL;
}

char *options_name(const struct arg *option)
{
    struct buf name = {0};
    for (const char *at = option->name; *at; at++)
        buf_add_char(&name, (char)(*at == '-' ? toupper((unsigned char)*++at) : *at));
    return buf_take(&name);
}

/* As on the command line, a value that is none of the choices may be another option's. */
static const char *key_for(const struct arg *option, const char *value)
{
    AUTO_STRV struct strv choices = {0};
    if (!option->otherwise || !value)
        return option->name;
    strv_add_array(&choices, option->choices);
    return strv_contains(&choices, value) ? option->name : option->otherwise;
}

int options_take(const struct method *method, cJSON *params, cJSON *options, struct err *err)
{
    AUTO_STRV struct strv known = {0};
    const cJSON *member;
    if (!method->groups)
        return 0;
    args_names(method->args, &known);
    for (const struct arg *option = NULL; (option = options_next(method, option));) {
        AUTO_FREE char *name = options_name(option);
        strv_add(&known, name);
        /* It is most often a variable that is not set, and must not quietly mean "no limit". */
        if (text_equal(json_string(params, name), ""))
            return err_set(err, ERR_ARGUMENT, "Give it a value, or leave it out.",
                           "the option %s is empty", name);
        const char *key = key_for(option, json_string(params, name));
        if (json_get(options, key) && json_get(params, name))
            return err_set(err, ERR_ARGUMENT, "Leave one out.", "two options give %s", name);
        json_add(options, key, cJSON_DetachItemFromObjectCaseSensitive(params, name));
    }
    cJSON_ArrayForEach (member, params)
        if (!args_find(method->args, member->string))
            return args_unknown("option", member->string, &known, err);
    return 0;
}

int options_load(const struct api *api, unsigned groups, struct settings *settings, struct err *err)
{
    const unsigned shared = GROUP_GENERAL | GROUP_PULL;
    if (api->config->load(json_string(api->general, "config"), groups | shared, settings, err) < 0)
        return -1;
    return settings_apply(settings, shared, api->general, ARGS_FROM_CALL, err);
}

struct hello_args {
    int64_t version;
};

/* It never waits, so a call that follows it at once finds it done. */
static int hello(struct api_call *call, void *opaque, struct err *err)
{
    const struct hello_args *args = opaque;
    struct api *api = call->api;
    AUTO(settings_done) struct settings settings = {0};
    const cJSON *flag;
    if (args->version > API_VERSION)
        return err_set(err, ERR_UNSUPPORTED, "Install a newer cowfold.",
                       "cowfold " COWFOLD_VERSION " speaks version %d of the API", API_VERSION);
    api->general = TAKE(call->options);
    cJSON_ArrayForEach (flag, api->config->flags)
        if (!json_get(api->general, flag->string))
            json_add(api->general, flag->string, json_copy(flag));
    if (options_load(api, 0, &settings, err) < 0 ||
        log_open(settings.general.log_level, settings.general.log_file, err) < 0 ||
        runtime_open(&api->runtime, &settings, err) < 0) {
        json_release(&api->general);
        return -1;
    }
    json_add_integer(call->result, "version", API_VERSION);
    json_add_string(call->result, "release", COWFOLD_VERSION);
    return 0;
}

static const struct arg hello_args[] = {
    {ARG("version", ARG_INTEGER, struct hello_args, version), .flags = ARG_REQUIRED, .min = 1,
     .max = 1e9, .help = "The oldest version of the API that will do."},
    {0},
};

static const struct field hello_result[] = {
    {"version", FIELD_INTEGER, false, NULL}, {"release", FIELD_STRING, false, NULL}, {0}};

const struct method hello_methods[] = {
    {"hello", hello, TAKES(hello_args, struct hello_args), .result = hello_result,
     .groups = GROUP_GENERAL},
    {0},
};
