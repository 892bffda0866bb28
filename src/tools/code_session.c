#include "code_session.h"

#include <string.h>

#include "cowfold/base/text.h"
#include "cowfold/tools/policy.h"
#include "cowfold/tools/result.h"

#define SESSION_NAME_MOST 50

/* NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name to declare. */
#define EMBED(name, path)                                                                          \
    __asm__(".pushsection .rodata\n" #name ": .incbin \"" path "\"\n.byte 0\n.popsection");        \
    extern const char name[] __attribute__((visibility("hidden")))
/* NOLINTEND(bugprone-macro-parentheses) */

EMBED(python_driver, "src/tools/drivers/session.py");
EMBED(javascript_driver, "src/tools/drivers/session.js");

/* A driver goes in a variable, so that neither a file nor a long line in `ps` is left of it. */
#define PYTHON_START                                                                               \
    "exec(compile(__import__('os').environ.pop('COWFOLD_DRIVER'), '<session>', 'exec'), {})"

static const struct {
    const char *language;
    const char *driver;
    const char *argv[3][4];
} interpreters[] = {
    {"python", python_driver, {{"python3", "-c", PYTHON_START}, {"python", "-c", PYTHON_START}}},
    {"javascript", javascript_driver, {{"node", "-e", "eval(process.env.COWFOLD_DRIVER)"}}},
};

static void add_images(struct tool_call *call, const cJSON *images)
{
    struct err first = {0};
    size_t omitted = 0;
    const cJSON *image;
    cJSON_ArrayForEach (image, images) {
        AUTO_BUF struct buf bytes = {0};
        struct err err;
        const char *text = cJSON_GetStringValue(image);
        if (!text || !text_base64_decode(&bytes, text, strlen(text)))
            err_set(&err, ERR_ARGUMENT, "Make it smaller.", "it is too large for the result");
        else if (result_add_image(call, bytes.data, bytes.length, NULL, &err) == 0)
            continue;
        if (omitted++ == 0)
            first = err;
    }
    if (omitted)
        result_warn(call, "%zu of the figures cannot be shown: %s. %s", omitted, first.cause,
                    first.hint);
}

static void report(struct tool_call *call, struct capture *capture)
{
    const struct job_result *result = &capture->result;
    const char *text = result->answer ? result->answer : "{}";
    AUTO_JSON cJSON *answer = json_parse(text, strlen(text), &(struct err){0});
    command_report(call, capture);
    json_add_bool(call->result, "newSession", result->interpreter_new);
    json_add_string(call->result, "value", json_string(answer, "value"));
    add_images(call, json_get(answer, "images"));
    if (result->interpreter_lost)
        result_warn(call, "The interpreter %s, so the session's variables are gone.",
                    result->timed_out ? "could not be interrupted and was killed" : "has exited");
    else if (result->timed_out)
        result_warn(call, "The code was interrupted. The session's variables are kept.");
}

int code_session_run(struct tool_call *call, const struct command_args *args, struct err *err)
{
    size_t i = 0;
    while (i < COUNT(interpreters) && !text_equal(interpreters[i].language, args->language))
        i++;
    if (i == COUNT(interpreters))
        return err_set(err, ERR_ARGUMENT,
                       "Leave session out, use python or javascript, or see start_process's tty.",
                       "%s has no sessions", args->language);
    if (strlen(args->session) > SESSION_NAME_MOST)
        return err_set(err, ERR_ARGUMENT, "Use up to 50 characters.",
                       "the session's name is too long");
    AUTO_JOB struct job job = {.name = string_format("%s-%s", args->language, args->session),
                               .open_input = true,
                               .interpreter = true};
    strv_format(&job.env, "COWFOLD_DRIVER=%s", interpreters[i].driver);
    if (settings_check_name("session", args->session, err) < 0 ||
        policy_timeout(call->session->settings, args->timeout, CAPTURE_TIMEOUT, &job.timeout, err) <
            0)
        return -1;
    AUTO_FREE char *id = session_sandbox(call, args->sandbox, err);
    for (size_t choice = 0; id && interpreters[i].argv[choice][0]; choice++) {
        AUTO_CAPTURE struct capture capture = {.input = &args->input};
        strv_done(&job.argv);
        strv_add_array(&job.argv, interpreters[i].argv[choice]);
        if (capture_run(call, id, &job, &capture, err) == 0) {
            report(call, &capture);
            return 0;
        }
        if (!capture_lacks_program(&capture))
            return -1;
    }
    return id ? 1 : -1;
}
