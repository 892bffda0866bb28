/* Which sandboxes a server has, and which one a call means. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cowfold/base/text.h"
#include "cowfold/base/uuid.h"
#include "cowfold/store/snapshot.h"
#include "cowfold/tools/policy.h"
#include "cowfold/tools/pool.h"
#include "cowfold/tools/tool.h"

#define END_PATIENCE 1500

void session_start(struct session *session, const struct settings *settings,
                   const struct strv *warnings)
{
    char id[UUID_SIZE];
    uuid_generate(id);
    *session = (struct session){.settings = settings,
                                .runtime = RUNTIME_NONE,
                                .id = string_copy(id),
                                .pool.ready = json_array()};
    strv_add_all(&session->warnings, warnings);
}

void session_end(struct session *session)
{
    runtime_end_sandboxes(&session->runtime, clock_deadline(END_PATIENCE));
    runtime_close(&session->runtime);
    strv_done(&session->warnings);
    strv_done(&session->sandboxes);
    json_release(&session->pool.ready);
    free(session->id);
}

int session_open(struct session *session, struct err *err)
{
    if (session->runtime.store.fd >= 0)
        return 0;
    if (runtime_open(&session->runtime, session->settings, err) < 0)
        return -1;
    sandbox_collect(&session->runtime);
    return 0;
}

bool session_sees(const struct session *session, const struct record *record)
{
    return (text_equal(record->server, session->id) && !pool_holds(session, record->id)) ||
           (record->persistent && record->settings.life.name &&
            policy_admits(session->settings, record) &&
            policy_admits_lifetime(session->settings, &record->settings.life));
}

void session_forget_gone(struct session *session)
{
    AUTO_STRV struct strv known = session->sandboxes;
    session->sandboxes = (struct strv){0};
    STRV_FOREACH (id, &known)
        if (record_exists(&session->runtime.store, id))
            strv_add(&session->sandboxes, id);
}

int session_find(struct session *session, const char *key, struct record *record, struct err *err)
{
    const struct store *store = &session->runtime.store;
    AUTO_FREE char *id = record_resolve(store, key, false, err);
    if (id && record_read(store, id, record, err) == 0 && session_sees(session, record))
        return 0;
    record_done(record);
    /* The same words whether it is absent or another's. */
    return err_set(err, ERR_NOT_FOUND,
                   "Call list_sandboxes to see those that exist, or create_sandbox.",
                   "there is no sandbox '%.100s'", key);
}

int session_list_snapshots(const struct session *session, struct strv *names, struct err *err)
{
    AUTO(record_list_done) struct record_list snapshots = {0};
    if (snapshot_list(&session->runtime.store, &snapshots, err) < 0)
        return -1;
    for (size_t i = 0; i < snapshots.count; i++)
        if (snapshots.items[i].snapshot && policy_admits(session->settings, &snapshots.items[i]))
            strv_add(names, snapshots.items[i].snapshot);
    return 0;
}

int session_check_snapshot(struct session *session, const char *name, struct err *err)
{
    AUTO_RECORD struct record snapshot = {0};
    AUTO_STRV struct strv names = {0};
    if (snapshot_read(&session->runtime.store, name, &snapshot, err) == 0 &&
        policy_admits(session->settings, &snapshot))
        return 0;
    if (session_list_snapshots(session, &names, err) < 0)
        return -1;
    /* It is one of ours that cannot be used, and reading it says why. */
    if (strv_contains(&names, name))
        return snapshot_read(&session->runtime.store, name, &snapshot, err);
    AUTO_FREE char *known = strv_join(&names, ", ");
    return err_set(
        err, ERR_NOT_FOUND, "describe_environment lists them, and snapshot_sandbox takes one.",
        "there is no snapshot '%.100s'%s%s", name, names.count ? "; there are " : "", known);
}

static char *only_sandbox(struct tool_call *call, struct err *err)
{
    struct session *session = call->session;
    session_forget_gone(session);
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

char *session_sandbox(struct tool_call *call, const char *key, struct err *err)
{
    struct session *session = call->session;
    AUTO_RECORD struct record record = {0};
    if (key && strv_contains(&session->sandboxes, key) &&
        record_exists(&session->runtime.store, key))
        return string_copy(key);
    if (key)
        return session_find(session, key, &record, err) < 0 ? NULL : TAKE(record.id);
    if (task_lock(call->task, &session->default_lock) < 0) {
        err_errno(err, NULL, "cannot choose a sandbox");
        return NULL;
    }
    char *id = only_sandbox(call, err);
    task_unlock(&session->default_lock);
    return id;
}
