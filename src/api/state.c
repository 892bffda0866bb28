/* What a sandbox has written: snapshots of it, and its changes to a project. */
#include <stdlib.h>
#include <sys/mman.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/uuid.h"
#include "cowfold/store/snapshot.h"
#include "method.h"

struct state_args {
    char *name;
    struct strv paths;
    bool skip_ignored;
    bool patch;
};

#define CHOICE_ROWS                                                                                \
    {ARG("paths", ARG_LIST, struct state_args, paths),                                             \
     .help = "Only these paths or globs of the project. An empty list chooses nothing."},          \
    {                                                                                              \
        ARG("skipIgnored", ARG_BOOL, struct state_args, skip_ignored),                             \
            .help = "Leave out what git ignores, unless a path names it."                          \
    }

static const struct arg snapshot_args[] = {
    {ARG("name", ARG_STRING, struct state_args, name), .help = "Made up if left out."}, {0}};

static const struct arg name_args[] = {
    {ARG("name", ARG_STRING, struct state_args, name), .flags = ARG_REQUIRED,
     .help = "The snapshot."},
    {0},
};

static const struct arg diff_args[] = {
    CHOICE_ROWS,
    {ARG("patch", ARG_BOOL, struct state_args, patch), .help = "Give a unified diff too."},
    {0},
};

static const struct arg apply_args[] = {CHOICE_ROWS, {0}};

static const struct field snapshot_result[] = {
    {"name", FIELD_STRING, false, NULL}, {"image", FIELD_STRING, false, NULL}, {0}};

static const struct field change_fields[] = {
    {"path", FIELD_STRING, false, NULL},
    {"kind", FIELD_STRING, false, NULL},
    {"type", FIELD_STRING, false, NULL},
    {"conflict", FIELD_BOOL, false, NULL},
    {"merges", FIELD_BOOL, true, NULL},
    {"mode", FIELD_STRING, true, NULL},
    {"oldMode", FIELD_STRING, true, NULL},
    {"unsafe", FIELD_STRING, true, NULL},
    {0},
};

static const struct field reason_fields[] = {
    {"path", FIELD_STRING, false, NULL}, {"reason", FIELD_STRING, false, NULL}, {0}};

static const struct field diff_result[] = {
    {"changes", FIELD_OBJECTS, false, change_fields},
    {"repositories", FIELD_STRINGS, false, NULL},
    {"omitted", FIELD_OBJECTS, false, reason_fields},
    {"truncated", FIELD_INTEGER, false, NULL},
    {0},
};

static const struct field apply_result[] = {
    {"applied", FIELD_STRINGS, false, NULL},
    {"refused", FIELD_OBJECTS, false, reason_fields},
    {"complete", FIELD_BOOL, false, NULL},
    {"truncated", FIELD_INTEGER, false, NULL},
    {0},
};

static const struct field sync_result[] = {
    {"merged", FIELD_STRINGS, false, NULL},
    {"conflicted", FIELD_STRINGS, false, NULL},
    {"refused", FIELD_OBJECTS, false, reason_fields},
    {0},
};

static int snapshot(struct api_call *call, void *opaque, struct err *err)
{
    const struct state_args *args = opaque;
    char unique[UUID_SIZE];
    uuid_generate(unique);
    AUTO_FREE char *name = args->name ? string_copy(snapshot_name(args->name))
                                      : string_format("snapshot-%.8s", unique);
    json_add_string(call->result, "name", name);
    json_add_owned(call->result, "image", string_format(SNAPSHOT_PREFIX "%s", name));
    return ask_snapshot(call->task, &call->api->runtime, call->record.id, &(struct by_name){name},
                        NULL, NULL, err);
}

static int restore(struct api_call *call, void *opaque, struct err *err)
{
    const struct state_args *args = opaque;
    return ask_restore(call->task, &call->api->runtime, call->record.id,
                       &(struct by_name){(char *)snapshot_name(args->name)}, NULL, NULL, err);
}

static int delete_snapshot(struct api_call *call, void *opaque, struct err *err)
{
    const struct state_args *args = opaque;
    return snapshot_remove(&call->api->runtime.store, snapshot_name(args->name), err);
}

/* To a keeper no paths mean all, which a program whose filter left none does not mean. */
static bool chooses_nothing(const struct state_args *args)
{
    return args->paths.items && args->paths.count == 0;
}

/* It borrows the paths. */
static struct review_request request_for(const struct api_call *call, const struct state_args *args)
{
    return (struct review_request){args->paths, args->paths,
                                   .skip_ignored = args->skip_ignored ||
                                                   call->record.settings.mounts.skip_ignored};
}

static void add_list(struct api_call *call, const char *key, cJSON **list)
{
    json_add(call->result, key, *list ? TAKE(*list) : json_array());
}

static int send_patch(struct api_call *call, int patch, struct err *err)
{
    UNZEROED char chunk[API_CHUNK];
    ssize_t got;
    for (off_t at = 0; (got = pread(patch, chunk, sizeof chunk, at)) > 0; at += got)
        if (api_call_output(call, NULL, NULL, chunk, (size_t)got, err) < 0)
            return -1;
    return got < 0 ? err_errno(err, NULL, "cannot read the patch") : 0;
}

static int diff(struct api_call *call, void *opaque, struct err *err)
{
    const struct state_args *args = opaque;
    const struct review_request request = request_for(call, args);
    AUTO(changes_reply_done) struct changes_reply reply = {0};
    AUTO_CLOSE int patch = args->patch ? memfd_create("patch", MFD_CLOEXEC) : -1;
    if (args->patch && patch < 0)
        return err_errno(err, NULL, "cannot make room for the patch");
    if (!chooses_nothing(args) && ask_changes(call->task, &call->api->runtime, call->record.id,
                                              &request, &patch, &reply, err) < 0)
        return -1;
    add_list(call, "changes", &reply.changes);
    json_add_strings(call->result, "repositories", &reply.repositories);
    add_list(call, "omitted", &reply.omitted);
    json_add_integer(call->result, "truncated", reply.truncated);
    return args->patch ? send_patch(call, patch, err) : 0;
}

static int apply(struct api_call *call, void *opaque, struct err *err)
{
    const struct state_args *args = opaque;
    const struct review_request request = request_for(call, args);
    AUTO(apply_reply_done) struct apply_reply reply = {.complete = chooses_nothing(args)};
    if (!chooses_nothing(args) &&
        ask_to_apply(call->task, &call->api->runtime, call->record.id, &request, &reply, err) < 0)
        return -1;
    json_add_strings(call->result, "applied", &reply.applied);
    add_list(call, "refused", &reply.refused);
    json_add_bool(call->result, "complete", reply.complete);
    json_add_integer(call->result, "truncated", reply.truncated);
    return 0;
}

static int sync_project(struct api_call *call, void *args, struct err *err)
{
    AUTO(sync_reply_done) struct sync_reply reply = {0};
    (void)args;
    if (ask_sync(call->task, &call->api->runtime, call->record.id, NULL, NULL, &reply, err) < 0)
        return -1;
    json_add_strings(call->result, "merged", &reply.merged);
    json_add_strings(call->result, "conflicted", &reply.conflicted);
    add_list(call, "refused", &reply.refused);
    return 0;
}

#define ON_STATE(table) METHOD_ON_SANDBOX, TAKES(table, struct state_args)

const struct method state_methods[] = {
    {"snapshot", snapshot, ON_STATE(snapshot_args), .result = snapshot_result},
    {"restore", restore, ON_STATE(name_args)},
    {"deleteSnapshot", delete_snapshot, TAKES(name_args, struct state_args)},
    {"diff", diff, ON_STATE(diff_args), .result = diff_result},
    {"apply", apply, ON_STATE(apply_args), .result = apply_result},
    {"sync", sync_project, METHOD_ON_SANDBOX, .result = sync_result},
    {0},
};
