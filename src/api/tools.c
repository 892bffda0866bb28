#include "tools.h"

#include <stdlib.h>
#include <string.h>

#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "cowfold/tools/result.h"
#include "method.h"

/* As far as a tool can tell, a server that has one sandbox, and its settings as the policy. */
struct api_session {
    struct api_session *next;
    char *id;
    char *root; /* NULL for /workspace */
    struct settings settings;
    struct session session;
    size_t users;
};

struct tool_args {
    char *name;
    cJSON *arguments;
    char *root;
    char *url;
    char *dir;
    char *branch;
    int64_t depth;
};

static const char *const offered[] = {"run",           "read_file",    "write_file",   "edit_file",
                                      "start_process", "process_logs", "stop_process", NULL};

static const struct arg tool_args[] = {
    {ARG("name", ARG_STRING, struct tool_args, name), .flags = ARG_REQUIRED, .help = "The tool."},
    {ARG("arguments", ARG_JSON, struct tool_args, arguments), .help = "What the model gave."},
    {ARG("root", ARG_STRING, struct tool_args, root),
     .help = "A directory to take the place of /workspace."},
    {0},
};

static const struct arg clone_args[] = {
    {ARG("url", ARG_STRING, struct tool_args, url), .flags = ARG_REQUIRED,
     .help = "The repository."},
    {ARG("dir", ARG_STRING, struct tool_args, dir),
     .help = "Relative to /workspace; the repository's name unless set."},
    {ARG("branch", ARG_STRING, struct tool_args, branch), .help = "A branch or tag."},
    {ARG("depth", ARG_INTEGER, struct tool_args, depth), .min = 1, .max = 1e9,
     .help = "Fetch only this many commits."},
    {0},
};

static const struct field clone_result[] = {
    {"ok", FIELD_BOOL, false, NULL},
    {"exitCode", FIELD_INTEGER, false, NULL},
    {"stderr", FIELD_STRING, false, NULL},
    {"deniedConnections", FIELD_OBJECTS, false, method_denial_fields},
    {0},
};

static const struct tool *find_tool(const char *name)
{
    const struct tool *tool = tool_next(NULL);
    while (!text_equal(tool->name, text_equal(name, "run") ? "execute_command" : name))
        tool = tool_next(tool);
    return tool;
}

cJSON *api_tools_describe(void)
{
    cJSON *list = json_array();
    for (const char *const *name = offered; *name; name++) {
        const struct tool *tool = find_tool(*name);
        cJSON *entry = json_add(list, NULL, json_object());
        json_add_string(entry, "name", *name);
        json_add_string(entry, "description", tool->description);
        cJSON *schema = json_add(entry, "inputSchema", args_schema(tool->args));
        cJSON *properties = json_get(schema, "properties");
        cJSON_DeleteItemFromObjectCaseSensitive(properties, "sandboxId");
        /* These open an input, and none of the tools here can write to it. */
        if (text_equal(*name, "start_process")) {
            cJSON_DeleteItemFromObjectCaseSensitive(properties, "tty");
            cJSON_DeleteItemFromObjectCaseSensitive(properties, "stdin");
        }
    }
    return list;
}

void api_tools_forget(struct api *api, const char *id)
{
    for (struct api_session **link = &api->sessions; *link;) {
        struct api_session *own = *link;
        if (own->users || (id && !text_equal(own->id, id))) {
            link = &own->next;
            continue;
        }
        *link = own->next;
        session_end(&own->session);
        settings_done(&own->settings);
        free(own->id);
        free(own->root);
        free(own);
    }
}

static struct api_session *session_for(const struct api_call *call, const char *root)
{
    struct api *api = call->api;
    struct api_session *own = api->sessions;
    while (own && !(text_equal(own->id, call->record.id) && text_equal(own->root, root)))
        own = own->next;
    if (own)
        return own;
    own = memory_new(sizeof *own);
    *own = (struct api_session){api->sessions, string_copy(call->record.id),
                                .root = string_copy(root)};
    settings_copy(&call->record.settings, &own->settings);
    string_set(&own->settings.general.store, api->runtime.store.path);
    /* A tool takes its paths to be the project's, when it looks for the host's edits. */
    if (root)
        string_set(&own->settings.mounts.project, NULL);
    session_start(&own->session, &own->settings, &(struct strv){0});
    strv_add(&own->session.sandboxes, own->id);
    own->session.knows_kept = true;
    return api->sessions = own;
}

/* Makes the tool's result the call's. */
static int invoke(struct api_call *call, const char *name, cJSON *arguments, const char *root,
                  bool fitted, struct err *err)
{
    const struct tool *tool = find_tool(name);
    struct api_session *own = session_for(call, root);
    struct tool_call inner = {.task = call->task,
                              .session = &own->session,
                              .result = call->result,
                              .root = root,
                              .for_program = !fitted};
    json_add_string(arguments, "sandboxId", own->id);
    own->users++;
    int result = tool_invoke(tool, &inner, arguments, err);
    own->users--;
    if (result == 0 && fitted) {
        AUTO_FREE char *text = result_print(&inner, tool->result, call->result);
        json_release(&call->result);
        call->result = memory_check(cJSON_CreateRaw(text));
    }
    return result;
}

/* The tools know an absolute path only by /workspace. */
static int make_relative(cJSON *arguments, const char *key, const char *root, struct err *err)
{
    const char *path = json_string(arguments, key);
    if (!path || *path != '/')
        return 0;
    if (!path_within(path, root))
        return err_set(err, ERR_POLICY, "Use a relative path.", "the path '%.300s' is outside %s",
                       path, root);
    char *relative = string_format("./%s", path + strlen(root));
    cJSON_DeleteItemFromObjectCaseSensitive(arguments, key);
    json_add_owned(arguments, key, relative);
    return 0;
}

static char *with_root(const char *text, const char *root)
{
    struct buf changed = {0};
    for (const char *at; (at = strstr(text, WORKSPACE)); text = at + strlen(WORKSPACE))
        buf_format(&changed, "%.*s%s", (int)(at - text), text, root);
    buf_add_string(&changed, text);
    return buf_take(&changed);
}

static int invoke_in(struct api_call *call, const struct tool_args *args, const char *root,
                     struct err *err)
{
    if (make_relative(args->arguments, "path", root, err) < 0 ||
        make_relative(args->arguments, "workingDir", root, err) < 0)
        return -1;
    if (invoke(call, args->name, args->arguments, root, true, err) == 0)
        return 0;
    /* Those that refuse a path speak of /workspace. */
    if (err->code != ERR_POLICY)
        return -1;
    AUTO_FREE char *cause = with_root(err->cause, root);
    AUTO_FREE char *hint = with_root(err->hint, root);
    return err_set(err, err->code, hint, "%s", cause);
}

static int call_tool(struct api_call *call, void *opaque, struct err *err)
{
    struct tool_args *args = opaque;
    AUTO_STRV struct strv known = {0};
    strv_add_array(&known, offered);
    if (!strv_contains(&known, args->name))
        return args_unknown("tool", args->name, &known, err);
    if (!args->arguments)
        args->arguments = json_object();
    if (!cJSON_IsObject(args->arguments) || json_get(args->arguments, "sandboxId"))
        return err_set(err, ERR_ARGUMENT, "Follow the tool's schema.",
                       "the arguments must be an object, with no sandboxId");
    AUTO_FREE char *joined = !args->root || *args->root == '/'
                                 ? string_copy(args->root ? args->root : WORKSPACE)
                                 : path_join(WORKSPACE, args->root);
    AUTO_FREE char *root = path_tidy(joined);
    if (text_equal(root, WORKSPACE))
        return invoke(call, args->name, args->arguments, NULL, true, err);
    return invoke_in(call, args, root, err);
}

static int clone_repository(struct api_call *call, void *args, struct err *err)
{
    AUTO_JSON cJSON *arguments = json_object();
    args_to_json(clone_args, args, arguments);
    if (invoke(call, "git_clone", arguments, NULL, false, err) < 0)
        return -1;
    json_add_bool(call->result, "ok", json_bool(call->result, "success"));
    cJSON_DeleteItemFromObjectCaseSensitive(call->result, "success");
    if (!json_get(call->result, "deniedConnections"))
        json_add(call->result, "deniedConnections", json_array());
    return 0;
}

const struct method tool_methods[] = {
    {"clone", clone_repository, METHOD_ON_SANDBOX, TAKES(clone_args, struct tool_args),
     .result = clone_result},
    {"tool", call_tool, METHOD_ON_SANDBOX | METHOD_ANY_RESULT, TAKES(tool_args, struct tool_args)},
    {0},
};
