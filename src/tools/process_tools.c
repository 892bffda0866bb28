/* start_process, process_logs and stop_process. */
#include <inttypes.h>

#include "cowfold/base/text.h"
#include "cowfold/store/logfile.h"
#include "cowfold/tools/result.h"
#include "files.h"

#define READY_TIMEOUT 45000 /* within the 60 s that clients wait */
#define SETTLE_TIME 100     /* long enough to see a mistyped command fail */
#define SETTLE_STEP 10
#define LAST_WORDS 560

struct process_args {
    char *sandbox;
    char *name;
    char *command;
    char *workdir;
    int64_t port;
    char *cursor;
};

#define NAME_ARG(text)                                                                             \
    {                                                                                              \
        ARG("name", ARG_STRING, struct process_args, name), .flags = ARG_REQUIRED, .help = (text)  \
    }

static const struct arg start_args[] = {
    SANDBOX_ARG(struct process_args),
    NAME_ARG("A name for process_logs and stop_process."),
    {ARG("command", ARG_STRING, struct process_args, command), .flags = ARG_REQUIRED,
     .help = "A shell command line."},
    {ARG("workingDir", ARG_STRING, struct process_args, workdir),
     .help = "Relative to /workspace."},
    {ARG("port", ARG_INTEGER, struct process_args, port), .min = 1, .max = 65535,
     .help = "Wait until this port listens, and publish it on the host's loopback."},
    {0},
};

static const struct arg logs_args[] = {
    SANDBOX_ARG(struct process_args),
    NAME_ARG("A process's name, or a command's outputLog."),
    {ARG("cursor", ARG_STRING, struct process_args, cursor),
     .help = "From the previous call, to get only what is new."},
    {0},
};

static const struct arg stop_args[] = {
    SANDBOX_ARG(struct process_args), NAME_ARG("As given to start_process."), {0}};

static const struct field start_result[] = {
    {"name", FIELD_STRING, false, NULL},  {"running", FIELD_BOOL, false, NULL},
    {"url", FIELD_STRING, true, NULL},    {"exitCode", FIELD_INTEGER, true, NULL},
    {"output", FIELD_STRING, true, NULL}, {0},
};

static const struct field logs_result[] = {
    {"output", FIELD_PAGE, false, NULL},
    {"cursor", FIELD_STRING, false, NULL},
    {"running", FIELD_BOOL, false, NULL},
    {"exitCode", FIELD_INTEGER, true, NULL},
    {"more", FIELD_BOOL, false, NULL},
    {"skippedBytes", FIELD_INTEGER, true, NULL},
    {0},
};

static const struct field stop_result[] = {{"exitCode", FIELD_INTEGER, false, NULL}, {0}};

static int read_end(const struct tool_call *call, const char *id, const char *name,
                    struct logfile_page *page, struct err *err)
{
    logfile_page_done(page);
    return logfile_read(&call->session->runtime.store, id, name, -LAST_WORDS, LAST_WORDS, page,
                        err);
}

static int await_port(struct tool_call *call, const char *id, const struct process_args *args,
                      struct err *err)
{
    AUTO_LOGFILE_PAGE struct logfile_page page = {0};
    const struct port_request request = {args->name, args->port, READY_TIMEOUT};
    AUTO(port_reply_done) struct port_reply reply = {0};
    if (ask_await_port(call->task, &call->session->runtime, id, &request, NULL, &reply, err) < 0 ||
        read_end(call, id, args->name, &page, err) < 0)
        return -1;
    if (reply.url) {
        json_add_bool(call->result, "running", page.running);
        json_add_string(call->result, "url", reply.url);
        return 0;
    }
    if (page.running)
        return err_set(err, ERR_TIMEOUT,
                       "It is still running. Read process_logs, or call stop_process.",
                       "nothing listens on port %d after 45 s. The latest output:\n%s",
                       (int)args->port, buf_text(&page.data));
    return err_set(err, ERR_SYSTEM,
                   "Fix the cause and start it again. process_logs has all of the output.",
                   "the process exited with code %d before port %d listened. Its last output:\n%s",
                   page.exit_code, (int)args->port, buf_text(&page.data));
}

static int await_settling(struct tool_call *call, const char *id, const char *name, struct err *err)
{
    AUTO_LOGFILE_PAGE struct logfile_page page = {0};
    int64_t deadline = clock_deadline(SETTLE_TIME);
    do {
        if (task_poll(call->task, NULL, 0, clock_deadline(SETTLE_STEP)) < 0)
            return err_errno(err, NULL, "the process was not waited for");
        if (read_end(call, id, name, &page, err) < 0)
            return -1;
    } while (page.running && clock_now() < deadline);
    json_add_bool(call->result, "running", page.running);
    if (!page.running) {
        json_add_integer(call->result, "exitCode", page.exit_code);
        json_add_bytes(call->result, "output", page.data.data, page.data.length);
    }
    return 0;
}

static int start_process(struct tool_call *call, void *opaque, struct err *err)
{
    const struct process_args *args = opaque;
    AUTO_JOB struct job job = {.name = string_copy(args->name), .port = args->port};
    STRV_ADD(&job.argv, "/bin/sh", "-c", args->command);
    if (settings_check_name("process", args->name, err) < 0 ||
        files_choose_workdir(args->workdir, &job, err) < 0)
        return -1;
    AUTO_FREE char *id = session_sandbox(call, args->sandbox, err);
    if (!id ||
        ask_start_process(call->task, &call->session->runtime, id, &job, NULL, NULL, err) < 0)
        return -1;
    json_add_string(call->result, "name", args->name);
    return args->port ? await_port(call, id, args, err) : await_settling(call, id, args->name, err);
}

static int process_logs(struct tool_call *call, void *opaque, struct err *err)
{
    const struct process_args *args = opaque;
    AUTO_LOGFILE_PAGE struct logfile_page page = {0};
    int64_t cursor = 0;
    if (args->cursor && (!text_parse_integer(args->cursor, &cursor) || cursor < 0))
        return err_set(err, ERR_ARGUMENT,
                       "Pass the cursor of an earlier result, or none to start from the beginning.",
                       "'%.100s' is not a cursor", args->cursor);
    AUTO_FREE char *id = session_sandbox(call, args->sandbox, err);
    if (!id || logfile_read(&call->session->runtime.store, id, args->name, cursor, CAPTURE_LIMIT,
                            &page, err) < 0)
        return -1;
    if (cursor > page.total)
        return err_set(err, ERR_ARGUMENT,
                       "A process that is started again has a new log: pass no cursor.",
                       "the cursor %" PRId64 " is past the end of '%s'", cursor, args->name);
    buf_truncate(&page.data, result_page_length(call, page.data.data, page.data.length));
    bool more = page.start + (int64_t)page.data.length < page.total;
    size_t length = more || page.running ? text_whole_length(page.data.data, page.data.length)
                                         : page.data.length;
    json_add_bytes(call->result, "output", page.data.data, length);
    json_add_owned(call->result, "cursor", string_format("%" PRId64, page.start + (int64_t)length));
    json_add_bool(call->result, "running", page.running);
    if (!page.running)
        json_add_integer(call->result, "exitCode", page.exit_code);
    json_add_bool(call->result, "more", more);
    if (page.start > cursor)
        json_add_integer(call->result, "skippedBytes", page.start - cursor);
    return 0;
}

static int stop_process(struct tool_call *call, void *opaque, struct err *err)
{
    const struct process_args *args = opaque;
    AUTO_LOGFILE_PAGE struct logfile_page page = {0};
    AUTO_FREE char *id = session_sandbox(call, args->sandbox, err);
    if (!id ||
        ask_stop_process(call->task, &call->session->runtime, id, &(struct by_name){args->name},
                         NULL, NULL, err) < 0 ||
        read_end(call, id, args->name, &page, err) < 0)
        return -1;
    if (page.running)
        return err_set(err, ERR_TIMEOUT, "Try again, or destroy the sandbox.",
                       "'%s' is still running", args->name);
    json_add_integer(call->result, "exitCode", page.exit_code);
    return 0;
}

const struct tool process_tools[] = {
    {"start_process",
     "Start a long-running command, such as a dev server or a watcher, in the background. With "
     "port, it returns a URL "
     "once the port listens, or fails with the output if the process dies first.",
     TOOL_DESTRUCTIVE | TOOL_OPEN_WORLD, start_args, sizeof(struct process_args), start_result,
     start_process},
    {"process_logs",
     "Read up to 32 KiB of a background process's output, or of a truncated command's outputLog, "
     "and whether it still "
     "runs. Pass the returned cursor to go on. The last 16 MiB are kept.",
     TOOL_READ_ONLY, logs_args, sizeof(struct process_args), logs_result, process_logs},
    {"stop_process",
     "Stop a background process and all that it started: SIGTERM, then SIGKILL after 2 s.",
     TOOL_DESTRUCTIVE | TOOL_IDEMPOTENT, stop_args, sizeof(struct process_args), stop_result,
     stop_process},
    {0},
};
