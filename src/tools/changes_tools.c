/* Reading a sandbox's changes to its project, and bringing them home. */
#include <sys/mman.h>
#include <unistd.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/text.h"
#include "cowfold/tools/tool.h"

/* What a model can usefully read. */
#define LIST_MAX 1000
#define PATCH_MAX (256 * KIB)

struct changes_args {
    char *sandbox;
    char *path;
    struct strv paths;
    bool patch;
    char *branch;
};

/* It borrows the paths, and never sets `unsafe`. */
static struct review_request request_for(const struct tool_call *call,
                                         const struct changes_args *args)
{
    return (struct review_request){args->paths, args->paths, .limit = LIST_MAX,
                                   .patch_limit = PATCH_MAX,
                                   .skip_ignored = call->session->settings->mounts.skip_ignored};
}

static int list_changes(struct tool_call *call, void *opaque, struct err *err)
{
    struct changes_args *args = opaque;
    if (args->path)
        strv_add(&args->paths, args->path);
    AUTO_CLOSE int patch = args->patch ? memfd_create("patch", MFD_CLOEXEC) : -1;
    if (args->patch && patch < 0)
        return err_errno(err, NULL, "cannot make room for the patch");
    const struct review_request request = request_for(call, args);
    AUTO(changes_reply_done) struct changes_reply reply = {0};
    AUTO_FREE char *id = session_sandbox(call, args->sandbox, err);
    int result =
        id ? ask_changes(call->task, &call->session->runtime, id, &request, &patch, &reply, err)
           : -1;
    strv_done(&args->paths);
    if (result < 0)
        return -1;
    if (cJSON_GetArraySize(reply.omitted) == 0)
        json_release(&reply.omitted);
    args_to_json(changes_reply_fields, &reply, call->result);
    if (!args->patch)
        return 0;
    AUTO_BUF struct buf text = {0};
    if (lseek(patch, 0, SEEK_SET) < 0)
        return err_errno(err, NULL, "cannot read the patch");
    if (file_read_fd(patch, "the patch", PATCH_MAX, &text, err) < 0)
        return -1;
    json_add_string(call->result, "patch", buf_text(&text));
    return 0;
}

static int apply_branch(struct tool_call *call, const struct changes_args *args, struct err *err)
{
    AUTO(branch_reply_done) struct branch_reply reply = {0};
    if (args->paths.count > 0)
        return err_set(err, ERR_ARGUMENT, "Pass only one of them.",
                       "a branch takes whole commits, and no paths");
    AUTO_FREE char *id = session_sandbox(call, args->sandbox, err);
    if (!id || ask_branch(call->task, &call->session->runtime, id, &(struct by_name){args->branch},
                          NULL, &reply, err) < 0)
        return -1;
    json_add(call->result, "applied", json_array());
    json_add(call->result, "refused", json_array());
    args_to_json(branch_reply_fields, &reply, call->result);
    return 0;
}

static int apply_changes(struct tool_call *call, void *opaque, struct err *err)
{
    const struct changes_args *args = opaque;
    if (args->branch)
        return apply_branch(call, args, err);
    const struct review_request request = request_for(call, args);
    AUTO(apply_reply_done) struct apply_reply reply = {0};
    AUTO_FREE char *id = session_sandbox(call, args->sandbox, err);
    if (!id || ask_to_apply(call->task, &call->session->runtime, id, &request, &reply, err) < 0)
        return -1;
    json_add_strings(call->result, "applied", &reply.applied);
    json_add(call->result, "refused", TAKE(reply.refused));
    if (reply.truncated)
        json_add_integer(call->result, "truncated", reply.truncated);
    if (reply.ignored)
        json_add_integer(call->result, "ignored", reply.ignored);
    return 0;
}

static int sync_project(struct tool_call *call, void *opaque, struct err *err)
{
    const struct changes_args *args = opaque;
    AUTO(sync_reply_done) struct sync_reply reply = {0};
    AUTO_FREE char *id = session_sandbox(call, args->sandbox, err);
    if (!id || ask_sync(call->task, &call->session->runtime, id, &(struct nothing){0}, NULL, &reply,
                        err) < 0)
        return -1;
    if (cJSON_GetArraySize(reply.refused) == 0)
        json_release(&reply.refused);
    args_to_json(sync_reply_fields, &reply, call->result);
    return 0;
}

static const struct arg sync_args[] = {
    SANDBOX_ARG(struct changes_args),
    {0},
};

static const struct arg list_args[] = {
    SANDBOX_ARG(struct changes_args),
    {ARG("patch", ARG_BOOL, struct changes_args, patch), .help = "Also return a unified diff."},
    {ARG("path", ARG_STRING, struct changes_args, path),
     .help = "Only this file, directory or glob."},
    {0},
};

static const struct arg apply_args[] = {
    SANDBOX_ARG(struct changes_args),
    {ARG("paths", ARG_LIST, struct changes_args, paths),
     .help = "Files, directories or globs. Omit for all changes."},
    {ARG("branch", ARG_STRING, struct changes_args, branch),
     .help = "Instead of writing files, make your commits this branch of the user's repository."},
    {0},
};

static const struct field change_fields[] = {
    {.name = "path", .type = FIELD_STRING},
    {.name = "kind", .type = FIELD_STRING},
    {.name = "type", .type = FIELD_STRING},
    {.name = "conflict", .type = FIELD_BOOL},
    {.name = "merges", .type = FIELD_BOOL, .optional = true},
    {.name = "oldMode", .type = FIELD_STRING, .optional = true},
    {.name = "mode", .type = FIELD_STRING, .optional = true},
    {.name = "unsafe", .type = FIELD_STRING, .optional = true},
    {0},
};

static const struct field refusal_fields[] = {
    {.name = "path", .type = FIELD_STRING},
    {.name = "reason", .type = FIELD_STRING},
    {.name = "routine", .type = FIELD_BOOL, .optional = true},
    {0},
};

static const struct field list_result[] = {
    {.name = "changes", .type = FIELD_OBJECTS, .members = change_fields},
    {.name = "truncated", .type = FIELD_INTEGER, .optional = true},
    {.name = "ignored", .type = FIELD_INTEGER, .optional = true},
    {.name = "unmatched", .type = FIELD_STRINGS, .optional = true},
    {.name = "repositories", .type = FIELD_STRINGS, .optional = true},
    {.name = "omitted", .type = FIELD_OBJECTS, .optional = true, .members = refusal_fields},
    {.name = "directory", .type = FIELD_STRING, .optional = true},
    {.name = "patch", .type = FIELD_STRING, .optional = true},
    {0},
};

static const struct field apply_result[] = {
    {.name = "applied", .type = FIELD_STRINGS},
    {.name = "refused", .type = FIELD_OBJECTS, .members = refusal_fields},
    {.name = "ignored", .type = FIELD_INTEGER, .optional = true},
    {.name = "branch", .type = FIELD_STRING, .optional = true},
    {.name = "commit", .type = FIELD_STRING, .optional = true},
    {.name = "previous", .type = FIELD_STRING, .optional = true},
    {.name = "commits", .type = FIELD_INTEGER, .optional = true},
    {.name = "unsafe", .type = FIELD_OBJECTS, .optional = true, .members = refusal_fields},
    {.name = "uncommitted", .type = FIELD_STRINGS, .optional = true},
    {.name = "left", .type = FIELD_STRINGS, .optional = true},
    {.name = "truncated", .type = FIELD_INTEGER, .optional = true},
    {0},
};

static const struct field sync_result[] = {
    {.name = "merged", .type = FIELD_STRINGS},
    {.name = "conflicted", .type = FIELD_STRINGS},
    {.name = "refused", .type = FIELD_OBJECTS, .optional = true, .members = refusal_fields},
    {0},
};

const struct tool changes_tools[] = {
    {.name = "list_changes",
     .description = "List the files added, modified or deleted in /workspace compared with the "
                    "user's real project, committed or not. `conflict` means that the user's "
                    "edits overlap yours: call sync_project. Use this to review your work before "
                    "handing it over.",
     .traits = TOOL_READ_ONLY | TOOL_IDEMPOTENT,
     .args = list_args,
     .args_size = sizeof(struct changes_args),
     .result = list_result,
     .run = list_changes},
    {.name = "apply_changes",
     .description = "Write changes from /workspace to the user's real project, merged with theirs. "
                    "Conflicts (see sync_project), and "
                    "files that the host would execute (.git, hooks, editor tasks), are refused by "
                    "name. Check list_changes first, and leave build output behind.",
     .traits = TOOL_DESTRUCTIVE | TOOL_IDEMPOTENT | TOOL_NEEDS_APPLY,
     .args = apply_args,
     .args_size = sizeof(struct changes_args),
     .result = apply_result,
     .run = apply_changes},
    {.name = "sync_project",
     .description = "Merge the user's edits into the files that you changed too. In each "
                    "`conflicted` file, resolve the <<<<<<< markers, or remove the user's version "
                    "beside it (NAME.cowfold-host).",
     .traits = TOOL_IDEMPOTENT,
     .args = sync_args,
     .args_size = sizeof(struct changes_args),
     .result = sync_result,
     .run = sync_project},
    {0},
};
