/* The MCP server's standard input: framing, JSON, JSON-RPC, and every tool's arguments. A call
 * whose arguments pass ends where it would open the store. */
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "../../src/mcp/protocol.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/mcp/server.h"
#include "fuzz.h"

int __wrap_session_open(struct task *task, struct session *session, struct err *err);

int __wrap_session_open(struct task *task, struct session *session, struct err *err)
{
    (void)task, (void)session;
    return err_set(err, ERR_SYSTEM, "Call nothing.", "there is no store");
}

static void serve(const struct buf *requests, struct buf *responses)
{
    const struct settings settings = {
        .server = {.tools = (char[]){"all,bash"}, .allow_apply = true}};
    struct err err;
    sigset_t signals;
    AUTO_CLOSE int in = fuzz_file(requests->data, requests->length);
    AUTO_CLOSE int out = fuzz_file("", 0);
    AUTO_CLOSE int first_free = dup(out);
    REQUIRE(dup2(in, STDIN_FILENO) >= 0 && dup2(out, STDOUT_FILENO) >= 0);
    sigprocmask(SIG_BLOCK, NULL, &signals);
    REQUIRE(server_run(&settings, &(struct strv){0}, &err) == 0);
    /* It counts on the end of the process for these. */
    sigprocmask(SIG_SETMASK, &signals, NULL);
    closefrom(first_free + 1);
    REQUIRE(lseek(out, 0, SEEK_SET) == 0 && file_read_fd(out, "", GIB, responses, &err) == 0);
}

static void check_response(const cJSON *response)
{
    const cJSON *id = json_get(response, "id");
    const cJSON *error = json_get(response, "error");
    REQUIRE(text_equal(json_string(response, "jsonrpc"), "2.0"));
    REQUIRE(cJSON_GetArraySize(response) == (id ? 3 : 2) && (!id || rpc_is_id(id)));
    if (error)
        REQUIRE(json_integer(error, "code", 0) < 0 && json_string(error, "message"));
    else
        REQUIRE(id && cJSON_IsObject(json_get(response, "result")));
}

/* Returns all of them, with those of batches in line. */
static cJSON *read_responses(const struct buf *text)
{
    cJSON *all = json_array();
    REQUIRE(text->length == 0 || text->data[text->length - 1] == '\n');
    for (struct input rest = {buf_text(text), text->length}; rest.length;) {
        struct input line = input_until(&rest, "\n");
        AUTO_JSON cJSON *message = json_parse(line.data, line.length, &(struct err){0});
        REQUIRE(message && message->child);
        if (!cJSON_IsArray(message))
            check_response(json_add(all, NULL, TAKE(message)));
        while (message && message->child)
            check_response(
                json_add(all, NULL, cJSON_DetachItemViaPointer(message, message->child)));
    }
    return all;
}

static void check_answered(const cJSON *request, const cJSON *responses)
{
    const cJSON *response;
    if (!json_get(request, "method") || !rpc_is_id(json_get(request, "id")))
        return;
    cJSON_ArrayForEach (response, responses)
        if (rpc_same_id(json_get(response, "id"), json_get(request, "id")))
            return;
    REQUIRE(!"each request is answered with its own id");
}

/* What was read prints as valid JSON, with the same strings in the same places. */
static void check_reprinted(const cJSON *value)
{
    AUTO_FREE char *text = json_print_utf8(value, false);
    AUTO_JSON cJSON *again = json_parse(text, strlen(text), &(struct err){0});
    REQUIRE(again && cJSON_GetArraySize(again) == cJSON_GetArraySize(value));
    for (const cJSON *one = value->child, *other = again->child; one;
         one = one->next, other = other->next)
        REQUIRE(text_equal(one->string, other->string) &&
                text_equal(cJSON_GetStringValue(one), cJSON_GetStringValue(other)));
}

void fuzz_one(struct input *input)
{
    AUTO_BUF struct buf requests = {0};
    AUTO_BUF struct buf output = {0};
    AUTO_JSON cJSON *parsed = json_array();
    bool cancels = false;
    /* After a last line without its end, the server would sleep before it exits. */
    buf_add(&requests, input->data, input->length);
    buf_add_char(&requests, '\n');
    while (input->length) {
        struct input line = input_until(input, "\n");
        struct err err;
        const cJSON *message = json_add(parsed, NULL, json_parse(line.data, line.length, &err));
        if (message)
            check_reprinted(message);
        else
            fuzz_check_error(&err);
        cancels |= cJSON_IsArray(message) ||
                   text_equal(json_string(message, "method"), "notifications/cancelled");
    }
    serve(&requests, &output);
    AUTO_JSON cJSON *responses = read_responses(&output);
    for (const cJSON *request = parsed->child; request && !cancels; request = request->next)
        check_answered(request, responses);
}
