/* Which sandbox a call means: one that exists, a named one, one from the pool or a new one. */
#include <errno.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/text.h"
#include "cowfold/store/collect.h"
#include "cowfold/tools/policy.h"
#include "cowfold/tools/pool.h"
#include "cowfold/tools/tool.h"

static int check_runtime(const struct record *record, const char *asked, struct err *err)
{
    if (settings_runtime_reaches(record->settings.hardening.runtime, asked))
        return 0;
    return err_set(err, ERR_EXISTS, "Choose another name, or destroy that sandbox first.",
                   "'%s' exists, and does not run under %s",
                   record->settings.life.name ? record->settings.life.name : record->id,
                   settings_runtime(asked));
}

static cJSON *reconnect(struct tool_call *call, const struct settings *settings, const char *image,
                        struct err *err)
{
    const char *name = settings->life.name;
    AUTO_STRV struct strv warnings = {0};
    strv_add_all(&warnings, &call->session->warnings);
    struct runtime *runtime = &call->session->runtime;
    AUTO_RECORD struct record record = {0};
    if (session_find(call->session, name, &record, err) < 0 ||
        check_runtime(&record, settings->hardening.runtime, err) < 0 ||
        (record.kept && session_resume(call, &record, err) < 0) ||
        (!strv_contains(&call->session->sandboxes, record.id) &&
         session_check_room(call->session, err) < 0))
        return NULL;
    if (ask_to_wake(call->task, runtime, record.id, err) < 0)
        return NULL;
    cJSON *description = sandbox_describe(call->task, runtime, &record);
    const char *own = json_string(description, "image");
    if (image && !text_equal(image, own))
        strv_format(&warnings, "'%s' exists and keeps its image, %s. Destroy it to start afresh.",
                    name, own);
    json_add_bool(description, "reused", true);
    json_add_strings(description, "warnings", &warnings);
    return description;
}

static cJSON *make_or_reconnect(struct tool_call *call, const struct settings *settings,
                                const char *image, struct err *err)
{
    struct session *session = call->session;
    const char *name = settings->life.name;
    if (name) {
        collect_for_start(call->task, &session->runtime.store, name);
        cJSON *description = reconnect(call, settings, image, err);
        if (description || err->code != ERR_NOT_FOUND)
            return description;
    }
    if (session_check_room(session, err) < 0)
        return NULL;
    session->creating++;
    cJSON *description = pool_take(call, settings, image);
    if (!description)
        description = session_make(call, settings, image, err);
    session->creating--;
    /* Of two that race for a name, the loser joins the winner. */
    if (!description && name && err->code == ERR_EXISTS)
        description = reconnect(call, settings, image, &(struct err){0});
    return description;
}

cJSON *session_create(struct tool_call *call, const struct settings *settings, const char *image,
                      struct err *err)
{
    struct session *session = call->session;
    cJSON *description = make_or_reconnect(call, settings, image, err);
    if (!description)
        return NULL;
    const char *id = json_string(description, "sandboxId");
    session->knows_kept = false;
    if (!strv_contains(&session->sandboxes, id))
        strv_add(&session->sandboxes, id);
    return description;
}

static char *only_sandbox(struct tool_call *call, struct err *err)
{
    struct session *session = call->session;
    session_forget_gone(session);
    if (session->sandboxes.count == 0 && session->settings->server.resume &&
        !session->settings->life.name && session_resume_latest(call, err) < 0)
        return NULL;
    if (session->sandboxes.count == 1)
        return string_copy(session->sandboxes.items[0]);
    if (session->sandboxes.count > 1) {
        AUTO_FREE char *ids = strv_join(&session->sandboxes, ", ");
        err_set(err, ERR_ARGUMENT, "Pass sandboxId. list_sandboxes describes each.",
                "there are several sandboxes: %s", ids);
        return NULL;
    }
    AUTO_JSON cJSON *description = session_create(call, session->settings, NULL, err);
    /* This call's result is the only place where the model can learn of them. */
    if (cJSON_GetArraySize(json_get(description, "warnings")) > 0)
        json_move(call->result, description, "warnings");
    return string_copy(json_string(description, "sandboxId"));
}

static char *named_sandbox(struct tool_call *call, const char *key, struct err *err)
{
    AUTO_RECORD struct record record = {0};
    if (session_find(call->session, key, &record, err) < 0 ||
        (record.kept && session_resume(call, &record, err) < 0))
        return NULL;
    return TAKE(record.id);
}

char *session_sandbox(struct tool_call *call, const char *key, struct err *err)
{
    struct session *session = call->session;
    AUTO_RECORD struct record record = {0};
    if (key && strv_contains(&session->sandboxes, key) && session_still_has(session, key))
        return string_copy(key);
    if (key && session_find(session, key, &record, err) < 0)
        return NULL;
    if (key && !record.kept)
        return TAKE(record.id);
    if (task_lock(call->task, &session->default_lock) < 0) {
        err_errno(err, NULL, "cannot choose a sandbox");
        return NULL;
    }
    char *id = key ? named_sandbox(call, key, err) : only_sandbox(call, err);
    task_unlock(&session->default_lock);
    return id;
}
