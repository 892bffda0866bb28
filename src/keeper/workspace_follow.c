/* Keeping up with the host and with the sandbox between one mount and the next. Events are gathered
 * here, and a worker then makes a pass over the paths that they name: see project/follow.h. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>

#include "cowfold/base/log.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "workspace_state.h"

#define GATHERING 10   /* lets an editor finish saving */
#define FIRST_LOOK 50  /* a shorter command never pays for watches */
#define LOOK_LEAST 100 /* between looks, where there is no watch */
#define RETRY 200
#define PATHS_MOST 100000
#define DIVERGED_MOST 1000
#define CREDIT_MOST (32 * MIB)
#define CREDIT_RATE 256 /* bytes in a millisecond */

bool workspace_follows_host(const struct workspace *workspace)
{
    for (size_t i = 0; i < workspace->shares.count; i++)
        if (share_follows_host(&workspace->shares.items[i]))
            return true;
    return false;
}

static void note_path(struct workspace *workspace, struct strv *paths, const char *path)
{
    if (paths->count >= PATHS_MOST)
        workspace->lost = true;
    else if (paths->count == 0 || !text_equal(paths->items[paths->count - 1], path))
        strv_add(paths, path);
}

static void note_event(int owner, const char *path, uint32_t events, void *opaque)
{
    struct workspace *workspace = opaque;
    if (owner >= 0) {
        /* Of the changes to a directory, only its coming can be shown without a mount. */
        workspace->heard = true;
        workspace->outdated |= events & (IN_DELETE_SELF | IN_MOVE_SELF | IN_UNMOUNT | IN_IGNORED) ||
                               (events & IN_ISDIR && !(events & (IN_CREATE | IN_MOVED_TO)));
        note_path(workspace, &workspace->shares.items[owner].touched, path);
    } else if (owner == SHARE_UPPER) {
        note_path(workspace, &workspace->follow.written, path);
    } else if (owner == workspace->follow.unread_owner && events & (IN_MODIFY | IN_ATTRIB)) {
        note_path(workspace, &workspace->follow.blind, path);
    }
}

void workspace_read_events(struct workspace *workspace)
{
    int64_t now = clock_file_passed();
    struct watch *watch = &workspace->shares.watch;
    workspace->lost |= !watch_read(watch, note_event, workspace);
    workspace->outdated |= workspace->lost || watch->fd < 0;
    if (watch->fd >= 0 && !workspace->lost)
        workspace->looked = now;
}

static cJSON *tell_findings(void *opaque)
{
    const struct workspace *workspace = opaque;
    const struct shares *shares = &workspace->shares;
    cJSON *reply = json_object();
    json_add(reply, "watch", watch_to_json(&shares->watch));
    json_add_bool(reply, "stale", workspace->stale);
    json_add_strings(reply, "diverged", &shares->diverged);
    json_add_strings(reply, "suspect", &workspace->follow.new_suspect);
    json_add_integer(reply, "credit", workspace->follow.credit);
    cJSON *list = json_add(reply, "shares", json_array());
    for (size_t i = 0; i < shares->count; i++)
        json_add_strings(json_add(list, NULL, share_findings_to_json(&shares->items[i].found)),
                         "touched", &shares->items[i].touched);
    return reply;
}

static void note_diverged(struct workspace *workspace, const cJSON *reply)
{
    AUTO_STRV struct strv names = {0};
    json_strings(reply, "diverged", &names);
    if (workspace->diverged.count >= DIVERGED_MOST) {
        strv_done(&workspace->diverged);
        workspace->told = 0;
    }
    STRV_FOREACH (name, &names)
        if (!strv_contains(&workspace->diverged, name))
            strv_add(&workspace->diverged, name);
}

int workspace_work(struct task *task, struct workspace *workspace,
                   int (*run)(void *workspace, struct err *err), cJSON **reply, struct err *err)
{
    struct shares *shares = &workspace->shares;
    const struct share *project = share_find(shares, SHARE_PROJECT);
    const struct share *repository = share_find(shares, SHARE_REPOSITORY);
    const struct worker worker = {run, tell_findings, workspace,
                                  .keep = {shares->watch.fd, shares->watch.claims,
                                           project ? project->mount : -1,
                                           repository ? repository->mount : -1}};
    struct backend *backend = workspace->backend;
    if (backend->operations->close_files)
        backend->operations->close_files(task, backend);
    int result = backend->operations->work(task, backend, worker, reply, err);
    watch_adopt(&shares->watch, json_get(*reply, "watch"));
    task_notify(&workspace->spawned);
    if (result < 0)
        return -1;
    note_diverged(workspace, *reply);
    strv_done(&workspace->follow.written);
    strv_done(&workspace->follow.blind);
    if (workspace->jobs > 0 && workspace->follow.suspect.count < PATHS_MOST)
        json_strings(*reply, "suspect", &workspace->follow.suspect);
    strv_sort(&workspace->follow.suspect);
    workspace->follow.credit = json_integer(*reply, "credit", 0);
    return 0;
}

static int make_pass(void *opaque, struct err *err)
{
    struct workspace *workspace = opaque;
    return follow_pass(&workspace->follow, err);
}

/* The worker has seen to the project's files. Any other overlay has only to be looked at afresh. */
static int take_pass(struct workspace *workspace, const cJSON *reply, struct err *err)
{
    struct backend *backend = workspace->backend;
    struct share *share = workspace->shares.items;
    for (const cJSON *item = json_get(reply, "shares")->child; item; item = item->next, share++) {
        AUTO_STRV struct strv secrets = {0};
        json_strings(item, "hidden", &secrets);
        strv_done(&share->touched);
        json_strings(item, "touched", &share->touched);
        bool forgets =
            share->role == SHARE_VOLUME && share_is_layered(share) && share->touched.count > 0;
        if (share->role != SHARE_PROJECT || !share_is_layered(share))
            strv_done(&share->touched);
        if (share->mount >= 0 && (forgets || secrets.count > 0) &&
            backend->operations->cover(backend, &workspace->shares, share, &secrets, err) < 0)
            return -1;
        strv_add_all(&share->found.hidden, &secrets);
        if (secrets.count > 0)
            path_sort(&share->found.hidden, true);
    }
    return 0;
}

static bool has_touched(const struct shares *shares)
{
    for (size_t i = 0; i < shares->count; i++)
        if (shares->items[i].touched.count > 0)
            return true;
    return false;
}

static bool keeps_originals(const struct shares *shares)
{
    const struct share *project = share_find(shares, SHARE_PROJECT);
    return project && project->spec.mode == MODE_OVERLAY;
}

static int pass(struct task *task, struct workspace *workspace, bool look, struct err *err)
{
    struct follow *follow = &workspace->follow;
    int64_t now = clock_now(), began = clock_file_passed();
    AUTO_JSON cJSON *reply = NULL;
    follow->all_written = workspace->lost || workspace->shares.watch.fd < 0;
    follow->since = look ? workspace->looked : 0;
    follow->has_job = workspace->jobs > 0;
    follow->credit += (now - workspace->refilled) * CREDIT_RATE;
    follow->credit =
        follow->credit < CREDIT_MOST && workspace->refilled ? follow->credit : CREDIT_MOST;
    workspace->refilled = now;
    workspace->outdated |= workspace->heard;
    if (look)
        watch_open(&workspace->shares.watch);
    if (workspace_work(task, workspace, make_pass, &reply, err) < 0 ||
        take_pass(workspace, reply, err) < 0) {
        workspace->lost = true;
        return -1;
    }
    workspace->looked = look ? began : workspace->looked;
    workspace->lost &= !look;
    return 0;
}

int workspace_catch_up(struct task *task, struct workspace *workspace, bool look, struct err *err)
{
    const struct follow *follow = &workspace->follow;
    look &= workspace->lost || workspace->shares.watch.fd < 0;
    if (look || has_touched(&workspace->shares) || follow->written.count + follow->blind.count > 0)
        return pass(task, workspace, look, err);
    return 0;
}

static void put_by(struct workspace *workspace)
{
    struct shares *shares = &workspace->shares;
    workspace->heard = false;
    for (struct share *share = shares->items; share < shares->items + shares->count; share++) {
        if (share->touched.count == 0)
            continue;
        strv_add_all(&share->missed, &share->touched);
        strv_done(&share->touched);
        path_sort(&share->missed, false);
        workspace->outdated |= share->missed.count > FOLLOW_IDLE_MOST;
        if (workspace->outdated)
            strv_done(&share->missed);
    }
}

static int show_missed(void *opaque, struct err *err)
{
    struct workspace *workspace = opaque;
    struct shares *shares = &workspace->shares;
    for (size_t i = 0; i < shares->count; i++)
        shares->items[i].touched = shares->items[i].missed;
    int shown = follow_idle(&workspace->follow, err);
    workspace->stale = shown == 0;
    /* They have not changed, and may be many to tell. */
    for (size_t i = 0; i < shares->count; i++)
        shares->items[i].found = (struct share_findings){0};
    return shown < 0 ? -1 : 0;
}

void workspace_show_idle(struct task *task, struct workspace *workspace)
{
    struct shares *shares = &workspace->shares;
    AUTO_JSON cJSON *reply = NULL;
    struct err err;
    size_t missed = 0;
    put_by(workspace);
    for (size_t i = 0; i < shares->count; i++)
        missed += shares->items[i].missed.count;
    if (missed > 0 && !workspace->outdated) {
        bool shown = workspace_catch_up(task, workspace, false, &err) == 0 &&
                     workspace_work(task, workspace, show_missed, &reply, &err) == 0 &&
                     !json_bool(reply, "stale");
        /* Nobody but the worker can have written in the upper layer. */
        workspace_read_events(workspace);
        strv_done(&workspace->follow.written);
        workspace->stale = !shown;
    }
    for (size_t i = 0; i < shares->count; i++)
        strv_done(&shares->items[i].missed);
}

bool workspace_recall_missed(struct workspace *workspace)
{
    struct shares *shares = &workspace->shares;
    for (struct share *share = shares->items; share < shares->items + shares->count; share++) {
        workspace->heard |= share->missed.count > 0;
        strv_add_all(&share->touched, &share->missed);
        strv_done(&share->missed);
    }
    return has_touched(shares);
}

/* An idle sandbox is shown the host's edits before its next command. */
static void keep_up(struct task *task, struct workspace *workspace, bool ending)
{
    struct shares *shares = &workspace->shares;
    struct err err;
    if (workspace->stale)
        return;
    workspace_read_events(workspace);
    bool idle = !task || processes_are_idle(workspace->processes);
    bool unseen = keeps_originals(shares) && (workspace->lost || shares->watch.fd < 0);
    if (idle && (!ending || !task))
        put_by(workspace);
    /* With no watch on the upper layer, only a walk finds what has just been written. */
    int result = (idle || ending) && unseen
                     ? pass(task, workspace, false, &err)
                     : workspace_catch_up(task, workspace, !idle && !ending, &err);
    if (result < 0 && err.code != ERR_CANCELLED)
        log_line(LOG_INFO, "cannot keep up with the host: %s", err.cause);
}

void workspace_follow(struct task *task, void *opaque)
{
    struct workspace *workspace = opaque;
    const struct watch *watch = &workspace->shares.watch;
    bool busy = true;
    for (int64_t rest = watch->fd < 0 ? FIRST_LOOK : GATHERING;;) {
        struct pollfd events = {watch->fd, POLLIN, 0};
        bool polls = busy && (watch->fd < 0 || workspace->lost);
        int64_t retry = busy && has_touched(&workspace->shares) ? RETRY : 0;
        struct err err;
        if ((!polls &&
             task_await(task, &workspace->spawned, &events, 1, clock_deadline(retry)) < 0) ||
            task_poll(task, NULL, 0, clock_deadline(rest)) < 0 ||
            processes_lock_gate(task, workspace->processes, &err) < 0)
            return;
        int64_t began = clock_now();
        keep_up(task, workspace, false);
        busy = !processes_are_idle(workspace->processes);
        processes_unlock_gate(workspace->processes);
        /* Looking takes at most a fifth of the time, and following a half. */
        int64_t took = clock_now() - began;
        rest = watch->fd < 0 ? 4 * took : took;
        int64_t least = watch->fd < 0 ? LOOK_LEAST : GATHERING;
        rest = rest > least ? rest : least;
    }
}

void workspace_begin_job(struct workspace *workspace)
{
    workspace->jobs++;
}

void workspace_end_job(struct task *task, struct workspace *workspace, struct strv *diverged)
{
    struct err err;
    if (diverged && workspace_follows_host(workspace) &&
        processes_lock_gate(task, workspace->processes, &err) == 0) {
        keep_up(task, workspace, true);
        processes_unlock_gate(workspace->processes);
    }
    if (--workspace->jobs == 0) {
        workspace->follow.unread_owner = SHARE_UPPER - 1 - ++workspace->stretch % (INT_MAX / 2);
        strv_done(&workspace->follow.suspect);
    }
    for (; diverged && workspace->told < workspace->diverged.count; workspace->told++) {
        const char *path = strchr(workspace->diverged.items[workspace->told], '/') + 1;
        if (!strv_contains(diverged, path))
            strv_add(diverged, path);
    }
}

void workspace_note_reviewed(struct workspace *workspace)
{
    workspace->told = workspace->diverged.count;
}

/* As if the host's HEAD had only now moved. */
void workspace_note_synced(struct workspace *workspace)
{
    struct share *project = share_find(&workspace->shares, SHARE_PROJECT);
    if (share_follows_host(project))
        note_event((int)(project - workspace->shares.items), ".git/HEAD", 0, workspace);
    workspace_note_reviewed(workspace);
}

void workspace_close(struct workspace *workspace, bool kept)
{
    if (kept && workspace->processes && keeps_originals(&workspace->shares))
        keep_up(NULL, workspace, true);
}
