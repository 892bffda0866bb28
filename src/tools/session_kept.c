/* The work that earlier servers left on this project: telling the model, and going on in it. */
#include <errno.h>
#include <stdlib.h>

#include "cowfold/base/array.h"
#include "cowfold/base/log.h"
#include "cowfold/base/text.h"
#include "cowfold/store/collect.h"
#include "cowfold/store/kept.h"
#include "cowfold/tools/policy.h"
#include "cowfold/tools/tool.h"
#include "host_edits.h"

/* An editor starts the next server while the last one's keepers are still ending. And a kept
 * sandbox that a person has looked at runs on, perhaps with nothing left to apply. */
static void let_settle(struct task *task, struct runtime *runtime, const struct record *record)
{
    struct err err = {0};
    for (int64_t began = clock_now(); record_is_running(&runtime->store, record->id);) {
        ask_end(task, runtime, record->id, &(struct end_request){.if_spare = true}, NULL, NULL,
                &err);
        if (err.code == ERR_EXISTS || err.number == ETIMEDOUT ||
            ask_pause(task, &runtime->store, record->id, began, &err) < 0)
            return;
    }
}

static int latest_first(const void *left, const void *right)
{
    int64_t difference = ((const struct record *)right)->kept - ((const struct record *)left)->kept;
    return (difference > 0) - (difference < 0);
}

/* Only a keeper, as it ends, can tell whether one has changes. Returns whether any was there. */
static bool settle_all(const struct tool_call *call, const struct record_list *records)
{
    struct session *session = call->session;
    bool found = false;
    for (size_t i = 0; i < records->count; i++) {
        const struct record *record = &records->items[i];
        if (!session_shares_project(session, record) ||
            (!record->kept && text_equal(record->server, session->id)))
            continue;
        if (record->unchecked && session_may_resume(session, record))
            ask_to_wake(call->task, &session->runtime, record->id, &(struct err){0});
        let_settle(call->task, &session->runtime, record);
        found = true;
    }
    return found;
}

static int list_kept(const struct tool_call *call, struct record_list *kept, struct err *err)
{
    struct session *session = call->session;
    const struct store *store = &session->runtime.store;
    if (record_list_read(store, kept, err) < 0)
        return -1;
    if (settle_all(call, kept)) {
        record_list_done(kept);
        collect_all(call->task, store);
        if (record_list_read(store, kept, err) < 0)
            return -1;
    }
    for (size_t i = kept->count; i-- > 0;)
        if (!kept->items[i].kept || !session_shares_project(session, &kept->items[i]))
            record_list_remove(kept, i);
    array_sort(kept->items, kept->count, sizeof *kept->items, latest_first);
    return 0;
}

static const char *caveat(const struct record *record)
{
    return record->crashed ? " The host went down while it ran, so the files that it wrote last "
                             "may be empty or incomplete."
                           : "";
}

int session_resume(struct tool_call *call, const struct record *kept, struct err *err)
{
    struct session *session = call->session;
    AUTO_NEW_SANDBOX(sandbox);
    AUTO(settings_done) struct settings settings = {0};
    /* One that no call had shaped follows the server's options, which may be why it restarted. The
     * earlier operator's variables may be secrets, and never come along. */
    settings_copy(kept->as_served ? session->settings : &kept->settings, &settings);
    policy_undo_updates(session->settings, &settings);
    string_set(&settings.life.name, NULL);
    /* What ran apart from the host's kernel stays apart. */
    string_set(&settings.hardening.runtime, kept->settings.hardening.runtime);
    strv_done(&settings.process.env);
    strv_add_all(&settings.process.env, &session->settings->process.env);
    strv_put_all(&settings.process.env, &kept->settings.process.call_env);
    const struct sandbox_order order = session_order(session, &settings);
    let_settle(call->task, &session->runtime, kept);
    if (session_check_room(session, err) < 0)
        return -1;
    session->creating++;
    int result = sandbox_resume(call->task, &session->runtime, &order, kept, &sandbox, err);
    session->creating--;
    if (result < 0)
        return -1;
    if (!strv_contains(&session->sandboxes, kept->id))
        strv_add(&session->sandboxes, kept->id);
    host_edits_note_resumed(session, kept->created);
    strv_add_all(&call->session->news, &session->warnings);
    strv_add_all(&call->session->news, &sandbox.warnings);
    strv_format(&call->session->news,
                "resumed sandbox %s, which has unapplied changes from an earlier session: "
                "list_changes shows them. Its processes have ended.%s",
                kept->id, caveat(kept));
    return 0;
}

int session_resume_latest(struct tool_call *call, struct err *err)
{
    AUTO(record_list_done) struct record_list kept = {0};
    if (list_kept(call, &kept, err) < 0)
        return -1;
    call->session->knows_kept = false;
    for (const struct record *record = kept.items; record < kept.items + kept.count; record++) {
        if (!session_may_resume(call->session, record))
            continue;
        if (session_resume(call, record, err) == 0)
            return 0;
        if (task_cancelled(call->task))
            return -1;
        /* Unless another server was quicker. */
        if (err->code != ERR_EXISTS)
            strv_format(&call->session->news, "cannot resume sandbox %s: %s", record->id,
                        err->cause);
    }
    return 0;
}

void session_tell_kept(struct tool_call *call)
{
    struct session *session = call->session;
    AUTO(record_list_done) struct record_list kept = {0};
    struct err err;
    if (session->knows_kept || !session->settings->mounts.project)
        return;
    if (list_kept(call, &kept, &err) < 0)
        log_err(&err);
    if (task_cancelled(call->task))
        return;
    session->knows_kept = true;
    for (const struct record *record = kept.items; record < kept.items + kept.count; record++) {
        if (strv_contains(&session->told_kept, record->id))
            continue;
        strv_add(&session->told_kept, record->id);
        AUTO_FREE char *until = clock_iso8601(kept_until(record));
        strv_format(
            &call->session->news,
            "an earlier session left unapplied changes to this project in sandbox %s. %s "
            "The user can run `cowfold diff %.8s`, `apply` or `rm`. It is kept until %.10s, "
            "or until %d newer ones are.%s",
            record->id,
            session_may_resume(session, record) ? "Pass that sandboxId to go on in it."
                                                : "This server's options do not allow it.",
            record->id, until, KEPT_MOST, caveat(record));
    }
}
