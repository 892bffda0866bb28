/* Mounting the shares, at a boot and again whenever nothing less brings an idle sandbox up to date
 * with the host. */
#include <unistd.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "workspace_state.h"

struct workspace *workspace_new(const struct store *store, const struct record *record,
                                struct backend *backend)
{
    struct workspace *workspace = memory_new(sizeof *workspace);
    workspace->backend = backend;
    workspace->shares =
        (struct shares){.store = store,
                        .record = record,
                        .uid = geteuid() == 0 ? store->map.uids.items[0].outside : 0,
                        .gid = geteuid() == 0 ? store->map.gids.items[0].outside : 0,
                        .watch = WATCH_NONE};
    workspace->follow = (struct follow){&workspace->shares, backend->operations->view,
                                        .unread_owner = SHARE_UPPER - 1};
    return workspace;
}

/* That of `cowfold run`, whose only command starts at once. */
static bool is_single_use(const struct shares *shares)
{
    return record_has_lifeline(shares->record) && !shares->record->server;
}

int workspace_open(struct workspace *workspace, struct err *err)
{
    struct shares *shares = &workspace->shares;
    const struct mount_settings *mounts = &shares->record->settings.mounts;
    if ((mount_settings_any(mounts) ||
         mounts->caches.count + mounts->stored.count + mounts->toolchains.shown.count > 0) &&
        share_plan(shares, err) < 0)
        return -1;
    return 0;
}

const struct shares *workspace_shares(const struct workspace *workspace)
{
    return &workspace->shares;
}

static int survey(void *opaque, struct err *err)
{
    struct workspace *workspace = opaque;
    return share_prepare_all(&workspace->shares, err);
}

struct shares *workspace_prepare(struct task *task, struct workspace *workspace, struct err *err)
{
    struct shares *shares = &workspace->shares;
    AUTO_JSON cJSON *reply = NULL;
    if (shares->count == 0)
        return shares;
    if (workspace_follows_host(workspace) && !is_single_use(shares))
        watch_open(&shares->watch);
    workspace_read_events(workspace);
    for (size_t i = 0; i < shares->count; i++) {
        strv_done(&shares->items[i].touched);
        strv_done(&shares->items[i].missed);
    }
    workspace->heard = false;
    workspace->looked = shares->epoch = clock_file_now();
    if (workspace_work(task, workspace, survey, &reply, err) < 0)
        return NULL;
    workspace->outdated = workspace->lost = false;
    struct share *share = shares->items;
    for (const cJSON *item = json_get(reply, "shares")->child; item; item = item->next, share++) {
        AUTO_STRV struct strv shown = {0};
        strv_add_all(&shown, &share->found.excused);
        share_findings_done(&share->found);
        share_findings_add_json(&share->found, item);
        STRV_FOREACH (path, &shown)
            if (text_equal(path_find_outer(&share->found.hidden, path), path))
                strv_add(&workspace->now_hidden, path);
        json_strings(item, "touched", &share->touched);
    }
    return shares;
}

void workspace_take_now_hidden(struct workspace *workspace, struct strv *paths)
{
    strv_add_all(paths, &workspace->now_hidden);
    strv_done(&workspace->now_hidden);
}

void workspace_note_mounted(struct workspace *workspace)
{
    const struct share *project = share_find(&workspace->shares, SHARE_PROJECT);
    if (project && share_is_layered(project))
        clock_file_wait_past(workspace->shares.epoch);
    workspace->stale = false;
}

void workspace_release_mounts(struct workspace *workspace)
{
    for (size_t i = 0; i < workspace->shares.count; i++)
        fd_close(&workspace->shares.items[i].mount);
}

static int flush(void *opaque, struct err *err)
{
    const struct shares *shares = opaque;
    return syncfs(shares->store->fd) < 0 ? err_errno(err, NULL, "cannot sync the store") : 0;
}

static int remount(struct task *task, struct workspace *workspace, struct err *err)
{
    struct backend *backend = workspace->backend;
    struct shares *shares = &workspace->shares;
    /* A durable overlay syncs its filesystem as it goes, which must not hold the keeper up. */
    if (shares->record->persistent &&
        backend->operations->work(task, backend, (struct worker){flush, .argument = shares}, NULL,
                                  err) < 0)
        return -1;
    /* Until this succeeds every command is refused, and so the sandbox stays idle. */
    workspace->stale = true;
    if (backend->operations->unmount(backend, shares, err) < 0 ||
        !workspace_prepare(task, workspace, err) ||
        backend->operations->mount(backend, shares, err) < 0)
        return -1;
    workspace_note_mounted(workspace);
    return 0;
}

int workspace_refresh(struct task *task, struct workspace *workspace, struct processes *processes,
                      struct err *err)
{
    bool first = !workspace->processes;
    workspace->processes = processes;
    if (!workspace_follows_host(workspace) && !workspace->stale)
        return 0;
    if (first)
        task_start(task_loop(task), workspace_follow, workspace);
    task_notify(&workspace->spawned);
    if (first && is_single_use(&workspace->shares))
        return workspace_catch_up(task, workspace, false, err);
    workspace_read_events(workspace);
    bool behind = workspace_recall_missed(workspace) || workspace->outdated;
    int idle = workspace->stale ? 1 : behind ? processes_check_idle(processes, err) : 0;
    if (idle > 0 && !workspace->stale)
        workspace_show_idle(task, workspace);
    if (idle < 0 ||
        (idle && (workspace->stale || workspace->outdated) && remount(task, workspace, err) < 0))
        return -1;
    return workspace_catch_up(task, workspace, !idle, err);
}
