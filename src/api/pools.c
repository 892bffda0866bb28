/* pool, take and drain: sandboxes made ahead of the calls that will want them. Each is handed out
 * once. A pool belongs to the task that tends it, so a call looks it up again after any wait. */
#include <stdlib.h>

#include "cowfold/base/text.h"
#include "cowfold/base/uuid.h"
#include "make.h"
#include "options.h"

struct api_pool {
    struct api_pool *next;
    struct api *api;
    char id[UUID_SIZE];
    cJSON *params; /* of create */
    size_t size;
    int64_t idle_timeout;
    cJSON *ready;   /* an array of infos */
    int64_t expiry; /* it is kept full until then */
    bool failed;    /* and so waits for a take, whose caller will be told why */
    bool draining;
};

struct pool_args {
    int64_t size;
    int64_t idle_timeout;
    cJSON *options;
    char *pool;
};

static const struct arg pool_args[] = {
    {ARG("size", ARG_INTEGER, struct pool_args, size), .flags = ARG_REQUIRED, .min = 1, .max = 256,
     .help = "How many sandboxes to keep ready."},
    {ARG("idleTimeout", ARG_DURATION, struct pool_args, idle_timeout), .fallback = "5m", .min = 1,
     .max = DURATION_MOST,
     .help = "Destroy them when none has been taken for this long. The next take starts it again."},
    {ARG("options", ARG_JSON, struct pool_args, options), .value = "CreateParams",
     .help = "What each is made with."},
    {0},
};

static const struct arg take_args[] = {
    {ARG("pool", ARG_STRING, struct pool_args, pool), .flags = ARG_REQUIRED, .help = "Its id."},
    {0},
};

static const struct field pool_result[] = {{"pool", FIELD_STRING, false, NULL}, {0}};

static cJSON *make_one(struct making making, const cJSON *given, struct err *err)
{
    const struct method *create = sandbox_methods;
    struct make_args args = {0};
    AUTO_JSON cJSON *params = json_copy(given);
    AUTO_JSON cJSON *options = json_object();
    making.args = &args;
    making.options = options;
    cJSON *info = options_take(create, params, options, err) < 0 ||
                          args_parse(create->args, params, &args, err) < 0
                      ? NULL
                      : make_sandbox(&making, err);
    args_done(create->args, &args);
    return info;
}

static cJSON *make_for(struct api_call *call, const cJSON *params, struct err *err)
{
    return make_one(
        (struct making){.task = call->task, .api = call->api, .shielded = &call->shielded}, params,
        err);
}

static void tend(struct task *task, void *opaque)
{
    AUTO_FREE struct api_pool *pool = opaque;
    struct api *api = pool->api;
    struct err err;
    while (!task_cancelled(task) && (!pool->draining || pool->ready->child)) {
        bool wanted = !pool->draining && clock_now() < pool->expiry;
        if (!wanted && pool->ready->child) {
            AUTO_JSON cJSON *info = cJSON_DetachItemFromArray(pool->ready, 0);
            sandbox_destroy(task, &api->runtime, json_string(info, "id"), &err);
        } else if (wanted && !pool->failed &&
                   (size_t)cJSON_GetArraySize(pool->ready) < pool->size) {
            cJSON *info = make_one((struct making){.task = task, .api = api}, pool->params, &err);
            pool->failed = !info;
            json_add(pool->ready, NULL, info);
        } else {
            task_await(task, &api->pools_changed, NULL, 0, wanted ? pool->expiry : NO_DEADLINE);
        }
    }
    struct api_pool **link = &api->pools;
    while (*link != pool)
        link = &(*link)->next;
    *link = pool->next;
    json_release(&pool->params);
    json_release(&pool->ready);
    task_notify(&api->pools_changed);
}

/* A sandbox that was made early must not differ from a new one. */
static int check_options(const cJSON *options, struct err *err)
{
    static const char *const barred[] = {"key", "name", "networkAlias", "ttl", "idleTimeout"};
    const char *found =
        text_equal(json_string(options, "projectMode"), "copy") ? "projectMode copy" : NULL;
    if (options && !cJSON_IsObject(options))
        return err_set(err, ERR_ARGUMENT, "Give those of create.", "options must be an object");
    for (size_t i = 0; i < COUNT(barred); i++)
        if (json_get(options, barred[i]) && !cJSON_IsNull(json_get(options, barred[i])))
            found = barred[i];
    return found ? err_set(err, ERR_ARGUMENT, "Leave it out, or create each sandbox by itself.",
                           "a pool's sandboxes cannot have the option %s", found)
                 : 0;
}

/* The first is made here, so that the caller learns what is wrong with the options. */
static int open_pool(struct api_call *call, void *opaque, struct err *err)
{
    struct pool_args *args = opaque;
    struct api *api = call->api;
    if (check_options(args->options, err) < 0 ||
        make_deliver(call, make_for(call, args->options, err), err) < 0)
        return -1;
    struct api_pool *pool = memory_new(sizeof *pool);
    *pool = (struct api_pool){.next = api->pools,
                              .api = api,
                              .params = TAKE(args->options),
                              .size = (size_t)args->size,
                              .idle_timeout = args->idle_timeout,
                              .ready = json_array(),
                              .expiry = clock_deadline(args->idle_timeout)};
    uuid_generate(pool->id);
    json_add(pool->ready, NULL, call->result);
    call->result = json_object();
    json_add_string(call->result, "pool", pool->id);
    api->pools = pool;
    task_start(task_loop(call->task), tend, pool);
    return 0;
}

static struct api_pool *find_pool(const struct api *api, const char *id)
{
    struct api_pool *pool = api->pools;
    while (pool && !text_equal(pool->id, id))
        pool = pool->next;
    return pool;
}

static int take(struct api_call *call, void *opaque, struct err *err)
{
    const struct pool_args *args = opaque;
    struct api_pool *pool = find_pool(call->api, args->pool);
    if (!pool || pool->draining)
        return err_set(err, ERR_NOT_FOUND, "It may have been closed. Create another.",
                       "there is no pool '%.100s'", args->pool);
    pool->expiry = clock_deadline(pool->idle_timeout);
    pool->failed = false;
    task_notify(&call->api->pools_changed);
    while (pool->ready->child) {
        AUTO_JSON cJSON *info = cJSON_DetachItemFromArray(pool->ready, 0);
        if (record_is_running(&call->api->runtime.store, json_string(info, "id")))
            return make_deliver(call, TAKE(info), err);
    }
    return make_deliver(call, make_for(call, pool->params, err), err);
}

static int drain(struct api_call *call, void *opaque, struct err *err)
{
    const struct pool_args *args = opaque;
    struct api *api = call->api;
    struct api_pool *pool = find_pool(api, args->pool);
    if (pool)
        pool->draining = true;
    task_notify(&api->pools_changed);
    while (find_pool(api, args->pool))
        if (task_await(call->task, &api->pools_changed, NULL, 0, NO_DEADLINE) < 0)
            return api_call_check(call, err);
    return 0;
}

const struct method pool_methods[] = {
    {"pool", open_pool, TAKES(pool_args, struct pool_args), .result = pool_result},
    {"take", take, TAKES(take_args, struct pool_args), .result = make_info_fields},
    {"drain", drain, TAKES(take_args, struct pool_args)},
    {0},
};
