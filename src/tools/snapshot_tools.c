/* snapshot_sandbox, restore_sandbox and delete_snapshot. */
#include "cowfold/base/uuid.h"
#include "cowfold/base/worker.h"
#include "cowfold/store/snapshot.h"
#include "cowfold/tools/policy.h"
#include "cowfold/tools/result.h"

struct snapshot_args {
    char *sandbox;
    char *name;
};

static const struct arg snapshot_args[] = {
    SANDBOX_ARG(struct snapshot_args),
    {ARG("name", ARG_STRING, struct snapshot_args, name),
     .help = "A name that is not taken. Made up if left out."},
    {0},
};

static const struct arg restore_args[] = {
    SANDBOX_ARG(struct snapshot_args),
    {ARG("snapshot", ARG_STRING, struct snapshot_args, name), .flags = ARG_REQUIRED,
     .help = "Its name."},
    {0},
};

static const struct arg delete_args[] = {
    {ARG("name", ARG_STRING, struct snapshot_args, name), .flags = ARG_REQUIRED,
     .help = "Its name."},
    {0},
};

static const struct field snapshot_result[] = {
    {"snapshot", FIELD_STRING, false, NULL}, {"image", FIELD_STRING, false, NULL}, {0}};
static const struct field success_result[] = {{"success", FIELD_BOOL, false, NULL}, {0}};

/* The whole store counts, since snapshots outlive the server that took them. */
static int check_room(const struct tool_call *call, struct err *err)
{
    const struct session *session = call->session;
    size_t most = (size_t)policy_most_snapshots(session->settings);
    for (;;) {
        AUTO_STRV struct strv names = {0};
        if (snapshot_names(&session->runtime.store, &names, err) < 0)
            return -1;
        if (names.count >= most)
            return err_set(
                err, ERR_POLICY,
                "Call delete_snapshot, or ask the user to run `cowfold snapshot rm` or raise "
                "--max-snapshots.",
                "the store already holds this server's limit of %zu snapshots", most);
        if (names.count + session->snapshotting < most)
            return 0;
        /* One that is under way may be among the names already, or may yet fail. */
        if (task_await(call->task, &session->snapshot_ended, NULL, 0, NO_DEADLINE) < 0)
            return err_errno(err, NULL, "cannot wait for the other snapshots");
    }
}

static int snapshot_sandbox(struct tool_call *call, void *opaque, struct err *err)
{
    const struct snapshot_args *args = opaque;
    char unique[UUID_SIZE];
    uuid_generate(unique);
    AUTO_FREE char *name =
        args->name ? string_copy(args->name) : string_format("snapshot-%.8s", unique);
    if (check_room(call, err) < 0)
        return -1;
    call->session->snapshotting++;
    AUTO_FREE char *id = session_sandbox(call, args->sandbox, err);
    int result = id ? ask_snapshot(call->task, &call->session->runtime, id, &(struct by_name){name},
                                   NULL, NULL, err)
                    : -1;
    call->session->snapshotting--;
    task_notify(&call->session->snapshot_ended);
    if (result < 0)
        return -1;
    if (snapshot_mark_by_call(call->task, &call->session->runtime.store, name, id, err) < 0)
        result_warn(call, "Only the user will be able to delete it: %s.", err->cause);
    json_add_string(call->result, "snapshot", name);
    json_add_owned(call->result, "image", string_format(SNAPSHOT_PREFIX "%s", name));
    return 0;
}

static int restore_sandbox(struct tool_call *call, void *opaque, struct err *err)
{
    const struct snapshot_args *args = opaque;
    const struct by_name request = {(char *)snapshot_name(args->name)};
    if (session_check_snapshot(call->session, request.name, err) < 0)
        return -1;
    AUTO_FREE char *id = session_sandbox(call, args->sandbox, err);
    if (!id || ask_restore(call->task, &call->session->runtime, id, &request, NULL, NULL, err) < 0)
        return -1;
    json_add_bool(call->result, "success", true);
    return 0;
}

struct removal {
    const struct store *store;
    const char *name;
};

/* One that a person took may be their way back from what a model does. */
static int remove_if_by_call(void *opaque, struct err *err)
{
    const struct removal *removal = opaque;
    AUTO_RECORD struct record snapshot = {0};
    if (snapshot_read(removal->store, removal->name, &snapshot, err) < 0)
        return -1;
    if (snapshot.by_call)
        return snapshot_remove(removal->store, removal->name, err);
    err_set(err, ERR_POLICY, NULL, "the snapshot '%s' is the user's", removal->name);
    return err_hint(err, "Ask the user to run `cowfold snapshot rm %s`.", removal->name);
}

static int delete_snapshot(struct tool_call *call, void *opaque, struct err *err)
{
    const struct snapshot_args *args = opaque;
    struct removal removal = {&call->session->runtime.store, snapshot_name(args->name)};
    const struct worker worker = {remove_if_by_call, .argument = &removal,
                                  .keep = {removal.store->fd}};
    if (session_check_snapshot(call->session, removal.name, err) < 0 ||
        worker_call(call->task, &worker, NULL, err) < 0)
        return -1;
    json_add_bool(call->result, "success", true);
    return 0;
}

const struct tool snapshot_tools[] = {
    {"snapshot_sandbox",
     "Save all of a sandbox's files, installed packages and project changes included, but not its "
     "processes. Pass the "
     "returned image to create_sandbox to fork it, or rewind with restore_sandbox. It stays until "
     "it is deleted.",
     0, snapshot_args, sizeof(struct snapshot_args), snapshot_result, snapshot_sandbox},
    {"restore_sandbox",
     "Put a sandbox's files back as they were in a snapshot. Kills its processes, and drops every "
     "later change.",
     TOOL_DESTRUCTIVE | TOOL_IDEMPOTENT, restore_args, sizeof(struct snapshot_args), success_result,
     restore_sandbox},
    {"delete_snapshot", "Delete a snapshot that snapshot_sandbox took. Destroy its forks first.",
     TOOL_DESTRUCTIVE, delete_args, sizeof(struct snapshot_args), success_result, delete_snapshot},
    {0},
};
