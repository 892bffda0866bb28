/* create, fork, close, destroy, list and reap. */
#include "cowfold/store/collect.h"
#include "make.h"
#include "options.h"
#include "tools.h"

struct choice_args {
    struct strv labels;
    int64_t age;
};

#define KEY_ARG                                                                                    \
    {                                                                                              \
        ARG("key", ARG_STRING, struct make_args, key),                                             \
            .flags = ARG_KEEP_EMPTY,                                                               \
            .help = "A name under which it outlives this program, and is found again."             \
    }

static const struct arg create_args[] = {
    {ARG("image", ARG_STRING, struct make_args, image),
     .help = "An image or snapshot:NAME; the configured default-image, or else host, unless set."},
    KEY_ARG,
    {0},
};

static const struct arg fork_args[] = {KEY_ARG, {0}};

static const struct arg list_args[] = {
    {ARG("label", ARG_MAP, struct choice_args, labels), .help = "Only those with all of these."},
    {0},
};

static const struct arg reap_args[] = {
    {ARG("label", ARG_MAP, struct choice_args, labels), .flags = ARG_REQUIRED,
     .help = "Only those with all of these."},
    {ARG("olderThan", ARG_DURATION, struct choice_args, age), .max = DURATION_MOST,
     .help = "Only those that were made at least this long ago."},
    {0},
};

static const struct field list_result[] = {{"sandboxes", FIELD_OBJECTS, false, make_info_fields},
                                           {0}};
static const struct field reap_result[] = {{"removed", FIELD_STRINGS, false, NULL}, {0}};

static int create(struct api_call *call, void *args, struct err *err)
{
    const struct record *source = call->record.id ? &call->record : NULL;
    const struct making making = {call->task,    call->api, args,
                                  call->options, source,    &call->shielded};
    return make_deliver(call, make_sandbox(&making, err), err);
}

static int destroy_by_id(struct api_call *call, const char *id, struct err *err)
{
    api_tools_forget(call->api, id);
    return sandbox_destroy(call->task, &call->api->runtime, id, err);
}

static int destroy(struct api_call *call, void *args, struct err *err)
{
    (void)args;
    call->shielded = true;
    return destroy_by_id(call, call->record.id, err);
}

static int close_sandbox(struct api_call *call, void *args, struct err *err)
{
    api_tools_forget(call->api, call->record.id);
    return call->record.persistent ? 0 : destroy(call, args, err);
}

static int choose(struct api_call *call, const struct choice_args *args, struct record_list *chosen,
                  struct err *err)
{
    const struct store *store = &call->api->runtime.store;
    collect_all(call->task, store);
    if (record_list_read(store, chosen, err) < 0)
        return -1;
    for (size_t i = chosen->count; i-- > 0;)
        if (!record_has_labels(&chosen->items[i], &args->labels) ||
            (args->age && clock_wall() - chosen->items[i].created < args->age))
            record_list_remove(chosen, i);
    return 0;
}

static int list(struct api_call *call, void *args, struct err *err)
{
    AUTO(record_list_done) struct record_list chosen = {0};
    if (choose(call, args, &chosen, err) < 0)
        return -1;
    AUTO_JSON cJSON *rows =
        sandbox_describe_all(call->task, &call->api->runtime, chosen.items, chosen.count);
    cJSON *infos = json_add(call->result, "sandboxes", json_array());
    cJSON *row = rows->child;
    for (size_t i = 0; i < chosen.count; i++, row = row->next)
        json_add(infos, NULL, make_info(&chosen.items[i], row));
    return api_call_check(call, err);
}

static int reap(struct api_call *call, void *opaque, struct err *err)
{
    const struct choice_args *args = opaque;
    AUTO(record_list_done) struct record_list chosen = {0};
    if (args->labels.count == 0)
        return err_set(err, ERR_ARGUMENT, "Give the label of the sandboxes that may go.",
                       "reaping with no label would destroy every sandbox");
    if (choose(call, args, &chosen, err) < 0)
        return -1;
    cJSON *removed = json_add(call->result, "removed", json_array());
    for (size_t i = 0; i < chosen.count; i++) {
        if (destroy_by_id(call, chosen.items[i].id, err) < 0)
            return -1;
        json_add_string(removed, NULL, chosen.items[i].id);
    }
    return 0;
}

/* A pool reads its options as the first row does. */
const struct method sandbox_methods[] = {
    {"create", create, TAKES(create_args, struct make_args), .result = make_info_fields,
     .groups = GROUPS_CREATE},
    {"fork", create, METHOD_ON_SANDBOX, TAKES(fork_args, struct make_args),
     .result = make_info_fields, .groups = GROUPS_SANDBOX},
    {"close", close_sandbox, .traits = METHOD_ON_SANDBOX | METHOD_ENDS_SANDBOX},
    {"destroy", destroy, .traits = METHOD_ON_SANDBOX | METHOD_ENDS_SANDBOX},
    {"list", list, TAKES(list_args, struct choice_args), .result = list_result},
    {"reap", reap, TAKES(reap_args, struct choice_args), .result = reap_result},
    {0},
};
