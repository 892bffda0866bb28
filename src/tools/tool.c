/* The list of tools, and which of them are served. */
#include "cowfold/tools/tool.h"

#include <strings.h>

#include "cowfold/base/text.h"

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

static bool is_for_coding(const struct tool *tool)
{
    static const char *const names[] = {
        "write_file",    "read_file",     "list_files",      "search_files",
        "view_image",    "edit_file",     "execute_command", "run_code",
        "start_process", "send_input",    "process_logs",    "stop_process",
        "list_changes",  "apply_changes", "sync_project",    "describe_environment",
    };
    for (size_t i = 0; i < COUNT(names); i++)
        if (text_equal(names[i], tool->name))
            return true;
    return false;
}

static bool word_selects(const char *word, const struct tool *tool)
{
    return strcasecmp(word, tool->name) == 0 ||
           (strcasecmp(word, "all") == 0 && !(tool->traits & TOOL_ALONE)) ||
           (strcasecmp(word, "coding") == 0 && is_for_coding(tool)) ||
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
    STRV_ADD(&known, "all", "coding", "core");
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

bool tool_is_offered(const char *name, const struct server_settings *settings)
{
    return tool_find(name, settings, &(struct err){0}) != NULL;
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
