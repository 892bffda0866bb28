#include "protocol.h"

#include <string.h>

#include "cowfold/base/log.h"
#include "cowfold/base/text.h"
#include "cowfold/tools/briefing.h"
#include "cowfold/tools/result.h"

#define META "io.modelcontextprotocol/"
#define PERMISSIONS_URI "cowfold://permissions"
#define PERMISSIONS_TOOL "describe_environment"
#define LIST_LIFETIME 3600000

/* Newest first. All but the first begin with a handshake. */
static const char *const versions[] = {"2026-07-28", "2025-11-25", "2025-06-18", "2025-03-26",
                                       "2024-11-05"};

struct request {
    struct task *task;
    struct protocol *protocol;
    const cJSON *params;
    bool modern;
    int64_t progress; /* the last that was sent */
    cJSON *result;
    enum rpc_error code; /* of a failure */
};

enum era {
    ERA_HANDSHAKE = 1,
    ERA_MODERN = 2,
    ERA_BOTH = 3
};

cJSON *protocol_error(const cJSON *id, enum rpc_error code, const struct err *err)
{
    cJSON *response = rpc_envelope(id);
    cJSON *error = json_add(response, "error", json_object());
    json_add_integer(error, "code", code);
    json_add_owned(error, "message", string_format("%s. %s", err->cause, err->hint));
    return response;
}

static void add_versions(cJSON *parent, const char *key)
{
    cJSON *list = json_add(parent, key, json_array());
    for (size_t i = 0; i < COUNT(versions); i++)
        json_add_string(list, NULL, versions[i]);
}

static void add_identity(cJSON *parent, const char *key)
{
    cJSON *identity = json_add(parent, key, json_object());
    json_add_string(identity, "name", "cowfold");
    json_add_string(identity, "version", COWFOLD_VERSION);
}

static void introduce(const struct request *request)
{
    cJSON *result = request->result;
    json_add_owned(result, "instructions", briefing_write(request->protocol->session.settings));
    cJSON *capabilities = json_add(result, "capabilities", json_object());
    json_add(capabilities, "tools", json_object());
    json_add(capabilities, "resources", json_object());
}

static void allow_caching(const struct request *request, int64_t lifetime)
{
    if (!request->modern)
        return;
    json_add_integer(request->result, "ttlMs", lifetime);
    json_add_string(request->result, "cacheScope", "private");
}

static size_t version_index(const char *version)
{
    size_t index = 0;
    while (index < COUNT(versions) && !text_equal(versions[index], version))
        index++;
    return index;
}

static int initialize(struct request *request, struct err *err)
{
    size_t index = version_index(json_string(request->params, "protocolVersion"));
    const char *version = versions[index == 0 || index == COUNT(versions) ? 1 : index];
    (void)err;
    request->protocol->batches = text_equal(version, "2025-03-26");
    request->protocol->elicitation.offered =
        elicitation_is_offered(json_get(request->params, "capabilities"));
    json_add_string(request->result, "protocolVersion", version);
    introduce(request);
    add_identity(request->result, "serverInfo");
    return 0;
}

static int discover(struct request *request, struct err *err)
{
    (void)err;
    add_versions(request->result, "supportedVersions");
    introduce(request);
    allow_caching(request, LIST_LIFETIME);
    return 0;
}

static int ping(struct request *request, struct err *err)
{
    (void)request, (void)err;
    return 0;
}

static const struct server_settings *served(const struct request *request)
{
    return &request->protocol->session.settings->server;
}

static int list_tools(struct request *request, struct err *err)
{
    cJSON *tools = json_add(request->result, "tools", json_array());
    (void)err;
    for (const struct tool *tool = NULL; (tool = tool_next(tool));)
        if (tool_is_served(tool, served(request)))
            json_add(tools, NULL, tool_describe(tool, request->protocol->session.settings));
    allow_caching(request, LIST_LIFETIME);
    return 0;
}

static const cJSON *progress_token(const struct request *request)
{
    const cJSON *token = json_get(json_get(request->params, "_meta"), "progressToken");
    return rpc_is_id(token) ? token : NULL;
}

static void send_progress(void *listener, int64_t done, int64_t total, const char *message)
{
    struct request *request = listener;
    if (task_cancelled(request->task))
        return;
    /* It must increase, though one call may pull an image and then run a command. */
    request->progress = done > request->progress ? done : request->progress + 1;
    AUTO_JSON cJSON *notification = rpc_envelope(NULL);
    json_add_string(notification, "method", "notifications/progress");
    cJSON *params = json_add(notification, "params", json_object());
    json_add(params, "progressToken", rpc_echo(progress_token(request)));
    json_add_integer(params, "progress", request->progress);
    if (total >= request->progress)
        json_add_integer(params, "total", total);
    if (message)
        json_add_bytes(params, "message", message, strlen(message));
    request->protocol->notify(request->protocol, notification);
}

static int ask_person(const struct tool_call *call, const struct tool_question *question, bool *yes,
                      struct err *err)
{
    const struct request *request = call->listener;
    struct elicitation *elicitation = &request->protocol->elicitation;
    const cJSON *capabilities =
        json_get(json_get(request->params, "_meta"), META "clientCapabilities");
    if (!(request->modern ? elicitation_is_offered(capabilities) : elicitation->offered))
        return err_set(err, ERR_UNSUPPORTED, NULL, "the client has no elicitation");
    if (!request->modern)
        return elicitation_await(elicitation, call, question, yes, err);
    if (json_get(request->params, "requestState"))
        return elicitation_redeem(elicitation, question, request->params, yes, err);
    elicitation_pose(elicitation, question, request->result);
    return err_set(err, ERR_CANCELLED, NULL, "it awaits the user's answer");
}

static struct tool_call begin_call(struct request *request, cJSON *result, cJSON *images)
{
    return (struct tool_call){.task = request->task,
                              .session = &request->protocol->session,
                              .result = result,
                              .progress = progress_token(request) ? send_progress : NULL,
                              .listener = request,
                              .ask = ask_person,
                              .images.blocks = images};
}

/* Returns the result as text too, since some clients show the model only that. */
static char *run_tool(struct tool_call *call, const struct tool *tool, const cJSON *arguments,
                      struct err *err)
{
    return tool_invoke(tool, call, arguments, err) < 0
               ? NULL
               : result_print(call, tool->result, call->result);
}

static char *failure_text(const struct tool_call *call, const struct tool *tool,
                          const struct err *failure)
{
    AUTO_JSON cJSON *object = json_object();
    json_add_bool(object, "error", true);
    json_add_string(object, "tool", tool->name);
    json_add_string(object, "message", failure->cause);
    json_add_string(object, "hint", failure->hint);
    return result_print(call, NULL, object);
}

static int call_tool(struct request *request, struct err *err)
{
    const char *name = json_string(request->params, "name");
    const cJSON *arguments = json_get(request->params, "arguments");
    if (!name || (arguments && !cJSON_IsNull(arguments) && !cJSON_IsObject(arguments)))
        return err_set(err, ERR_ARGUMENT, "See tools/list.",
                       "tools/call takes a name and an object of arguments");
    const struct tool *tool = tool_find(name, served(request), err);
    if (!tool)
        return -1;
    AUTO_JSON cJSON *result = json_object();
    AUTO_JSON cJSON *images = json_array();
    struct tool_call call = begin_call(request, result, images);
    char *text = run_tool(&call, tool, arguments, err);
    log_line(LOG_DEBUG, "%s: %s", name, text ? "done" : err->cause);
    if (json_get(request->result, "inputRequests"))
        return 0;
    cJSON *content = json_add(request->result, "content", json_array());
    cJSON *block = json_add(content, NULL, json_object());
    json_add_string(block, "type", "text");
    while (text && images->child)
        json_add(content, NULL, cJSON_DetachItemFromArray(images, 0));
    /* A client checks any structured part against the schema, even that of an error. */
    if (text)
        json_add(request->result, "structuredContent", TAKE(result));
    else
        json_add_bool(request->result, "isError", true);
    json_add_owned(block, "text", text ? text : failure_text(&call, tool, err));
    return 0;
}

static cJSON *add_permissions(cJSON *list)
{
    cJSON *resource = json_add(list, NULL, json_object());
    json_add_string(resource, "uri", PERMISSIONS_URI);
    json_add_string(resource, "mimeType", "application/json");
    return resource;
}

static int list_resources(struct request *request, struct err *err)
{
    cJSON *resource = add_permissions(json_add(request->result, "resources", json_array()));
    (void)err;
    json_add_string(resource, "name", "permissions");
    json_add_string(resource, "description",
                    "The images, limits, host directories and network that sandboxes may use.");
    allow_caching(request, LIST_LIFETIME);
    return 0;
}

static int list_templates(struct request *request, struct err *err)
{
    (void)err;
    json_add(request->result, "resourceTemplates", json_array());
    allow_caching(request, LIST_LIFETIME);
    return 0;
}

static int read_resource(struct request *request, struct err *err)
{
    const char *uri = json_string(request->params, "uri");
    AUTO_JSON cJSON *result = json_object();
    if (!text_equal(uri, PERMISSIONS_URI)) {
        request->code = request->modern || !uri ? RPC_INVALID_PARAMS : RPC_NO_RESOURCE;
        return err_set(err, ERR_NOT_FOUND, "The only one is " PERMISSIONS_URI ".",
                       "there is no resource '%.200s'", uri ? uri : "");
    }
    request->code = RPC_INTERNAL_ERROR;
    struct tool_call call = begin_call(request, result, NULL);
    char *text =
        run_tool(&call, tool_find(PERMISSIONS_TOOL, &(struct server_settings){0}, err), NULL, err);
    if (!text)
        return -1;
    json_add_owned(add_permissions(json_add(request->result, "contents", json_array())), "text",
                   text);
    allow_caching(request, 0);
    return 0;
}

static const struct {
    const char *name;
    enum era eras;
    int (*serve)(struct request *request, struct err *err);
} methods[] = {
    {"tools/call", ERA_BOTH, call_tool},
    {"tools/list", ERA_BOTH, list_tools},
    {"resources/list", ERA_BOTH, list_resources},
    {"resources/templates/list", ERA_BOTH, list_templates},
    {"resources/read", ERA_BOTH, read_resource},
    {"initialize", ERA_HANDSHAKE, initialize},
    {"ping", ERA_HANDSHAKE, ping},
    {"server/discover", ERA_MODERN, discover},
};

static int dispatch(struct request *request, const char *method, struct err *err)
{
    const cJSON *meta = json_get(request->params, "_meta");
    const char *version = json_string(meta, META "protocolVersion");
    if (request->params && !cJSON_IsObject(request->params) && !cJSON_IsNull(request->params))
        return err_set(err, ERR_ARGUMENT, "Pass them by name.", "params is not an object");
    if (version && version_index(version) == COUNT(versions)) {
        request->code = RPC_UNKNOWN_VERSION;
        return err_set(err, ERR_ARGUMENT, "Use one of those in data.supported.",
                       "unsupported protocol version");
    }
    if (request->modern && (!version || !cJSON_IsObject(json_get(meta, META "clientCapabilities"))))
        return err_set(err, ERR_ARGUMENT, "Send both with every request.",
                       "_meta lacks " META "clientCapabilities or a protocol version");
    for (size_t i = 0; i < COUNT(methods); i++)
        if (text_equal(methods[i].name, method) &&
            (methods[i].eras & (request->modern ? ERA_MODERN : ERA_HANDSHAKE)))
            return methods[i].serve(request, err);
    request->code = RPC_UNKNOWN_METHOD;
    return err_set(err, ERR_ARGUMENT, "This server has tools and resources.",
                   "there is no method '%.100s' in this version of the protocol", method);
}

cJSON *protocol_answer(struct task *task, struct protocol *protocol, const cJSON *message)
{
    AUTO_JSON cJSON *result = json_object();
    const cJSON *params = json_get(message, "params");
    const cJSON *version = json_get(json_get(params, "_meta"), META "protocolVersion");
    struct request request = {task,   protocol,          params, version != NULL, 0,
                              result, RPC_INVALID_PARAMS};
    struct err err;
    if (dispatch(&request, json_string(message, "method"), &err) < 0) {
        cJSON *response = protocol_error(json_get(message, "id"), request.code, &err);
        if (request.code == RPC_UNKNOWN_VERSION) {
            cJSON *data = json_add(json_get(response, "error"), "data", json_object());
            add_versions(data, "supported");
            json_add(data, "requested", json_copy(version));
        }
        return response;
    }
    if (request.modern) {
        if (!json_get(result, "resultType"))
            json_add_string(result, "resultType", "complete");
        add_identity(json_add(result, "_meta", json_object()), META "serverInfo");
    }
    cJSON *response = rpc_envelope(json_get(message, "id"));
    json_add(response, "result", TAKE(result));
    return response;
}
