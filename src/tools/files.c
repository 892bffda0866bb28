#include "files.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "cowfold/base/text.h"
#include "cowfold/client/mount_policy.h"
#include "host_edits.h"

static char *refuse(const char *path, const char *why, struct err *err)
{
    err_set(err, ERR_POLICY, "Use a path inside /workspace, such as src/main.c.",
            "the path '%.300s' %s", path, why);
    return NULL;
}

char *files_check_path(const char *path, struct err *err)
{
    AUTO_STRV struct strv parts = {0};
    AUTO_STRV struct strv kept = {0};
    long depth = 0;
    if (strlen(path) >= PATH_MAX - sizeof WORKSPACE)
        return refuse(path, "is too long", err);
    if (isalpha((unsigned char)path[0]) && path[1] == ':' &&
        (path[2] == '/' || path[2] == '\\' || !path[2]))
        return refuse(path, "has a drive letter, and so is outside /workspace", err);
    strv_split(&parts, path, "/");
    if (path[0] == '/' && (parts.count == 0 || !text_equal(parts.items[0], &WORKSPACE[1])))
        return refuse(path, "is outside /workspace", err);
    for (size_t i = path[0] == '/'; i < parts.count; i++) {
        if (text_equal(parts.items[i], "."))
            continue;
        /* ".." is kept, because after a link it does not undo the name before it. */
        depth += text_equal(parts.items[i], "..") ? -1 : 1;
        if (depth < 0)
            return refuse(path, "leads outside /workspace", err);
        strv_add(&kept, parts.items[i]);
    }
    return kept.count ? strv_join(&kept, "/") : string_copy(".");
}

static const char *root_of(const struct tool_call *call)
{
    return call->root ? call->root : WORKSPACE;
}

int files_choose_workdir(const struct tool_call *call, const char *workdir, struct job *job,
                         struct err *err)
{
    AUTO_FREE char *path = workdir ? files_check_path(workdir, err) : NULL;
    job->workdir = path ? string_format("%s/%s", root_of(call), path) : string_copy(call->root);
    job->workdir_in_workspace = path && !call->root;
    return workdir && !path ? -1 : 0;
}

int files_run(const struct tool_call *call, const char *id, const char *operation, const char *path,
              const struct strv *more, struct capture *capture, struct err *err)
{
    AUTO_JOB struct job job = {.file_helper = true,
                               .again = true,
                               .workdir = string_copy(root_of(call)),
                               .timeout = CAPTURE_TIMEOUT};
    STRV_ADD(&job.argv, operation, path);
    if (more)
        strv_add_all(&job.argv, more);
    capture->cut = true;
    if (capture_run(call, id, &job, capture, err) < 0)
        return -1;
    return files_check_exit(capture, operation, path, err);
}

int files_check_exit(const struct capture *capture, const char *operation, const char *path,
                     struct err *err)
{
    if (capture->exit_code == 0)
        return 0;
    return err_set(err, ERR_SYSTEM, "Stop what is running in the sandbox, and try again.",
                   "cannot %s '%.300s': %s", operation, path,
                   capture->result.timed_out       ? "it took too long"
                   : capture->result.oom_killed    ? "the sandbox is out of memory"
                   : capture->result.disk_exceeded ? "the sandbox is over its disk limit"
                                                   : "the helper was killed");
}

int files_read(const struct tool_call *call, const char *id, const char *path, int64_t byte,
               int64_t lines, size_t most, struct init_read_header *header, struct buf *data,
               struct err *err)
{
    AUTO_STRV struct strv numbers = {0};
    AUTO_CAPTURE struct capture capture = {.limit = sizeof *header + most};
    strv_format(&numbers, "%" PRId64, byte);
    strv_format(&numbers, "%" PRId64, lines);
    strv_format(&numbers, "%zu", most);
    int result = files_run(call, id, "read", path, &numbers, &capture, err);
    if (capture.out.length >= sizeof *header)
        memcpy(header, capture.out.data, sizeof *header);
    /* A hidden file is absent from an overlay, and empty in a bind. */
    if ((result < 0 ? err->code == ERR_NOT_FOUND : header->size == 0) &&
        mount_policy_hides(&call->session->settings->mounts, path))
        return err_set(err, ERR_POLICY, "Do without it, or ask the user for what you need of it.",
                       "'%.300s' is hidden from the sandbox, as a secret", path);
    if (result < 0)
        return -1;
    if (capture.out.length < sizeof *header || header->size < 0 || header->start < 0 ||
        header->start > INT64_MAX / 2)
        return err_set(err, ERR_SYSTEM, "Try again.", "the sandbox gave no answer for '%.300s'",
                       path);
    buf_add(data, capture.out.data + sizeof *header, capture.out.length - sizeof *header);
    return 0;
}

int files_await_turn(const struct tool_call *call, const char *id, struct files_turn *turn,
                     struct err *err)
{
    struct session *session = call->session;
    while (strv_contains(&session->writing, id))
        if (task_await(call->task, &session->write_ended, NULL, 0, NO_DEADLINE) < 0)
            return err_errno(err, NULL, "cannot write the file");
    strv_add(&session->writing, id);
    *turn = (struct files_turn){call, id};
    return 0;
}

void files_end_turn(struct files_turn *turn)
{
    if (!turn->id)
        return;
    strv_remove(&turn->call->session->writing, turn->id);
    task_notify(&turn->call->session->write_ended);
}

int files_write(const struct files_turn *turn, const char *path, const struct buf *bytes,
                bool append, const struct buf *original, struct err *err)
{
    struct session *session = turn->call->session;
    AUTO_STRV struct strv digest = {0};
    AUTO_CAPTURE struct capture capture = {.input = bytes};
    if (original)
        strv_format(&digest, "%" PRIx64,
                    init_digest(INIT_DIGEST_START, original->data, original->length));
    host_edits_begin_own(session, path);
    int result =
        files_run(turn->call, turn->id, append ? "append" : "write", path, &digest, &capture, err);
    host_edits_end_own(session, path, result == 0 && !append ? bytes : NULL);
    if (original && capture.result.failure.error == ESTALE)
        return err_set(err, ERR_EXISTS, "Read it again, and repeat the edit.",
                       "'%.300s' changed during the edit, which was not made", path);
    return result;
}
