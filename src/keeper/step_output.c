#include "step_output.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "boot.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "cowfold/layer/overlay.h"

struct delivery {
    const struct keeper *keeper;
    struct root_plan plan;
};

/* A link counts as the command's own once it leads elsewhere, and a directory unless it was there
 * only for what has been taken out. */
static bool is_ours(int parent, const struct mount_step *step, const struct strv *emptied)
{
    const char *name = path_name(step->target);
    char link[64] = "";
    if (step->kind == MOUNT_LINK)
        return readlinkat(parent, name, link, sizeof link - 1) > 0 &&
               text_equal(link, step->source);
    if (step->kind != MOUNT_DIR)
        return true;
    AUTO_CLOSE int dir = fd_open_beneath(parent, name, O_DIRECTORY, 0);
    return strv_contains(emptied, step->target) && overlay_is_opaque(dir) == 0;
}

static int take_out(int upper, const struct mount_step *step, struct strv *emptied)
{
    AUTO_CLOSE int parent = path_open_parent(upper, step->target);
    if (parent < 0)
        return path_is_absent(errno) ? 0 : -1;
    if (!is_ours(parent, step, emptied))
        return 0;
    if (unlinkat(parent, path_name(step->target), step->kind == MOUNT_DIR ? AT_REMOVEDIR : 0) < 0)
        return errno == ENOENT || errno == EISDIR || errno == ENOTEMPTY ? 0 : -1;
    strv_add_owned(emptied, path_parent(step->target));
    return 0;
}

static int deliver(void *opaque, struct err *err)
{
    const struct delivery *delivery = opaque;
    const struct root_plan *plan = &delivery->plan;
    int store = delivery->keeper->store->fd;
    AUTO_STRV struct strv emptied = {0};
    AUTO_CLOSE int upper = fd_open_beneath(store, plan->upper, O_DIRECTORY, 0);
    struct stat usual;
    /* No layer says who owns the root, and the front must be able to move it. */
    int result = upper < 0 || fstatat(store, plan->work, &usual, 0) < 0 ||
                         fchown(upper, usual.st_uid, usual.st_gid) < 0
                     ? -1
                     : fchmod(upper, 0755);
    for (size_t i = plan->scaffold.count; result == 0 && i-- > 0;)
        result = take_out(upper, &plan->scaffold.steps[i], &emptied);
    if (result < 0 ||
        renameat(store, plan->upper, store, delivery->keeper->record->step_output) < 0)
        return err_errno(err, NULL, "cannot hand over what the step wrote");
    return 0;
}

int step_output_deliver(const struct keeper *keeper, struct err *err)
{
    struct delivery delivery = {.keeper = keeper};
    const struct worker worker = {deliver, .argument = &delivery};
    int result = boot_plan_root(keeper, &delivery.plan, err) < 0
                     ? -1
                     : keeper->backend->operations->work(NULL, keeper->backend, worker, NULL, err);
    root_plan_done(&delivery.plan);
    return result;
}
