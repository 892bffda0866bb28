#include "workspace.h"

#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "cowfold/base/fd.h"

struct workspace {
    struct shares shares;
    struct backend *backend;
    bool stale; /* must be mounted afresh, whatever the watch says */
    bool used;  /* a command has started */
};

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
                        .watch = -1};
    return workspace;
}

static bool follows_host(const struct shares *shares)
{
    for (size_t i = 0; i < shares->count; i++)
        if (share_is_host(&shares->items[i]) && shares->items[i].spec.mode != MODE_COPY)
            return true;
    return false;
}

/* That of `cowfold run`, whose only command starts at once. */
static bool is_single_use(const struct shares *shares)
{
    return !shares->record->persistent && !shares->record->server;
}

int workspace_open(struct workspace *workspace, struct err *err)
{
    struct shares *shares = &workspace->shares;
    const struct mount_settings *mounts = &shares->record->settings.mounts;
    if ((mount_settings_any(mounts) || mounts->caches.count > 0) && share_plan(shares, err) < 0)
        return -1;
    if (follows_host(shares) && !is_single_use(shares))
        shares->watch = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    return 0;
}

const struct shares *workspace_shares(const struct workspace *workspace)
{
    return &workspace->shares;
}

static int survey(void *shares, struct err *err)
{
    return share_prepare_all(shares, err);
}

static cJSON *tell_findings(void *opaque)
{
    const struct shares *shares = opaque;
    cJSON *reply = json_object();
    json_add_bool(reply, "watched", shares->watch >= 0);
    cJSON *list = json_add(reply, "shares", json_array());
    for (size_t i = 0; i < shares->count; i++)
        json_add(list, NULL, share_findings_to_json(&shares->items[i].found));
    return reply;
}

/* Bounded, since the host may never stop. What is left only causes one more refresh. */
static void forget_events(int watch)
{
    UNZEROED char events[16384];
    for (int reads = 0; reads < 1024 && read(watch, events, sizeof events) > 0; reads++)
        continue;
}

struct shares *workspace_prepare(struct task *task, struct workspace *workspace, struct err *err)
{
    struct shares *shares = &workspace->shares;
    AUTO_JSON cJSON *reply = NULL;
    if (shares->count == 0)
        return shares;
    forget_events(shares->watch);
    shares->epoch = clock_file_now();
    const struct worker worker = {survey, tell_findings, shares, .keep = {shares->watch}};
    if (workspace->backend->operations->work(task, workspace->backend, worker, &reply, err) < 0)
        return NULL;
    if (!json_bool(reply, "watched"))
        fd_close(&shares->watch);
    struct share *share = shares->items;
    const cJSON *item;
    cJSON_ArrayForEach (item, json_get(reply, "shares")) {
        struct share_findings *found = &share++->found;
        share_findings_done(found);
        share_findings_add_json(found, item);
    }
    return shares;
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

void workspace_close(struct workspace *workspace)
{
    fd_close(&workspace->shares.watch);
}

static bool host_may_have_changed(const struct shares *shares)
{
    int pending = 1;
    if (shares->watch >= 0)
        ioctl(shares->watch, FIONREAD, &pending);
    return pending > 0 && follows_host(shares);
}

static int flush(void *opaque, struct err *err)
{
    const struct shares *shares = opaque;
    return syncfs(shares->store->fd) < 0 ? err_errno(err, NULL, "cannot sync the store") : 0;
}

int workspace_refresh(struct task *task, struct workspace *workspace,
                      const struct processes *processes, struct err *err)
{
    struct backend *backend = workspace->backend;
    struct shares *shares = &workspace->shares;
    bool just_mounted = is_single_use(shares) && !workspace->used;
    workspace->used = true;
    if (!workspace->stale && (just_mounted || !host_may_have_changed(shares)))
        return 0;
    int idle = workspace->stale ? 1 : processes_check_idle(processes, err);
    if (idle <= 0)
        return idle;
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
