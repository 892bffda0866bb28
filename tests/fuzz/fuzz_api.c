/* `cowfold api`. The first part is its standard input after hello: framing, every method's
 * parameters and options, and the streams. Each job that it starts then takes two parts, as its
 * output and its errors. Any other call ends where it would need a keeper. */
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "../../src/api/methods.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/path.h"
#include "cowfold/client/job.h"
#include "cowfold/proto/channel.h"
#include "cowfold/rpc/message.h"
#include "server.h"

#define HELLO                                                                                      \
    "{\"jsonrpc\":\"2.0\",\"id\":\"hello\",\"method\":\"hello\","                                  \
    "\"params\":{\"version\":1,\"store\":\"" SCRATCH "/store\"}}\n"
#define LAST_TURNS 40 /* the calls get a turn at each line, and are cancelled after the last */

char *__wrap_record_resolve(const struct store *store, const char *key, bool prefixes,
                            struct err *err);
int __wrap_record_read(const struct store *store, const char *id, struct record *record,
                       struct err *err);
int __wrap_sandbox_plan(struct task *task, struct runtime *runtime,
                        const struct sandbox_order *order, struct new_sandbox *sandbox,
                        struct err *err);
int __wrap_ask_untyped(struct task *task, struct runtime *runtime, const char *id,
                       const struct request_type *type, const void *request, const int *fds,
                       void *reply, struct err *err);
int __wrap_job_start(struct task *task, struct runtime *runtime, const char *id,
                     const struct job *job, int input, struct running_job *running,
                     struct err *err);

static struct input outputs;

char *__wrap_record_resolve(const struct store *store, const char *key, bool prefixes,
                            struct err *err)
{
    (void)store, (void)prefixes;
    if (text_equal(key, "box"))
        return string_copy(key);
    err_set(err, ERR_NOT_FOUND, "Name the box.", "there is no such sandbox");
    return NULL;
}

int __wrap_record_read(const struct store *store, const char *id, struct record *record,
                       struct err *err)
{
    (void)store, (void)err;
    string_set(&record->id, id);
    return 0;
}

int __wrap_sandbox_plan(struct task *task, struct runtime *runtime,
                        const struct sandbox_order *order, struct new_sandbox *sandbox,
                        struct err *err)
{
    (void)task, (void)runtime, (void)order, (void)sandbox;
    return err_set(err, ERR_SYSTEM, "Use the box.", "no sandbox can be made");
}

int __wrap_ask_untyped(struct task *task, struct runtime *runtime, const char *id,
                       const struct request_type *type, const void *request, const int *fds,
                       void *reply, struct err *err)
{
    (void)task, (void)runtime, (void)id, (void)type, (void)request, (void)fds, (void)reply;
    return err_set(err, ERR_SYSTEM, "Run a job.", "there is no keeper");
}

/* The job reads nothing, and has succeeded already. */
int __wrap_job_start(struct task *task, struct runtime *runtime, const char *id,
                     const struct job *job, int input, struct running_job *running, struct err *err)
{
    AUTO_CLOSE int keeper = -1;
    AUTO_JSON cJSON *result = message_to_json(job_result_fields, &(struct job_result){0});
    (void)job;
    running->call = CALL(&request_run, &runtime->store, id);
    for (size_t i = 0; i < COUNT(running->output); i++) {
        struct input output = input_part(&outputs);
        running->output[i] = fuzz_file(output.data, output.length);
    }
    /* Until server_play closes it, so that input is still encoded. */
    REQUIRE(input < 0 || dup(input) >= 0);
    REQUIRE(fd_pair(SOCK_STREAM | SOCK_NONBLOCK, &running->call.socket, &keeper) == 0);
    /* Input that follows its call closely comes in time. */
    for (size_t turn = 0; input >= 0 && turn < API_WINDOW; turn++)
        task_poll(task, NULL, 0, 0);
    return channel_send(NULL, keeper, result, NULL, 0, err);
}

static int load(const char *file, unsigned groups, struct settings *settings, struct err *err)
{
    (void)file, (void)groups, (void)settings, (void)err;
    return 0;
}

static int resolve(struct settings *settings, struct strv *warnings, struct err *err)
{
    (void)settings, (void)warnings, (void)err;
    return 0;
}

static int serve(struct err *err)
{
    return api_serve(&(struct api_config){NULL, load, resolve}, err);
}

/* A client writes these to the host, so each must lie in a directory that came before it. */
static void check_entry(const cJSON *entry, struct strv *directories)
{
    const char *path = json_string(entry, "path");
    const char *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;
    AUTO_FREE char *parent = string_copy_n(path, slash ? (size_t)(slash - path) : 0);
    REQUIRE(!*path || (*name && slash != path && !text_equal(name, ".") &&
                       !text_equal(name, "..") && strv_contains(directories, parent)));
    strv_remove(directories, path);
    if (text_equal(json_string(entry, "type"), "directory"))
        strv_add(directories, path);
}

static void check_message(const cJSON *message, struct strv *directories)
{
    const cJSON *params = json_get(message, "params");
    const cJSON *problem = json_get(json_get(message, "error"), "data");
    const char *data = json_string(params, "data");
    AUTO_BUF struct buf bytes = {0};
    REQUIRE(!data || (text_base64_decode(&bytes, data, strlen(data)) && bytes.length <= API_CHUNK));
    REQUIRE(!json_get(message, "error") ||
            (json_string(problem, "code") && json_string(problem, "hint")));
    if (json_get(params, "entry"))
        check_entry(json_get(params, "entry"), directories);
}

static void check_call(const cJSON *request, const cJSON *requests, const cJSON *messages)
{
    const cJSON *id = json_get(request, "id");
    const cJSON *result = json_get(server_answer(request, messages), "result");
    const cJSON *each;
    AUTO_STRV struct strv directories = {0};
    cJSON_ArrayForEach (each, requests)
        if (!rpc_is_id(id) || (each != request && rpc_same_id(json_get(each, "id"), id)))
            return;
    cJSON_ArrayForEach (each, messages)
        if (rpc_same_id(json_get(each, "id"), id) ||
            rpc_same_id(json_get(json_get(each, "params"), "id"), id))
            check_message(each, &directories);
    for (const struct method *method = NULL; result && (method = method_next(method));)
        if (text_equal(method->name, json_string(request, "method")))
            server_check_fields(result, method->result);
}

void fuzz_one(struct input *input)
{
    struct input lines = input_part(input);
    AUTO_BUF struct buf text = {0};
    AUTO_JSON cJSON *requests = json_array();
    const cJSON *request;
    outputs = *input;
    buf_add_string(&text, HELLO);
    buf_add(&text, lines.data, lines.length);
    for (size_t i = 0; i < LAST_TURNS; i++)
        buf_add_char(&text, '\n');
    for (struct input rest = {text.data, text.length}; rest.length;) {
        struct input line = input_until(&rest, "\n");
        json_add(requests, NULL, json_parse(line.data, line.length, &(struct err){0}));
    }
    AUTO_JSON cJSON *messages = server_play(serve, &text);
    cJSON_ArrayForEach (request, requests)
        check_call(request, requests, messages);
}
