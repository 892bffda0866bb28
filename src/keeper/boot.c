#include "boot.h"

#include "cowfold/backend/root.h"

int boot_plan_root(const struct keeper *keeper, struct root_plan *plan, struct err *err)
{
    if (root_plan(keeper->store, keeper->record, keeper->cgroup, plan, err) < 0)
        return -1;
    network_plan_files(keeper->network, &plan->scaffold);
    return 0;
}

int boot_begin(const struct keeper *keeper, struct err *err)
{
    AUTO(root_plan_done) struct root_plan plan = {0};
    if (boot_plan_root(keeper, &plan, err) < 0)
        return -1;
    return keeper->backend->operations->begin_boot(keeper->backend, &plan,
                                                   network_inside(keeper->network), err);
}

int boot_finish(struct task *task, const struct keeper *keeper, struct err *err)
{
    struct backend *backend = keeper->backend;
    struct shares *shares = workspace_prepare(task, keeper->workspace, err);
    if (!shares || backend->operations->finish_boot(task, backend, shares, err) < 0)
        return -1;
    workspace_note_mounted(keeper->workspace);
    lifetime_watch_init(keeper->lifetime, backend->ended);
    return 0;
}

void boot_halt(struct task *task, const struct keeper *keeper)
{
    bool doomed = lifetime_end_reason(keeper->lifetime) && lifetime_discards(keeper->lifetime);
    lifetime_watch_init(keeper->lifetime, -1);
    keeper->backend->operations->halt(task, keeper->backend, doomed);
    workspace_release_mounts(keeper->workspace);
}
