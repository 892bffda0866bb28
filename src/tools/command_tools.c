/* execute_command and bash. */
#include "command_tools.h"

#include "cowfold/base/fd.h"
#include "cowfold/base/text.h"
#include "cowfold/tools/policy.h"
#include "files.h"

#define CHANGES_MOST 500

#define COMMAND_ARG                                                                                \
    {                                                                                              \
        ARG("command", ARG_STRING, struct command_args, command), .flags = ARG_REQUIRED,           \
                                                                  .help = "A shell command line."  \
    }

static const struct arg execute_args[] = {
    SANDBOX_ARG(struct command_args),
    COMMAND_ARG,
    TIMEOUT_ARG,
    {ARG("workingDir", ARG_STRING, struct command_args, workdir),
     .help = "Relative to /workspace."},
    {ARG("stdin", ARG_BYTES, struct command_args, input), .help = "Text for standard input."},
    {ARG("env", ARG_MAP, struct command_args, env),
     .help = "Environment variables for this command."},
    {ARG("reportChanges", ARG_BOOL, struct command_args, report_changes),
     .help = "Also list the files that it changed, anywhere."},
    {0},
};

static const struct arg bash_args[] = {COMMAND_ARG, TIMEOUT_ARG, {0}};

static const struct field change_fields[] = {{"path", FIELD_STRING, false, NULL},
                                             {"kind", FIELD_STRING, false, NULL},
                                             {"type", FIELD_STRING, false, NULL},
                                             {0}};

static const struct field command_result[] = {
    COMMAND_FIELDS,
    {"changes", FIELD_OBJECTS, true, change_fields},
    {"changesTruncated", FIELD_BOOL, true, NULL},
    {0},
};

void command_report(struct tool_call *call, struct capture *capture)
{
    capture_report(capture, "stdout", call->result);
    json_add_integer(call->result, "executionTimeMs", capture->elapsed);
    json_add_bool(call->result, "timedOut", capture->result.timed_out);
    json_add_bool(call->result, "oomKilled", capture->result.oom_killed);
    json_add_bool(call->result, "truncated", capture->truncated);
}

static int run_program(struct tool_call *call, const char *id, const struct command_args *args,
                       const char *const *argv, struct err *err)
{
    AUTO_JOB struct job job = {0};
    AUTO_CAPTURE struct capture capture = {.input = &args->input};
    if (policy_timeout(call->session->settings, args->timeout, CAPTURE_TIMEOUT, &job.timeout, err) <
            0 ||
        files_choose_workdir(call, args->workdir, &job, err) < 0)
        return -1;
    strv_add_array(&job.argv, argv);
    strv_add_all(&job.env, &args->env);
    struct runtime *runtime = &call->session->runtime;
    AUTO_CLOSE int files = -1;
    if (args->report_changes && (files = job_note_files(call->task, runtime, id, err)) < 0)
        return -1;
    if (capture_run(call, id, &job, &capture, err) < 0)
        return capture_lacks_program(&capture) ? 1 : -1;
    /* The command has run, so its result is worth more than a failure to list its changes. */
    if (files >= 0) {
        AUTO(fs_diff_reply_done) struct fs_diff_reply changed = {0};
        if (ask_fs_diff(call->task, runtime, id, &(struct fs_diff_request){.limit = CHANGES_MOST},
                        &files, &changed, err) < 0)
            changed.truncated = true;
        args_to_json(fs_diff_reply_fields, &changed, call->result);
    }
    command_report(call, &capture);
    return 0;
}

static bool succeeds(const struct tool_call *call, const char *id, const char *const *argv,
                     const struct buf *input)
{
    AUTO_JOB struct job job = {.timeout = CAPTURE_TIMEOUT};
    AUTO_CAPTURE struct capture capture = {.input = input};
    strv_add_array(&job.argv, argv);
    return capture_run(call, id, &job, &capture, &(struct err){0}) == 0 && capture.exit_code == 0;
}

int command_run_first(struct tool_call *call, const struct command_args *args,
                      const struct candidate *candidates, struct err *err)
{
    AUTO_FREE char *id = session_sandbox(call, args->sandbox, err);
    int outcome = id ? 1 : -1;
    for (; outcome == 1 && candidates->argv; candidates++)
        if (!candidates->probe || succeeds(call, id, candidates->probe, &args->input))
            outcome = run_program(call, id, args, candidates->argv, err);
    return outcome;
}

static int execute_command(struct tool_call *call, void *opaque, struct err *err)
{
    const struct command_args *args = opaque;
    const struct candidate shell[] = {{CHOICES("/bin/sh", "-c", args->command), NULL}, {0}};
    return command_run_first(call, args, shell, err) == 0 ? 0 : -1;
}

static int bash(struct tool_call *call, void *opaque, struct err *err)
{
    const struct command_args *args = opaque;
    const struct candidate shells[] = {{CHOICES("bash", "-c", args->command), NULL},
                                       {CHOICES("/bin/sh", "-c", args->command), NULL},
                                       {0}};
    return command_run_first(call, args, shells, err) == 0 ? 0 : -1;
}

const struct tool command_tools[] = {
    {"execute_command",
     "Run a command with /bin/sh (not bash) in /workspace, and return its output and exit code. "
     "Files and background children stay for later calls; variables and cd do not. Long output "
     "comes back as head and tail; process_logs pages through its outputLog. For a server, use "
     "start_process.",
     TOOL_CORE | TOOL_DESTRUCTIVE | TOOL_OPEN_WORLD, execute_args, sizeof(struct command_args),
     command_result, execute_command},
    {"bash",
     "Run a command with bash, or /bin/sh if the image has none, and return its output and exit "
     "code. Files and background children stay for later calls, until this server exits; "
     "variables and cd do not.",
     TOOL_ALONE | TOOL_BRIEFS | TOOL_DESTRUCTIVE | TOOL_OPEN_WORLD, bash_args,
     sizeof(struct command_args), command_result, bash},
    {0},
};
