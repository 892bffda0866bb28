#include "advice.h"

#include <ctype.h>
#include <string.h>

#include "cowfold/base/text.h"
#include "cowfold/tools/tool.h"

static const struct {
    const char *command;
    const char *tool;
    const char *instead;
} equivalents[] = {
    {"`cowfold ls`", "list_sandboxes", "list_sandboxes"},
    {"`cowfold image ls`", "describe_environment", "describe_environment"},
    {"`cowfold snapshot ls`", "describe_environment", "describe_environment"},
    {"`apply --branch`", "apply_changes", "the `branch` of apply_changes"},
    {"with --branch", "apply_changes", "with the `branch` of apply_changes"},
    {"--allow RULE (such as --allow @npm) or --network public", "request_access", "request_access"},
};

static bool is_for_a_person(const char *text)
{
    for (const char *at = text; (at = strstr(at, "--")); at++)
        if ((at == text || at[-1] == ' ') && islower((unsigned char)at[2]))
            return true;
    return strstr(text, "`cowfold ") != NULL;
}

static void add_missing_tools(struct buf *advice, const struct server_settings *server)
{
    AUTO_STRV struct strv words = {0};
    AUTO_STRV struct strv missing = {0};
    strv_split(&words, buf_text(advice), " ,.:;");
    for (const struct tool *tool = NULL; (tool = tool_next(tool));)
        if (strchr(tool->name, '_') && strv_contains(&words, tool->name) &&
            !tool_is_served(tool, server))
            strv_add(&missing, tool->name);
    AUTO_FREE char *names = strv_join(&missing, " or ");
    if (missing.count)
        buf_format(advice, " This server does not offer %s: the user can change its --tools.",
                   names);
}

char *advice_reword(const struct server_settings *server, const char *text)
{
    struct buf advice = {0};
    for (size_t i = 0; i < COUNT(equivalents) && !advice.data; i++) {
        const char *at = strstr(text, equivalents[i].command);
        if (at && tool_is_offered(equivalents[i].tool, server))
            buf_format(&advice, "%.*s%s%s", (int)(at - text), text, equivalents[i].instead,
                       at + strlen(equivalents[i].command));
    }
    if (!advice.data)
        buf_add_string(&advice, text);
    const char *said = buf_text(&advice);
    if (is_for_a_person(said) && !strcasestr(said, "ask the user") &&
        !strcasestr(said, "the user can") && !strstr(said, "request_access"))
        buf_format(&advice, "%s You cannot run cowfold or set its options: ask the user.",
                   text_ends_with(said, ".") ? "" : ".");
    add_missing_tools(&advice, server);
    return buf_take(&advice);
}

void advice_reword_each(const struct server_settings *server, cJSON *list, const char *key)
{
    cJSON *item;
    cJSON_ArrayForEach (item, list) {
        cJSON *text = key ? json_get(item, key) : item;
        AUTO_FREE char *advice =
            cJSON_IsString(text) ? advice_reword(server, text->valuestring) : NULL;
        if (advice)
            string_set(&text->valuestring, advice);
    }
}
