/* Which sandboxes and snapshots a server has. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cowfold/base/text.h"
#include "cowfold/base/uuid.h"
#include "cowfold/store/collect.h"
#include "cowfold/store/snapshot.h"
#include "cowfold/tools/policy.h"
#include "cowfold/tools/tool.h"
#include "host_edits.h"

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
    strv_done(&session->news);
    strv_done(&session->writing);
    host_edits_done(session);
    strv_done(&session->told_kept);
    strv_done(&session->sandboxes);
    strv_done(&session->joined);
    json_release(&session->pool.ready);
    free(session->id);
}

int session_open(struct task *task, struct session *session, struct err *err)
{
    if (session->runtime.store.fd >= 0)
        return 0;
    if (runtime_open(&session->runtime, session->settings, err) < 0)
        return -1;
    cgroup_host_step_aside();
    collect_all(task, &session->runtime.store);
    return 0;
}

static bool is_pooled(const struct session *session, const char *id)
{
    const cJSON *description;
    cJSON_ArrayForEach (description, session->pool.ready)
        if (text_equal(json_string(description, "sandboxId"), id))
            return true;
    return false;
}

/* An update must not take a sandbox, or its snapshots, from a server that already has it: one that
 * made it, has used it, or was given its name. It gives no other server anything. */
static bool admits(const struct session *session, const struct record *record)
{
    const struct settings *policy = session->settings;
    bool has = text_equal(record->server, session->id) ||
               strv_contains(&session->joined, record->id) ||
               (policy->life.name && text_equal(policy->life.name, record->settings.life.name));
    return policy_admits(policy, record) || (has && policy_admits_as_made(policy, record));
}

bool session_sees(const struct session *session, const struct record *record)
{
    return (text_equal(record->server, session->id) && !record->kept &&
            !is_pooled(session, record->id)) ||
           (record->persistent && record->settings.life.name && admits(session, record) &&
            policy_admits_running(session->settings, &record->settings));
}

/* One that was stopped may have been kept, and then be another server's. */
bool session_still_has(const struct session *session, const char *id)
{
    AUTO_RECORD struct record record = {0};
    const struct store *store = &session->runtime.store;
    if (!session->settings->mounts.project || record_read(store, id, &record, &(struct err){0}) < 0)
        return record_exists(store, id);
    return !record.keeps_work || session_sees(session, &record);
}

void session_forget_gone(struct session *session)
{
    AUTO_STRV struct strv known = session->sandboxes;
    session->sandboxes = (struct strv){0};
    STRV_FOREACH (id, &known)
        if (session_still_has(session, id))
            strv_add(&session->sandboxes, id);
}

bool session_shares_project(const struct session *session, const struct record *record)
{
    return record->keeps_work && record->server &&
           text_equal(record->settings.mounts.project, session->settings->mounts.project);
}

bool session_may_resume(const struct session *session, const struct record *record)
{
    const struct settings *policy = session->settings;
    return record->kept && session_shares_project(session, record) &&
           policy_admits_as_made(policy, record) &&
           policy_admits_running(policy, &record->settings) &&
           mount_settings_project_mode(&record->settings.mounts) ==
               mount_settings_project_mode(&policy->mounts);
}

int session_check_room(struct session *session, struct err *err)
{
    size_t most = (size_t)policy_most_sandboxes(session->settings);
    if (session->sandboxes.count + session->creating >= most)
        session_forget_gone(session);
    if (session->sandboxes.count + session->creating >= most)
        return err_set(err, ERR_POLICY, "Destroy one, or ask the user to raise --max-sandboxes.",
                       "this server already has its limit of %zu sandboxes", most);
    return 0;
}

int session_find(struct session *session, const char *key, struct record *record, struct err *err)
{
    const struct store *store = &session->runtime.store;
    AUTO_FREE char *id = record_resolve(store, key, false, err);
    if (id && record_read(store, id, record, err) == 0 &&
        (session_sees(session, record) || session_may_resume(session, record))) {
        if (!record->kept && !text_equal(record->server, session->id) &&
            !strv_contains(&session->joined, id))
            strv_add(&session->joined, id);
        return 0;
    }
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
        if (snapshots.items[i].snapshot && admits(session, &snapshots.items[i]))
            strv_add(names, snapshots.items[i].snapshot);
    return 0;
}

int session_check_snapshot(struct session *session, const char *name, struct err *err)
{
    AUTO_RECORD struct record snapshot = {0};
    AUTO_STRV struct strv names = {0};
    if (snapshot_read(&session->runtime.store, name, &snapshot, err) == 0 &&
        admits(session, &snapshot))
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
