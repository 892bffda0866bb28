#include "step_output.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "boot.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "cowfold/layer/overlay.h"

struct delivery {
    const struct keeper *keeper;
    struct root_plan plan;
};

/* A directory counts as the command's own, unless it was there only for what has been taken out. */
static bool is_ours(int parent, const struct mount_step *step, const struct strv *emptied)
{
    const char *name = path_name(step->target);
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

/* The overlay is unmounted later, and until then no other may have its upper directory as a layer.
 * So the layer is a new directory. The front must be able to move it. */
static int move_out(int store, const struct root_plan *plan, int upper, const struct strv *names,
                    const char *destination)
{
    AUTO_FREE char *path = string_format("%s-layer", plan->upper);
    AUTO_CLOSE int layer =
        mkdirat(store, path, 0755) < 0 ? -1 : fd_open_beneath(store, path, O_DIRECTORY, 0);
    struct stat usual;
    if (layer < 0 || fstatat(store, plan->work, &usual, 0) < 0 ||
        fchown(layer, usual.st_uid, usual.st_gid) < 0)
        return -1;
    STRV_FOREACH (name, names)
        if (renameat(upper, name, layer, name) < 0)
            return -1;
    return renameat(store, path, store, destination);
}

static int deliver(void *opaque, struct err *err)
{
    const struct delivery *delivery = opaque;
    const struct root_plan *plan = &delivery->plan;
    int store = delivery->keeper->store->fd;
    AUTO_STRV struct strv emptied = {0};
    AUTO_STRV struct strv names = {0};
    AUTO_CLOSE int upper = fd_open_beneath(store, plan->upper, O_DIRECTORY, 0);
    int result = upper < 0 ? -1 : 0;
    for (size_t i = plan->scaffold.count; result == 0 && i-- > 0;)
        result = take_out(upper, &plan->scaffold.steps[i], &emptied);
    if (result == 0 && file_list(upper, ".", &names, err) < 0)
        return -1;
    if (result < 0 ||
        move_out(store, plan, upper, &names, delivery->keeper->record->step_output) < 0)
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
