#include "server.h"

#include <signal.h>
#include <unistd.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/rpc/message.h"

static void check_message(const cJSON *message)
{
    const cJSON *id = json_get(message, "id");
    const cJSON *error = json_get(message, "error");
    REQUIRE(text_equal(json_string(message, "jsonrpc"), "2.0"));
    if (!id && json_string(message, "method"))
        return;
    REQUIRE(cJSON_GetArraySize(message) == (id ? 3 : 2) && (!id || rpc_is_id(id)));
    if (error)
        REQUIRE(json_integer(error, "code", 0) < 0 && json_string(error, "message"));
    else
        REQUIRE(id && cJSON_IsObject(json_get(message, "result")));
}

static cJSON *read_messages(const struct buf *text)
{
    cJSON *all = json_array();
    REQUIRE(text->length == 0 || text->data[text->length - 1] == '\n');
    for (struct input rest = {buf_text(text), text->length}; rest.length;) {
        struct input line = input_until(&rest, "\n");
        AUTO_JSON cJSON *message = json_parse(line.data, line.length, &(struct err){0});
        REQUIRE(message && message->child);
        if (!cJSON_IsArray(message))
            check_message(json_add(all, NULL, TAKE(message)));
        while (message && message->child)
            check_message(json_add(all, NULL, cJSON_DetachItemViaPointer(message, message->child)));
    }
    return all;
}

cJSON *server_play(int (*serve)(struct err *err), const struct buf *requests)
{
    struct err err;
    sigset_t signals;
    AUTO_BUF struct buf printed = {0};
    AUTO_CLOSE int in = fuzz_file(requests->data, requests->length);
    AUTO_CLOSE int out = fuzz_file("", 0);
    AUTO_CLOSE int first_free = dup(out);
    REQUIRE(dup2(in, STDIN_FILENO) >= 0 && dup2(out, STDOUT_FILENO) >= 0);
    sigprocmask(SIG_BLOCK, NULL, &signals);
    REQUIRE(serve(&err) == 0);
    /* It counts on the end of the process for these. */
    sigprocmask(SIG_SETMASK, &signals, NULL);
    closefrom(first_free + 1);
    REQUIRE(lseek(out, 0, SEEK_SET) == 0 && file_read_fd(out, "", GIB, &printed, &err) == 0);
    return read_messages(&printed);
}

const cJSON *server_answer(const cJSON *request, const cJSON *messages)
{
    const cJSON *message;
    if (!json_get(request, "method") || !rpc_is_id(json_get(request, "id")))
        return NULL;
    cJSON_ArrayForEach (message, messages)
        if (rpc_same_id(json_get(message, "id"), json_get(request, "id")))
            return message;
    fuzz_fail(__FILE__, __LINE__, "each request is answered with its own id");
}

/* NOLINTNEXTLINE(misc-no-recursion) */
void server_check_fields(const cJSON *object, const struct field *fields)
{
    static const int types[] = {
        [FIELD_STRING] = cJSON_String, [FIELD_INTEGER] = cJSON_Number,
        [FIELD_NUMBER] = cJSON_Number, [FIELD_BOOL] = cJSON_True | cJSON_False,
        [FIELD_OBJECT] = cJSON_Object, [FIELD_STRINGS] = cJSON_Array,
        [FIELD_OBJECTS] = cJSON_Array, [FIELD_PAGE] = cJSON_String};
    for (const struct field *field = fields; field && field->name; field++) {
        const cJSON *value = json_get(object, field->name);
        REQUIRE(value ? value->type & types[field->type] : field->optional);
        for (const cJSON *item = value ? value->child : NULL; item; item = item->next)
            if (field->type == FIELD_OBJECTS)
                server_check_fields(item, field->members);
    }
}
