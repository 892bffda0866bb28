/* start_process, send_input, process_logs and stop_process. */
#include <inttypes.h>

#include "cowfold/base/plain_text.h"
#include "cowfold/base/text.h"
#include "cowfold/tools/result.h"
#include "files.h"
#include "process_output.h"

#define READY_TIMEOUT 45000 /* within the 60 s that clients wait */
#define UNTIL_TIMEOUT 30000
#define REPLY_TIMEOUT 2000
#define SETTLE_TIME 100 /* long enough to see a mistyped command fail */
#define LAST_WORDS 560

struct process_args {
    char *sandbox;
    char *name;
    char *command;
    char *workdir;
    int64_t port;
    bool terminal;
    bool open_input;
    struct buf text;
    bool eof;
    char *cursor;
    int64_t tail;
    char *until;
    int64_t wait; /* -1 if it was not given */
};

#define NAME_ARG(text)                                                                             \
    {                                                                                              \
        ARG("name", ARG_STRING, struct process_args, name), .flags = ARG_REQUIRED, .help = (text)  \
    }
#define WAIT_ARGS(text)                                                                            \
    {ARG("until", ARG_STRING, struct process_args, until),                                         \
     .help = "Text to wait for, up to 30 s."},                                                     \
    {                                                                                              \
        ARG("waitMs", ARG_INTEGER, struct process_args, wait), .flags = ARG_IF_KNOWN,              \
                                                               .max = 3600000, .help = (text)      \
    }

static const struct arg start_args[] = {
    SANDBOX_ARG(struct process_args),
    NAME_ARG("For the other tools."),
    {ARG("command", ARG_STRING, struct process_args, command), .flags = ARG_REQUIRED,
     .help = "For /bin/sh."},
    {ARG("workingDir", ARG_STRING, struct process_args, workdir),
     .help = "Relative to /workspace."},
    {ARG("port", ARG_INTEGER, struct process_args, port), .min = 1, .max = 65535,
     .help = "Wait up to 45 s for it to listen, and publish it as url."},
    {ARG("tty", ARG_BOOL, struct process_args, terminal),
     .help = "Give it a terminal, for send_input."},
    {ARG("stdin", ARG_BOOL, struct process_args, open_input), .help = "Or a pipe."},
    WAIT_ARGS("The longest wait."),
    {0},
};

static const struct arg input_args[] = {
    SANDBOX_ARG(struct process_args),
    NAME_ARG("Started with tty or stdin."),
    {ARG("text", ARG_BYTES, struct process_args, text),
     .help = "End a line with \\n. \\u0003 is Ctrl-C."},
    {ARG("eof", ARG_BOOL, struct process_args, eof), .help = "Then end the input."},
    WAIT_ARGS("The longest wait: 2000 without until."),
    {0},
};

static const struct arg logs_args[] = {
    SANDBOX_ARG(struct process_args),
    NAME_ARG("A process's name, or a command's outputLog."),
    {ARG("cursor", ARG_STRING, struct process_args, cursor),
     .help = "From a result, to get only what is new."},
    {ARG("tail", ARG_INTEGER, struct process_args, tail), .min = 1, .max = 1000000,
     .help = "Only the last lines."},
    WAIT_ARGS("Wait for until, else for output past cursor, else for the exit."),
    {0},
};

static const struct arg stop_args[] = {
    SANDBOX_ARG(struct process_args), NAME_ARG("As given to start_process."), {0}};

#define STATE_FIELDS                                                                               \
    {"running", FIELD_BOOL, false, NULL}, {"exitCode", FIELD_INTEGER, true, NULL},                 \
        {"killed", FIELD_STRING, true, NULL}, {"matched", FIELD_BOOL, true, NULL},                 \
    {                                                                                              \
        "skippedBytes", FIELD_INTEGER, true, NULL                                                  \
    }

static const struct field start_result[] = {
    {"name", FIELD_STRING, false, NULL},
    {"url", FIELD_STRING, true, NULL},
    {"output", FIELD_PAGE, true, NULL},
    {"cursor", FIELD_STRING, true, NULL},
    {"more", FIELD_BOOL, true, NULL},
    STATE_FIELDS,
    {0},
};

static const struct field logs_result[] = {
    {"output", FIELD_PAGE, false, NULL},
    {"cursor", FIELD_STRING, false, NULL},
    {"more", FIELD_BOOL, false, NULL},
    STATE_FIELDS,
    {0},
};

static const struct field stop_result[] = {{"exitCode", FIELD_INTEGER, false, NULL}, {0}};

static int64_t wait_time(const struct process_args *args, int64_t usual)
{
    return args->wait >= 0 ? args->wait
           : args->port    ? READY_TIMEOUT
           : args->until   ? UNTIL_TIMEOUT
                           : usual;
}

/* The page's data is readable text. */
static int read_end(const struct tool_call *call, const char *id, const char *name,
                    struct logfile_page *page, struct err *err)
{
    struct buf text = {0};
    if (background_read(call->task, &call->session->runtime, id, name, -LAST_WORDS, LAST_WORDS, 0,
                        page, err) < 0)
        return -1;
    plain_text_render(page->data.data, page->data.length, true, LAST_WORDS, &text);
    buf_done(&page->data);
    page->data = text;
    return 0;
}

static int await_port(struct tool_call *call, const char *id, const struct process_args *args,
                      struct err *err)
{
    AUTO_LOGFILE_PAGE struct logfile_page page = {0};
    const struct port_request request = {args->name, args->port,
                                         args->wait ? wait_time(args, 0) : 1};
    AUTO(port_reply_done) struct port_reply reply = {0};
    if (ask_await_port(call->task, &call->session->runtime, id, &request, NULL, &reply, err) < 0)
        return -1;
    json_add_string(call->result, "url", reply.url);
    if (reply.url)
        return 0;
    if (read_end(call, id, args->name, &page, err) < 0)
        return -1;
    AUTO_FREE char *others = strv_join(&reply.others, ", ");
    AUTO_FREE char *killed = background_explain_end(&page);
    if (page.running)
        return err_set(err, ERR_TIMEOUT,
                       "It is still running. Read process_logs, or call stop_process.",
                       "nothing listens on port %d after %g s%s%s. The latest output:\n%s",
                       (int)args->port, (double)request.timeout / 1000,
                       *others ? ", but these ports do: " : "", others, buf_text(&page.data));
    return err_set(err, ERR_SYSTEM,
                   "Fix the cause and start it again. process_logs has all of the output.",
                   "the process exited with code %d before port %d listened%s%s. Its last "
                   "output:\n%s",
                   page.exit_code, (int)args->port, killed ? ": it was killed " : "",
                   killed ? killed : "", buf_text(&page.data));
}

static int report_start(struct tool_call *call, const char *id, const char *name, struct err *err)
{
    AUTO_LOGFILE_PAGE struct logfile_page page = {0};
    if (read_end(call, id, name, &page, err) < 0)
        return -1;
    output_report_state(call, &page);
    if (!page.running)
        json_add_bytes(call->result, "output", page.data.data, page.data.length);
    return 0;
}

static int start_process(struct tool_call *call, void *opaque, struct err *err)
{
    const struct process_args *args = opaque;
    AUTO_JOB struct job job = {.name = string_copy(args->name),
                               .port = args->port,
                               .terminal = args->terminal,
                               .open_input = args->open_input};
    STRV_ADD(&job.argv, "/bin/sh", "-c", args->command);
    if (settings_check_name("process", args->name, err) < 0 ||
        files_choose_workdir(call, args->workdir, &job, err) < 0)
        return -1;
    AUTO_FREE char *id = session_sandbox(call, args->sandbox, err);
    if (!id || background_start(call->task, &call->session->runtime, id, &job, err) < 0)
        return -1;
    json_add_string(call->result, "name", args->name);
    const struct output_query query = {
        id, args->name, .until = args->until, .to_exit = !args->terminal,
        .deadline = clock_now() + wait_time(args, args->terminal ? REPLY_TIMEOUT : SETTLE_TIME)};
    if ((args->port && await_port(call, id, args, err) < 0) ||
        ((!args->port || args->until) && output_await(call, &query, err) < 0))
        return -1;
    bool shows_output = args->terminal || args->open_input || args->until || args->wait >= 0;
    return shows_output ? output_report(call, &query, err)
                        : report_start(call, id, args->name, err);
}

static int send_input(struct tool_call *call, void *opaque, struct err *err)
{
    const struct process_args *args = opaque;
    int64_t wait = wait_time(args, REPLY_TIMEOUT);
    const struct input_request request = {args->name, .typed = true, .eof = args->eof,
                                          .timeout = wait > REPLY_TIMEOUT ? wait : REPLY_TIMEOUT};
    struct input_reply reply = {0};
    if (!args->text.length && !args->eof)
        return err_set(err, ERR_ARGUMENT, "Give text or eof. To only read, call process_logs.",
                       "there is nothing to send");
    AUTO_FREE char *id = session_sandbox(call, args->sandbox, err);
    struct output_query query = {id, args->name, .deadline = clock_now() + wait,
                                 .until = args->until, .to_exit = args->eof};
    if (!id || background_write(call->task, &call->session->runtime, id, &request,
                                buf_text(&args->text), args->text.length, &reply, err) < 0)
        return -1;
    if (reply.timed_out)
        return err_set(err, ERR_TIMEOUT, "See process_logs, and send the rest when it reads again.",
                       "'%s' took only the first %" PRId64 " of %zu bytes", args->name,
                       reply.written, args->text.length);
    query.cursor = reply.cursor;
    query.echo = reply.terminal ? args->text.data : NULL;
    return output_await(call, &query, err) < 0 ? -1 : output_report(call, &query, err);
}

static int process_logs(struct tool_call *call, void *opaque, struct err *err)
{
    const struct process_args *args = opaque;
    struct output_query query = {
        .name = args->name, .tail = args->tail, .until = args->until, .to_exit = !args->cursor};
    if (args->cursor && (!text_parse_integer(args->cursor, &query.cursor) || query.cursor < 0))
        return err_set(err, ERR_ARGUMENT,
                       "Pass the cursor of an earlier result, or none to start from the beginning.",
                       "'%.100s' is not a cursor", args->cursor);
    AUTO_FREE char *id = session_sandbox(call, args->sandbox, err);
    query.id = id;
    query.deadline = clock_now() + wait_time(args, 0);
    if (!id || ((args->until || args->wait > 0) && output_await(call, &query, err) < 0))
        return -1;
    return output_report(call, &query, err);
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
    {"start_process", "Start a server, a watcher or an interactive program in the background.",
     TOOL_DESTRUCTIVE | TOOL_OPEN_WORLD, start_args, sizeof(struct process_args), start_result,
     start_process},
    {"send_input", "Type into a background process, and return what it prints next.",
     TOOL_DESTRUCTIVE | TOOL_OPEN_WORLD, input_args, sizeof(struct process_args), logs_result,
     send_input},
    {"process_logs",
     "Read up to 32 KiB of a background process's output, and whether it still runs.",
     TOOL_READ_ONLY, logs_args, sizeof(struct process_args), logs_result, process_logs},
    {"stop_process",
     "Stop a background process and all that it started: SIGTERM, then SIGKILL after 2 s.",
     TOOL_DESTRUCTIVE | TOOL_IDEMPOTENT, stop_args, sizeof(struct process_args), stop_result,
     stop_process},
    {0},
};
