#include "elicitation.h"

#include <stdlib.h>

#include "cowfold/base/text.h"
#include "cowfold/base/uuid.h"
#include "cowfold/rpc/message.h"

#define KEY "consent" /* of the form's one field, and of the one input request */
#define TOKENS_MOST 128
#define TOKEN_LIFETIME 3600000
#define PROGRESS_INTERVAL 10000 /* a client may extend its timeout on each notification */

struct open_question {
    struct open_question *next; /* an older one */
    char token[UUID_SIZE];
    /* In the modern era. */
    char *message;
    int64_t expires;
    /* In the handshake era, where the call that waits owns this. */
    cJSON *response;
};

static struct open_question *open_question(struct elicitation *elicitation)
{
    struct open_question *open = memory_new(sizeof *open);
    uuid_generate(open->token);
    open->next = elicitation->open;
    elicitation->open = open;
    return open;
}

static void drop(struct elicitation *elicitation, struct open_question *open)
{
    struct open_question **link = &elicitation->open;
    while (*link != open)
        link = &(*link)->next;
    *link = open->next;
    free(open->message);
    json_release(&open->response);
    free(open);
}

static struct open_question *find(const struct elicitation *elicitation, const char *token)
{
    struct open_question *open = elicitation->open;
    while (open && !text_equal(open->token, token))
        open = open->next;
    return open;
}

void elicitation_done(struct elicitation *elicitation)
{
    while (elicitation->open)
        drop(elicitation, elicitation->open);
}

bool elicitation_is_offered(const cJSON *capabilities)
{
    const cJSON *modes = json_get(capabilities, "elicitation");
    return cJSON_IsObject(modes) && (json_get(modes, "form") || !json_get(modes, "url"));
}

/* The form has a box to tick, since a client that runs unattended may accept any that is empty, or
 * fill one in with its defaults. */
static void add_form(cJSON *request, const struct tool_question *question)
{
    json_add_string(request, "method", "elicitation/create");
    cJSON *params = json_add(request, "params", json_object());
    json_add_string(params, "message", question->message);
    cJSON *schema = json_add(params, "requestedSchema", json_object());
    json_add_string(schema, "type", "object");
    cJSON *box = json_add(json_add(schema, "properties", json_object()), KEY, json_object());
    json_add_string(box, "type", "boolean");
    json_add_string(box, "title", question->label);
    json_add_bool(box, "default", false);
    json_add_string(json_add(schema, "required", json_array()), NULL, KEY);
}

static bool is_yes(const cJSON *result)
{
    return text_equal(json_string(result, "action"), "accept") &&
           json_bool(json_get(result, "content"), KEY);
}

static void withdraw(const struct elicitation *elicitation, const char *token)
{
    AUTO_JSON cJSON *notification = rpc_envelope(NULL);
    json_add_string(notification, "method", "notifications/cancelled");
    json_add_string(json_add(notification, "params", json_object()), "requestId", token);
    outbox_send(elicitation->outbox, notification);
}

int elicitation_await(struct elicitation *elicitation, const struct tool_call *call,
                      const struct tool_question *question, bool *yes, struct err *err)
{
    struct open_question *open = open_question(elicitation);
    AUTO_JSON cJSON *request = rpc_envelope(NULL);
    json_add_string(request, "id", open->token);
    add_form(request, question);
    outbox_send(elicitation->outbox, request);
    int woken = 0;
    while (!open->response && woken >= 0) {
        woken = task_await(call->task, &elicitation->answered, NULL, 0,
                           clock_deadline(PROGRESS_INTERVAL));
        if (woken == 0 && call->progress)
            call->progress(call->listener, 0, 0, "waiting for the user");
    }
    AUTO_JSON cJSON *response = TAKE(open->response);
    if (!response)
        withdraw(elicitation, open->token);
    drop(elicitation, open);
    if (woken < 0)
        return err_set(err, ERR_CANCELLED, "Ask again.", "the question was withdrawn");
    if (json_get(response, "error"))
        return err_set(err, ERR_UNSUPPORTED, NULL, "the client failed to ask the user");
    *yes = is_yes(json_get(response, "result"));
    return 0;
}

void elicitation_take(struct elicitation *elicitation, const cJSON *response)
{
    struct open_question *open = find(elicitation, json_string(response, "id"));
    if (!open || open->message || open->response)
        return;
    open->response = json_copy(response);
    task_notify(&elicitation->answered);
}

void elicitation_pose(struct elicitation *elicitation, const struct tool_question *question,
                      cJSON *result)
{
    struct open_question *newest = open_question(elicitation);
    newest->message = string_copy(question->message);
    newest->expires = clock_deadline(TOKEN_LIFETIME);
    json_add_string(result, "resultType", "input_required");
    add_form(json_add(json_add(result, "inputRequests", json_object()), KEY, json_object()),
             question);
    json_add_string(result, "requestState", newest->token);
    size_t tokens = 0;
    for (struct open_question *open = newest; open; open = open->next)
        if (open->message && ++tokens > TOKENS_MOST) {
            drop(elicitation, open);
            break;
        }
}

int elicitation_redeem(struct elicitation *elicitation, const struct tool_question *question,
                       const cJSON *params, bool *yes, struct err *err)
{
    struct open_question *open = find(elicitation, json_string(params, "requestState"));
    bool fits = open && text_equal(open->message, question->message) && clock_now() < open->expires;
    if (open && open->message)
        drop(elicitation, open);
    if (!fits)
        return err_set(err, ERR_POLICY, "Make the call again, so that the user is asked afresh.",
                       "the answer is to another question, or has been used or has expired");
    *yes = is_yes(json_get(json_get(params, "inputResponses"), KEY));
    return 0;
}
