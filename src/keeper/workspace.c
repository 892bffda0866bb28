#include "cowfold/keeper/workspace.h"

#include <stdlib.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "cowfold/base/clock.h"
#include "cowfold/keeper/worker.h"
#include "cowfold/project/share.h"

/* Files keep their sizes and times inside, but not their owners or inode numbers. Were git to
 * compare those, it would read the whole project again. */
#define GIT_SETTINGS "GIT_CONFIG_PARAMETERS='safe.directory=" WORKSPACE "' 'core.checkStat=minimal'"
#define GIT_SETTINGS_FOR_BIND                                                                      \
    " 'core.excludesFile=" SHARE_GIT_RULES "/exclude'"                                             \
    " 'core.attributesFile=" SHARE_GIT_RULES "/attributes'"                                        \
    " 'filter.cowfold-hidden.clean=git cat-file blob :%f'"

static bool follows_host(const struct shares *workspace)
{
    for (size_t i = 0; i < workspace->count; i++)
        if (share_is_host(&workspace->items[i]) && workspace->items[i].spec.mode != MODE_COPY)
            return true;
    return false;
}

/* That of `cowfold run`, whose only command starts at once. */
static bool is_single_use(const struct shares *workspace)
{
    return !workspace->record->persistent && !workspace->record->server;
}

static int survey(void *argument, cJSON *reply, struct err *err)
{
    struct shares *workspace = argument;
    if (share_prepare_all(workspace, err) < 0)
        return -1;
    json_add_bool(reply, "watched", workspace->watch >= 0);
    cJSON *list = json_add(reply, "shares", json_array());
    for (size_t i = 0; i < workspace->count; i++)
        json_add(list, NULL, share_findings_to_json(&workspace->items[i].found));
    return 0;
}

static int show(struct task *task, struct keeper *keeper, struct err *err)
{
    struct shares *workspace = keeper->workspace;
    workspace->epoch = clock_file_now();
    AUTO_JSON cJSON *reply =
        worker_call(task, keeper, &(struct worker){survey, workspace, workspace->watch, -1}, err);
    if (!reply)
        return -1;
    if (keeper->workspace != workspace)
        return err_set(err, ERR_CANCELLED, "Try again.", "the sandbox stopped");
    if (!json_bool(reply, "watched"))
        fd_close(&workspace->watch);
    struct share *share = workspace->items;
    const cJSON *item;
    cJSON_ArrayForEach (item, json_get(reply, "shares")) {
        struct share_findings *found = &share++->found;
        share_findings_done(found);
        share_findings_add_json(found, item);
    }
    if (share_mount_all(workspace, keeper->init.pidfd, err) < 0)
        return -1;
    const struct share *project = share_find(workspace, SHARE_PROJECT);
    if (project && share_is_layered(project))
        clock_file_wait_past(workspace->epoch);
    workspace->stale = false;
    return 0;
}

int workspace_attach(struct keeper *keeper, struct err *err)
{
    const struct mount_settings *mounts = &keeper->record->settings.mounts;
    if (!mount_settings_any(mounts) && mounts->caches.count == 0)
        return 0;
    const struct idmap *map = &keeper->store->map;
    struct shares *workspace = keeper->workspace = memory_new(sizeof *workspace);
    *workspace = (struct shares){.store = keeper->store,
                                 .record = keeper->record,
                                 .uid = geteuid() == 0 ? map->uids.items[0].outside : 0,
                                 .gid = geteuid() == 0 ? map->gids.items[0].outside : 0,
                                 .watch = -1};
    if (share_plan(workspace, err) < 0)
        return -1;
    if (follows_host(workspace) && !is_single_use(workspace))
        workspace->watch = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    return show(NULL, keeper, err);
}

static bool host_may_have_changed(const struct shares *workspace)
{
    int pending = 1;
    if (workspace->watch >= 0)
        ioctl(workspace->watch, FIONREAD, &pending);
    return pending > 0 && follows_host(workspace);
}

/* Bounded, since the host may never stop. What is left only causes one more refresh. */
static void forget_events(int watch)
{
    UNZEROED char events[16384];
    for (int reads = 0; reads < 1024 && read(watch, events, sizeof events) > 0; reads++)
        continue;
}

static int flush(void *argument, cJSON *reply, struct err *err)
{
    (void)reply;
    const struct shares *workspace = argument;
    return syncfs(workspace->store->fd) < 0 ? err_errno(err, NULL, "cannot sync the store") : 0;
}

int workspace_refresh(struct task *task, struct keeper *keeper, struct err *err)
{
    struct shares *workspace = keeper->workspace;
    if (!workspace)
        return 0;
    bool just_mounted = is_single_use(workspace) && !workspace->used;
    workspace->used = true;
    if (!workspace->stale && (just_mounted || !host_may_have_changed(workspace)))
        return 0;
    int idle = workspace->stale ? 1 : keeper_check_idle(keeper, err);
    if (idle <= 0)
        return idle;
    /* A durable overlay syncs its filesystem as it goes, which must not hold the keeper up. */
    if (workspace->record->persistent) {
        AUTO_JSON cJSON *flushed =
            worker_call(task, keeper, &(struct worker){flush, workspace, -1, -1}, err);
        if (!flushed || keeper->workspace != workspace)
            return flushed ? err_set(err, ERR_CANCELLED, "Try again.", "the sandbox stopped") : -1;
    }
    /* Until this succeeds every command is refused, and so the sandbox stays idle. */
    workspace->stale = true;
    forget_events(workspace->watch);
    if (share_unmount_all(workspace, keeper->init.pidfd, err) < 0)
        return -1;
    return show(task, keeper, err);
}

void workspace_put_environment(const struct keeper *keeper, struct strv *env)
{
    const struct share *project = share_find(keeper->workspace, SHARE_PROJECT);
    if (!project)
        return;
    strv_put(env, share_is_layered(project) ? GIT_SETTINGS : GIT_SETTINGS GIT_SETTINGS_FOR_BIND);
    /* Or `git status` would write an index, which hides the host's later ones. */
    strv_put(env, "GIT_OPTIONAL_LOCKS=0");
}

void workspace_detach(struct keeper *keeper)
{
    AUTO_FREE struct shares *workspace = TAKE(keeper->workspace);
    if (!workspace)
        return;
    for (struct share *share = workspace->items; share < workspace->items + workspace->count;
         share++) {
        fd_close(&share->mount);
        mount_spec_done(&share->spec);
        share_findings_done(&share->found);
        free(share->key);
    }
    free(workspace->items);
    fd_close(&workspace->watch);
}
