/* The MCP server's standard input: framing, JSON, JSON-RPC, and every tool's arguments. A call
 * whose arguments pass ends where it would open the store. */
#include <string.h>

#include "cowfold/mcp/server.h"
#include "server.h"

int __wrap_session_open(struct task *task, struct session *session, struct err *err);

int __wrap_session_open(struct task *task, struct session *session, struct err *err)
{
    (void)task, (void)session;
    return err_set(err, ERR_SYSTEM, "Call nothing.", "there is no store");
}

static int serve(struct err *err)
{
    const struct settings settings = {
        .server = {.tools = (char[]){"all,bash"}, .allow_apply = true}};
    return server_run(&settings, &(struct strv){0}, err);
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
    AUTO_JSON cJSON *responses = server_play(serve, &requests);
    for (const cJSON *request = parsed->child; request && !cancels; request = request->next)
        server_answer(request, responses);
}
