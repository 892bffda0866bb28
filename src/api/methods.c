#include "methods.h"

#include "cowfold/base/text.h"
#include "options.h"

const char *const method_error_names[] = {
    [ERR_SYSTEM] = "system",
    [ERR_ARGUMENT] = "invalid_argument",
    [ERR_NOT_FOUND] = "not_found",
    [ERR_EXISTS] = "exists",
    [ERR_POLICY] = "denied",
    [ERR_TIMEOUT] = "timeout",
    [ERR_CANCELLED] = "cancelled",
    [ERR_UNSUPPORTED] = "unsupported",
    NULL,
};

static const struct method *const families[] = {
    hello_methods, sandbox_methods, pool_methods, process_methods,
    file_methods,  state_methods,   tool_methods,
};

const struct method *method_next(const struct method *previous)
{
    bool next = !previous;
    for (size_t i = 0; i < COUNT(families); i++)
        for (const struct method *method = families[i]; method->name; method++) {
            if (next)
                return method;
            next = method == previous;
        }
    return NULL;
}

static int find_sandbox(struct api_call *call, const char *key, struct err *err)
{
    const struct store *store = &call->api->runtime.store;
    if (!key)
        return err_set(err, ERR_ARGUMENT, "Pass the id that create returned.",
                       "the argument sandbox is missing");
    AUTO_FREE char *id = record_resolve(store, key, false, err);
    if (id && record_read(store, id, &call->record, err) == 0)
        return 0;
    if (err->code != ERR_NOT_FOUND)
        return -1;
    return err_set(err, ERR_NOT_FOUND, "It may have been closed or have timed out. Create another.",
                   "there is no sandbox '%.100s'", key);
}

int method_invoke(const struct method *method, struct api_call *call, cJSON *params,
                  struct err *err)
{
    bool on_sandbox = method->traits & METHOD_ON_SANDBOX;
    if (!call->api->general != (method == hello_methods))
        return err_set(err, ERR_ARGUMENT, "See cowfold-api(7).", "hello must come first, and once");
    AUTO_JSON cJSON *sandbox =
        on_sandbox ? cJSON_DetachItemFromObjectCaseSensitive(params, "sandbox") : NULL;
    AUTO_FREE void *args = memory_new(method->args_size);
    int result = options_take(method, params, call->options, err) < 0
                     ? -1
                     : args_parse(method->args, params, args, err);
    if (result == 0 && on_sandbox && find_sandbox(call, cJSON_GetStringValue(sandbox), err) < 0)
        result = (method->traits & METHOD_ENDS_SANDBOX) && err->code == ERR_NOT_FOUND ? 0 : -1;
    else if (result == 0)
        result = method->run(call, args, err);
    args_done(method->args, args);
    return result;
}
