/* What comes back from a sandbox. The first line is a tool and its arguments. Each job that it
 * starts takes three parts: its output, its errors, and init's reports of it. After the line `cp
 * SOURCE` comes a tree stream instead. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "../../src/backend/native/native.h"
#include "../../src/tools/capture.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/path.h"
#include "cowfold/layer/tree_stream.h"
#include "cowfold/proto/channel.h"
#include "scratch.h"
#include "server.h"

int __wrap_session_open(struct task *task, struct session *session, struct err *err);
char *__wrap_session_sandbox(struct tool_call *call, const char *key, struct err *err);
int __wrap_job_start(struct task *task, struct runtime *runtime, const char *id,
                     const struct job *job, int input, struct running_job *running,
                     struct err *err);
int __wrap_job_note_files(struct task *task, struct runtime *runtime, const char *id,
                          struct err *err);

static struct input replies;

int __wrap_session_open(struct task *task, struct session *session, struct err *err)
{
    (void)task, (void)session, (void)err;
    return 0;
}

char *__wrap_session_sandbox(struct tool_call *call, const char *key, struct err *err)
{
    (void)call, (void)key, (void)err;
    return string_copy("sandbox");
}

int __wrap_job_note_files(struct task *task, struct runtime *runtime, const char *id,
                          struct err *err)
{
    (void)task, (void)runtime, (void)id;
    return err_set(err, ERR_SYSTEM, "Leave out reportChanges.", "there is no keeper");
}

/* As a keeper would pass them on. Unless they say otherwise, the job succeeds. */
static cJSON *hear_reports(struct input reports)
{
    struct native_process process = {{.terminal = -1}, .marker = -1, .lock = -1};
    struct backend_process *state = &process.state;
    struct init_report report;
    AUTO_CLOSE int init = -1;
    REQUIRE(fd_pair(SOCK_SEQPACKET | SOCK_NONBLOCK, &state->events, &init) == 0);
    for (size_t at = 0; at < reports.length && at < 16 * sizeof report; at += sizeof report)
        send(init, reports.data + at,
             reports.length - at < sizeof report ? reports.length - at : sizeof report, 0);
    send(init, &(struct init_report){.event = INIT_EXITED}, sizeof report, 0);
    while (!state->exited)
        native_update(state);
    /* The pid is signalled, and the status is the front's own. */
    REQUIRE(process.pid == 0 || process.pid > 1);
    REQUIRE(state->exit_code >= 0 && state->exit_code <= 255);
    struct job_result result = {.exit_code = state->exit_code};
    char user[] = "root";
    if (state->error)
        result.failure = (struct job_failure){state->step, state->error, .user = user};
    return message_to_json(job_result_fields, &result);
}

int __wrap_job_start(struct task *task, struct runtime *runtime, const char *id,
                     const struct job *job, int input, struct running_job *running, struct err *err)
{
    AUTO_CLOSE int keeper = -1;
    AUTO_FREE char *path = job->file_helper ? path_tidy(job->argv.items[1]) : NULL;
    AUTO_FREE char *workdir = path_tidy(job->workdir ? job->workdir : WORKSPACE);
    (void)input;
    running->call = CALL(&request_run, &runtime->store, id);
    REQUIRE((!job->file_helper || (path && path[0] != '/')) && path_within(workdir, WORKSPACE));
    for (size_t i = 0; i < COUNT(running->output); i++) {
        struct input output = input_part(&replies);
        running->output[i] = fuzz_file(output.data, output.length);
    }
    AUTO_JSON cJSON *result = hear_reports(input_part(&replies));
    REQUIRE(fd_pair(SOCK_STREAM | SOCK_NONBLOCK, &running->call.socket, &keeper) == 0);
    return channel_send(task, keeper, result, NULL, 0, err);
}

static const struct tool *find_tool(const char *name)
{
    static const struct tool *const families[] = {file_tools, edit_tools, command_tools, git_tools};
    for (size_t i = 0; i < COUNT(families); i++)
        for (const struct tool *tool = families[i]; tool->name; tool++)
            if (text_equal(tool->name, name))
                return tool;
    return NULL;
}

static void call_tool(const struct tool *tool, struct input text)
{
    struct err err = {0};
    AUTO_JSON cJSON *arguments = json_parse(text.data, text.length, &err);
    AUTO_JSON cJSON *result = json_object();
    AUTO(session_end)
    struct session session = {.settings = &(struct settings){0}, .runtime = RUNTIME_NONE};
    if (!cJSON_IsObject(arguments))
        return;
    if (tool_invoke(tool, &(struct tool_call){.session = &session, .result = result}, arguments,
                    &err) < 0) {
        fuzz_check_error(&err);
        return;
    }
    AUTO_FREE char *printed = json_print_utf8(result, false);
    AUTO_JSON cJSON *received = json_parse(printed, strlen(printed), &err);
    REQUIRE(received);
    server_check_fields(received, tool->result);
}

static int receive(int fd, const char *source, const char *destination)
{
    static struct tree_stream stream;
    stream.fd = fd;
    int result = tree_stream_receive(&stream, source, destination);
    scratch_check_canary();
    return result;
}

/* It writes only beneath its destination, though that holds links, and a copy of it is the same. */
static void copy_tree(struct input line)
{
    static struct tree_stream sender;
    int inside = scratch_reset();
    AUTO_FREE char *source = input_text(&line, " ");
    AUTO_CLOSE int first = scratch_directory(inside, "first");
    AUTO_CLOSE int second = scratch_directory(inside, "second");
    AUTO_CLOSE int stream = fuzz_file(replies.data, replies.length);
    AUTO_CLOSE int resent = fuzz_file("", 0);
    AUTO_BUF struct buf one = {0};
    AUTO_BUF struct buf other = {0};
    REQUIRE(symlinkat(OUTSIDE, first, "d") == 0 && symlinkat(OUTSIDE "/file", first, "f") == 0);
    if (receive(stream, source, line.length ? INSIDE "/first/new" : INSIDE "/first") < 0)
        return;
    sender.fd = resent;
    if (tree_stream_send(&sender, INSIDE "/first") < 0) {
        REQUIRE(errno == EMLINK);
        return;
    }
    REQUIRE(lseek(resent, 0, SEEK_SET) == 0 && receive(resent, ".", INSIDE "/second") == 0);
    scratch_describe(first, &one);
    scratch_describe(second, &other);
    REQUIRE(text_equal(one.data, other.data));
}

void fuzz_one(struct input *input)
{
    struct input line = input_until(input, "\n");
    AUTO_FREE char *name = input_text(&line, " ");
    replies = *input;
    if (text_equal(name, "cp"))
        copy_tree(line);
    else if (find_tool(name))
        call_tool(find_tool(name), line);
}
