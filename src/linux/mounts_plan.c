/* Listing the steps, in the parent. */
#include <stdlib.h>
#include <string.h>

#include "cowfold/linux/mounts.h"

static struct mount_step *add(struct mount_list *list, enum mount_kind kind, const char *target,
                              const char *source)
{
    list->steps = memory_resize(list->steps, list->count + 1, sizeof *list->steps);
    struct mount_step *step = &list->steps[list->count++];
    *step = (struct mount_step){
        .kind = kind, .target = string_copy(target), .source = string_copy(source), .tree = -1};
    return step;
}

void mounts_dir(struct mount_list *list, const char *target, mode_t mode)
{
    add(list, MOUNT_DIR, target, NULL)->mode = mode;
}

void mounts_parents(struct mount_list *list, const char *path)
{
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
        AUTO_FREE char *dir = string_copy_n(path + 1, (size_t)(slash - path) - 1);
        mounts_dir(list, dir, 0755);
    }
}

void mounts_file(struct mount_list *list, const char *target, const char *text)
{
    add(list, MOUNT_FILE, target, text)->mode = 0644;
}

void mounts_link(struct mount_list *list, const char *target, const char *destination)
{
    add(list, MOUNT_LINK, target, destination);
}

void mounts_filesystem(struct mount_list *list, const char *target, const char *type,
                       unsigned attributes, const char *const *options)
{
    struct mount_step *step = add(list, MOUNT_FILESYSTEM, target, type);
    step->attributes = attributes;
    strv_add_array(&step->options, options);
}

void mounts_host(struct mount_list *list, const char *target, const char *source,
                 unsigned attributes)
{
    add(list, MOUNT_HOST, target, source)->attributes = attributes;
}

void mounts_rebind(struct mount_list *list, const char *target, unsigned attributes)
{
    add(list, MOUNT_REBIND, target, NULL)->attributes = attributes;
}

void mounts_mask(struct mount_list *list, const char *target)
{
    mounts_cover(list, target, "dev/null");
}

void mounts_cover(struct mount_list *list, const char *target, const char *file)
{
    add(list, MOUNT_MASK, target, file);
}

static void step_done(struct mount_step *step)
{
    free(step->target);
    free(step->source);
    strv_done(&step->options);
}

void mounts_keep(struct mount_list *list, bool (*keeps)(const struct mount_step *step))
{
    size_t kept = 0;
    for (size_t i = 0; i < list->count; i++)
        if (keeps(&list->steps[i]))
            list->steps[kept++] = list->steps[i];
        else
            step_done(&list->steps[i]);
    list->count = kept;
}

static void list_done(struct mount_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        step_done(&list->steps[i]);
    free(list->steps);
}

void root_plan_done(struct root_plan *plan)
{
    list_done(&plan->scaffold);
    list_done(&plan->root);
    list_done(&plan->sys);
    strv_done(&plan->layers);
    strv_done(&plan->sealed);
    free(plan->upper);
    free(plan->work);
    free(plan->stage);
    *plan = (struct root_plan){0};
}
