/* run, and the methods of a process in the background. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cowfold/base/uuid.h"
#include "cowfold/client/background.h"
#include "flow.h"
#include "method.h"

#define LAST_WORDS 500
#define LOOK_INTERVAL 20

struct process_args {
    struct job job;
    char *command;
    int64_t cursor;
    bool follow;
    bool eof;
};

#define ROW(key, kind, field, ...)                                                                 \
    {                                                                                              \
        ARG(key, kind, struct process_args, field), __VA_ARGS__                                    \
    }
#define COMMAND_ROWS                                                                               \
    ROW("command", ARG_STRING, command, .flags = ARG_KEEP_EMPTY, .help = "A line for /bin/sh."),   \
        ROW("argv", ARG_LIST, job.argv, .help = "Or a program and its arguments."),                \
        ROW("env", ARG_MAP, job.env, .help = "Variables, beside the sandbox's."),                  \
        ROW("workdir", ARG_STRING, job.workdir, .help = "The directory to start in."),             \
        ROW("user", ARG_STRING, job.user, .help = "Run as this user, by name or number.")
#define NAME_ROW ROW("name", ARG_STRING, job.name, .flags = ARG_REQUIRED, .help = "The process.")
#define PORT_ROWS(how)                                                                             \
    ROW("port", ARG_INTEGER, job.port, .flags = (how), .min = 1, .max = 65535,                     \
        .help = "Wait until this port listens, and publish it on the host's loopback."),           \
        ROW("timeout", ARG_DURATION, job.timeout, .fallback = "45s", .min = 1,                     \
            .max = DURATION_MOST, .help = "How long to wait for the port.")
#define SIZE_ROWS(how)                                                                             \
    ROW("rows", ARG_INTEGER, job.rows, .flags = (how), .min = 1, .max = 65535,                     \
        .help = "The terminal's height."),                                                         \
        ROW("columns", ARG_INTEGER, job.columns, .flags = (how), .min = 1, .max = 65535,           \
            .help = "The terminal's width.")

static const struct arg run_args[] = {
    COMMAND_ROWS,
    ROW("timeout", ARG_DURATION, job.timeout, .max = DURATION_MOST,
        .help = "Kill it, and all that it started, after this long."),
    ROW("stdin", ARG_BOOL, job.open_input, .help = "Input follows."),
    {0},
};

static const struct arg start_args[] = {
    COMMAND_ROWS,
    ROW("name", ARG_STRING, job.name, .help = "A name to find it by. Made up if left out."),
    PORT_ROWS(0),
    ROW("stdin", ARG_BOOL, job.open_input, .help = "Keep its input open, for send."),
    ROW("tty", ARG_BOOL, job.terminal, .help = "Give it a terminal, which keeps its input open."),
    SIZE_ROWS(0),
    {0},
};

static const struct arg logs_args[] = {
    NAME_ROW,
    ROW("cursor", ARG_INTEGER, cursor, .max = 1e15, .help = "From an earlier result."),
    ROW("follow", ARG_BOOL, follow, .help = "Go on until the process ends."),
    {0},
};

static const struct arg wait_args[] = {
    NAME_ROW,
    ROW("timeout", ARG_DURATION, job.timeout, .min = 1, .max = DURATION_MOST,
        .help = "Give up after this long, and leave it running."),
    {0},
};

static const struct arg send_args[] = {
    NAME_ROW, ROW("eof", ARG_BOOL, eof, .help = "End its input afterwards."), {0}};
static const struct arg resize_args[] = {NAME_ROW, SIZE_ROWS(ARG_REQUIRED), {0}};
static const struct arg name_args[] = {NAME_ROW, {0}};
static const struct arg preview_args[] = {PORT_ROWS(ARG_REQUIRED), {0}};

const struct field method_denial_fields[] = {
    {"destination", FIELD_STRING, false, NULL}, {"hint", FIELD_STRING, false, NULL}, {0}};

static const struct field run_result[] = {
    {"ok", FIELD_BOOL, false, NULL},
    {"exitCode", FIELD_INTEGER, false, NULL},
    {"timedOut", FIELD_BOOL, false, NULL},
    {"oomKilled", FIELD_BOOL, false, NULL},
    {"diskExceeded", FIELD_BOOL, false, NULL},
    {"durationMs", FIELD_INTEGER, false, NULL},
    {"deniedConnections", FIELD_OBJECTS, false, method_denial_fields},
    {"warnings", FIELD_STRINGS, true, NULL},
    {0},
};

static const struct field start_result[] = {
    {"name", FIELD_STRING, false, NULL}, {"url", FIELD_STRING, true, NULL}, {0}};
static const struct field logs_result[] = {
    {"running", FIELD_BOOL, false, NULL},
    {"exitCode", FIELD_INTEGER, true, NULL},
    {"cursor", FIELD_INTEGER, false, NULL},
    {"skippedBytes", FIELD_INTEGER, false, NULL},
    {0},
};
static const struct field exit_result[] = {{"exitCode", FIELD_INTEGER, false, NULL}, {0}};
static const struct field preview_result[] = {{"url", FIELD_STRING, false, NULL}, {0}};

static int choose_argv(struct process_args *args, struct err *err)
{
    if (!args->command == !args->job.argv.count)
        return err_set(err, ERR_ARGUMENT,
                       "Give a shell line, or a list that starts with a program.", "%s",
                       args->command ? "command cannot go with argv" : "nothing is to be run");
    if (args->command)
        STRV_ADD(&args->job.argv, "/bin/sh", "-c", args->command);
    return 0;
}

static int pass_input(struct flow *flow, const struct piece *piece, struct buf *bytes,
                      struct err *err)
{
    (void)flow, (void)err;
    buf_add(bytes, buf_text(&piece->bytes), piece->bytes.length);
    return 0;
}

static int pass_output(struct flow *flow, size_t stream, const char *data, size_t length,
                       struct err *err)
{
    return api_call_output(flow->call, stream ? "stderr" : "stdout", NULL, data, length, err);
}

/* A program that cannot be run is a result, as it is when a shell looks for it. */
static int check_started(struct flow *flow, const struct job *job, struct err *err)
{
    const struct job_failure *failure = &flow->result.failure;
    if (job_check(job, &flow->result, err) == 0)
        return 0;
    if (failure->step != STEP_EXEC)
        return -1;
    AUTO_FREE char *line = string_format("cowfold: %s\n", err->cause);
    flow->result.exit_code = failure->error == ENOENT ? 127 : 126;
    return pass_output(flow, 1, line, strlen(line), err);
}

static void add_warnings(const struct job_result *ended, cJSON *result)
{
    AUTO_STRV struct strv warnings = {0};
    STRV_FOREACH (path, &ended->both_changed)
        strv_format(&warnings, "the host has changed '%s' too: sync merges its edits in", path);
    STRV_FOREACH (path, &ended->now_hidden)
        strv_format(&warnings, "the host's '%s' is now hidden: it differs from git's index", path);
    if (job_explain_exit(ended->exit_code))
        strv_add(&warnings, job_explain_exit(ended->exit_code));
    if (warnings.count)
        json_add_strings(result, "warnings", &warnings);
}

static int run(struct api_call *call, void *opaque, struct err *err)
{
    struct process_args *args = opaque;
    struct job *job = &args->job;
    AUTO_FLOW struct flow flow = {
        .call = call, .encode = job->open_input ? pass_input : NULL, .decode = pass_output};
    struct job_result *ended = &flow.result;
    job->open_input = false;
    job->timeout = job->timeout ? job->timeout : call->record.settings.process.timeout;
    if (choose_argv(args, err) < 0 || flow_run(&flow, job, err) < 0 ||
        check_started(&flow, job, err) < 0)
        return -1;
    json_add_bool(call->result, "ok", ended->exit_code == 0);
    json_add_integer(call->result, "exitCode", ended->exit_code);
    json_add_bool(call->result, "timedOut", ended->timed_out);
    json_add_bool(call->result, "oomKilled", ended->oom_killed);
    json_add_bool(call->result, "diskExceeded", ended->disk_exceeded);
    json_add_integer(call->result, "durationMs", flow.elapsed);
    json_add(call->result, "deniedConnections",
             ended->denials ? TAKE(ended->denials) : json_array());
    add_warnings(ended, call->result);
    return 0;
}

static int read_log(struct api_call *call, const char *name, int64_t cursor, size_t most,
                    int64_t deadline, struct logfile_page *page, struct err *err)
{
    return background_read(call->task, &call->api->runtime, call->record.id, name, cursor, most,
                           deadline, page, err);
}

/* Adds `url`, unless nothing listens by the time that the request is over. */
static int await_port(struct api_call *call, const struct port_request *request, struct err *err)
{
    AUTO(port_reply_done) struct port_reply reply = {0};
    int result = ask_await_port(call->task, &call->api->runtime, call->record.id, request, NULL,
                                &reply, err);
    json_add_string(call->result, "url", reply.url);
    return result;
}

/* It asks again and again, because a cancellation interrupts none of the waits of a start. */
static int await_server(struct api_call *call, const struct job *job, int64_t patience,
                        struct err *err)
{
    const struct port_request request = {job->name, job->port, LOOK_INTERVAL};
    AUTO_LOGFILE_PAGE struct logfile_page page = {0};
    int64_t deadline = clock_deadline(patience);
    do {
        if (api_call_check(call, err) < 0 || await_port(call, &request, err) < 0)
            return -1;
        if (json_get(call->result, "url"))
            return 0;
        if (read_log(call, job->name, -LAST_WORDS, LAST_WORDS, 0, &page, err) < 0)
            return -1;
    } while (page.running && clock_now() < deadline);
    if (page.running)
        return err_set(err, ERR_TIMEOUT, "Read its logs, or stop it.",
                       "'%s' is running, but nothing listens on port %d. Its latest output:\n%s",
                       job->name, (int)job->port, buf_text(&page.data));
    return err_set(err, ERR_SYSTEM, "Fix the cause, and start it again.",
                   "'%s' exited with code %d before port %d listened. Its last output:\n%s",
                   job->name, page.exit_code, (int)job->port, buf_text(&page.data));
}

static int stop_process(struct api_call *call, const struct job *job, struct err *err)
{
    return ask_stop_process(call->task, &call->api->runtime, call->record.id,
                            &(struct by_name){job->name}, NULL, NULL, err);
}

static int start(struct api_call *call, void *opaque, struct err *err)
{
    struct process_args *args = opaque;
    struct job *job = &args->job;
    char unique[UUID_SIZE];
    uuid_generate(unique);
    if (!job->name)
        job->name = string_format("process-%.8s", unique);
    int64_t patience = job->timeout;
    job->timeout = 0;
    call->shielded = true;
    if (choose_argv(args, err) < 0 || api_call_check(call, err) < 0 ||
        background_start(call->task, &call->api->runtime, call->record.id, job, err) < 0)
        return -1;
    json_add_string(call->result, "name", job->name);
    int result = job->port ? await_server(call, job, patience, err) : 0;
    /* The client would never learn the name, so could not stop the process itself. */
    if (call->cancelled)
        return stop_process(call, job, err) < 0 ? -1 : api_call_check(call, err);
    return result;
}

/* A keeper waits only for a process that it is told of, and any may be the one to listen. */
static int preview(struct api_call *call, void *opaque, struct err *err)
{
    const struct job *job = &((const struct process_args *)opaque)->job;
    const struct port_request request = {(char[]){""}, job->port, LOOK_INTERVAL};
    for (int64_t deadline = clock_deadline(job->timeout); await_port(call, &request, err) == 0;) {
        if (json_get(call->result, "url"))
            return 0;
        if (clock_now() >= deadline)
            return err_set(err, ERR_TIMEOUT, "Start the server first, or wait longer.",
                           "nothing listens on port %d", (int)job->port);
        task_poll(call->task, NULL, 0, clock_deadline(LOOK_INTERVAL));
    }
    return -1;
}

static int logs(struct api_call *call, void *opaque, struct err *err)
{
    const struct process_args *args = opaque;
    AUTO_LOGFILE_PAGE struct logfile_page page = {0};
    int64_t cursor = args->cursor;
    int64_t skipped = 0;
    int64_t end = -1; /* of what there was at first */
    do {
        if (read_log(call, args->job.name, cursor, API_CHUNK, args->follow ? NO_DEADLINE : 0, &page,
                     err) < 0)
            return -1;
        if (cursor > page.total)
            return err_set(err, ERR_ARGUMENT, "A process that is started again has a new log.",
                           "the cursor %" PRId64 " is past the end of the log", cursor);
        if (page.data.length &&
            api_call_output(call, "stdout", NULL, page.data.data, page.data.length, err) < 0)
            return -1;
        skipped += page.start - cursor;
        cursor = page.start + (int64_t)page.data.length;
        end = end < 0 || !page.running ? page.total : end;
    } while ((args->follow && page.running) || (page.data.length && cursor < end));
    json_add_bool(call->result, "running", page.running);
    if (!page.running)
        json_add_integer(call->result, "exitCode", page.exit_code);
    json_add_integer(call->result, "cursor", cursor);
    json_add_integer(call->result, "skippedBytes", skipped);
    return 0;
}

static int send_input(struct api_call *call, void *opaque, struct err *err)
{
    const struct process_args *args = opaque;
    AUTO_PIECE struct piece piece = {0};
    while (!piece.end) {
        if (api_call_input(call, &piece, err) < 0)
            return -1;
        const struct input_request request = {.name = args->job.name,
                                              .eof = piece.end && args->eof};
        if ((piece.bytes.length || request.eof) &&
            background_write(call->task, &call->api->runtime, call->record.id, &request,
                             buf_text(&piece.bytes), piece.bytes.length, NULL, err) < 0)
            return -1;
    }
    return 0;
}

static int resize(struct api_call *call, void *opaque, struct err *err)
{
    const struct job *job = &((const struct process_args *)opaque)->job;
    return ask_resize(call->task, &call->api->runtime, call->record.id,
                      &(struct resize_request){job->name, job->rows, job->columns}, NULL, NULL,
                      err);
}

static int await_exit(struct api_call *call, void *opaque, struct err *err)
{
    const struct process_args *args = opaque;
    AUTO_LOGFILE_PAGE struct logfile_page page = {0};
    int64_t deadline = args->job.timeout ? clock_deadline(args->job.timeout) : NO_DEADLINE;
    while (read_log(call, args->job.name, 0, 0, deadline, &page, err) == 0) {
        if (!page.running) {
            json_add_integer(call->result, "exitCode", page.exit_code);
            return 0;
        }
        if (args->job.timeout && clock_now() >= deadline)
            return err_set(err, ERR_TIMEOUT, "Wait longer, or stop it.", "'%s' is still running",
                           args->job.name);
        /* Output ends the wait too, and there may be no end of it. */
        task_poll(call->task, NULL, 0, clock_deadline(LOOK_INTERVAL));
    }
    return -1;
}

static int stop(struct api_call *call, void *opaque, struct err *err)
{
    const struct process_args *args = opaque;
    return stop_process(call, &args->job, err) < 0 ? -1 : await_exit(call, opaque, err);
}

#define ON_PROCESS(table) METHOD_ON_SANDBOX, TAKES(table, struct process_args)

const struct method process_methods[] = {
    {"run", run, ON_PROCESS(run_args), .result = run_result},
    {"start", start, ON_PROCESS(start_args), .result = start_result},
    {"logs", logs, ON_PROCESS(logs_args), .result = logs_result},
    {"send", send_input, ON_PROCESS(send_args)},
    {"resize", resize, ON_PROCESS(resize_args)},
    {"wait", await_exit, ON_PROCESS(wait_args), .result = exit_result},
    {"stop", stop, ON_PROCESS(name_args), .result = exit_result},
    {"preview", preview, ON_PROCESS(preview_args), .result = preview_result},
    {0},
};
