/* The list of tools, and what is derived from their tables. */
#include "cowfold/tools/tool.h"

#include <strings.h>

#include "cowfold/base/text.h"
#include "cowfold/tools/result.h"
#include "host_edits.h"

static const struct tool *const families[] = {
    lifecycle_tools, file_tools,        search_tools,  image_tools, edit_tools,
    command_tools,   code_tools,        process_tools, git_tools,   changes_tools,
    snapshot_tools,  environment_tools, access_tools,
};

const struct tool *tool_next(const struct tool *previous)
{
    bool next = !previous;
    for (size_t i = 0; i < COUNT(families); i++)
        for (const struct tool *tool = families[i]; tool->name; tool++) {
            if (next)
                return tool;
            next = tool == previous;
        }
    return NULL;
}

static bool word_selects(const char *word, const struct tool *tool)
{
    return strcasecmp(word, tool->name) == 0 ||
           (strcasecmp(word, "all") == 0 && !(tool->traits & TOOL_ALONE)) ||
           (strcasecmp(word, "core") == 0 && (tool->traits & TOOL_CORE));
}

static void selection(const struct server_settings *settings, struct strv *words)
{
    strv_split(words, settings->tools ? settings->tools : "all", ", ");
}

int tool_check_selection(const struct server_settings *settings, struct err *err)
{
    AUTO_STRV struct strv words = {0};
    AUTO_STRV struct strv known = {0};
    selection(settings, &words);
    STRV_ADD(&known, "all", "core");
    for (const struct tool *tool = NULL; (tool = tool_next(tool));)
        strv_add(&known, tool->name);
    if (words.count == 0)
        return args_unknown("tool", settings->tools, &known, err);
    STRV_FOREACH (word, &words) {
        const struct tool *tool = tool_next(NULL);
        while (tool && !word_selects(word, tool))
            tool = tool_next(tool);
        if (!tool)
            return args_unknown("tool", word, &known, err);
        if ((tool->traits & TOOL_ASKS) && !settings->ask)
            return err_set(err, ERR_ARGUMENT, "Add --ask.", "%s can widen a sandbox", tool->name);
        if ((tool->traits & TOOL_NEEDS_APPLY) && !settings->allow_apply)
            return err_set(err, ERR_ARGUMENT, "Add --allow-apply.", "%s writes to the host",
                           tool->name);
    }
    return 0;
}

bool tool_is_served(const struct tool *tool, const struct server_settings *settings)
{
    AUTO_STRV struct strv words = {0};
    if ((tool->traits & TOOL_NEEDS_APPLY) && !settings->allow_apply)
        return false;
    if (tool->traits & TOOL_ASKS)
        return settings->ask;
    selection(settings, &words);
    STRV_FOREACH (word, &words)
        if (word_selects(word, tool))
            return true;
    return false;
}

const struct tool *tool_find(const char *name, const struct server_settings *settings,
                             struct err *err)
{
    AUTO_STRV struct strv known = {0};
    for (const struct tool *tool = NULL; (tool = tool_next(tool));)
        if (text_equal(tool->name, name) && tool_is_served(tool, settings))
            return tool;
    for (const struct tool *tool = NULL; (tool = tool_next(tool));)
        if (tool_is_served(tool, settings))
            strv_add(&known, tool->name);
    args_unknown("tool", name, &known, err);
    return NULL;
}

/* NOLINTNEXTLINE(misc-no-recursion): over our own tables. */
static cJSON *value_schema(enum field_type type, const struct field *members)
{
    static const char *const names[] = {
        [FIELD_STRING] = "string", [FIELD_INTEGER] = "integer", [FIELD_NUMBER] = "number",
        [FIELD_BOOL] = "boolean",  [FIELD_OBJECT] = "object",   [FIELD_STRINGS] = "array",
        [FIELD_OBJECTS] = "array", [FIELD_PAGE] = "string",
    };
    AUTO_STRV struct strv required = {0};
    cJSON *schema = json_object();
    json_add_string(schema, "type", names[type]);
    if (type == FIELD_STRINGS || type == FIELD_OBJECTS)
        json_add(schema, "items",
                 value_schema(type == FIELD_STRINGS ? FIELD_STRING : FIELD_OBJECT, members));
    if (type != FIELD_OBJECT)
        return schema;
    cJSON *properties = json_add(schema, "properties", json_object());
    for (const struct field *field = members; field && field->name; field++) {
        json_add(properties, field->name, value_schema(field->type, field->members));
        if (!field->optional)
            strv_add(&required, field->name);
    }
    if (required.count)
        json_add_strings(schema, "required", &required);
    return schema;
}

cJSON *tool_describe(const struct tool *tool)
{
    cJSON *entry = json_object();
    json_add_string(entry, "name", tool->name);
    json_add_string(entry, "description", tool->description);
    json_add(entry, "inputSchema", args_schema(tool->args));
    cJSON *properties = json_get(
        json_add(entry, "outputSchema", value_schema(FIELD_OBJECT, tool->result)), "properties");
    /* Any call may bring the session's news, or the warnings of the default sandbox. */
    if (!json_get(properties, "warnings"))
        json_add(properties, "warnings", value_schema(FIELD_STRINGS, NULL));
    cJSON *annotations = json_add(entry, "annotations", json_object());
    json_add_bool(annotations, "readOnlyHint", tool->traits & TOOL_READ_ONLY);
    json_add_bool(annotations, "destructiveHint", tool->traits & TOOL_DESTRUCTIVE);
    json_add_bool(annotations, "idempotentHint", tool->traits & (TOOL_IDEMPOTENT | TOOL_READ_ONLY));
    json_add_bool(annotations, "openWorldHint", tool->traits & TOOL_OPEN_WORLD);
    return entry;
}

static int run(const struct tool *tool, struct tool_call *call, void *args, struct err *err)
{
    bool bound = !mount_settings_holds_changes(&call->session->settings->mounts);
    bool writes_host =
        (tool->traits & TOOL_NEEDS_APPLY) ||
        (bound && !(tool->traits & (TOOL_READ_ONLY | TOOL_WRITES_ONE_FILE | TOOL_ASKS)));
    if (writes_host)
        host_edits_begin_own(call->session, NULL);
    int result = tool->run(call, args, err);
    if (writes_host)
        host_edits_end_own(call->session, NULL, NULL);
    return result;
}

/* Those of a call that failed wait for the next result. */
static void add_warnings(struct tool_call *call)
{
    session_tell_kept(call);
    STRV_FOREACH (warning, &call->session->news)
        result_warn(call, "%s", warning);
    strv_done(&call->session->news);
}

int tool_invoke(const struct tool *tool, struct tool_call *call, const cJSON *arguments,
                struct err *err)
{
    AUTO_FREE void *args = memory_new(tool->args_size);
    int result = args_parse(tool->args, arguments, args, err) < 0 ||
                         session_open(call->task, call->session, err) < 0
                     ? -1
                     : run(tool, call, args, err);
    args_done(tool->args, args);
    if (result == 0)
        add_warnings(call);
    return result;
}
