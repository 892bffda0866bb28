/* What happens around every call of a tool. */
#include "advice.h"
#include "cowfold/tools/result.h"
#include "host_edits.h"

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

static void word_for_model(const struct tool_call *call, struct err *failure)
{
    const struct server_settings *server = &call->session->settings->server;
    if (failure) {
        AUTO_FREE char *hint = advice_reword(server, failure->hint);
        err_hint(failure, "%s", hint);
        return;
    }
    advice_reword_each(server, json_get(call->result, "warnings"), NULL);
    advice_reword_each(server, json_get(call->result, "deniedConnections"), "hint");
    advice_reword_each(server, json_get(call->result, "refused"), "reason");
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
    if (!call->for_program)
        word_for_model(call, result < 0 ? err : NULL);
    return result;
}
