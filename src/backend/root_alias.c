/* The project under its host path too, which virtual environments and build folders remember.
 *
 * It is a link and no second mount, so that it follows every cover, nested mount and remount. */
#include <fcntl.h>
#include <sys/mount.h>

#include "cowfold/backend/root.h"
#include "cowfold/base/file.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"

/* A mount above the link would cover it, and one at or beneath it would land in the project. */
static bool meets_mount(const struct strv *mounts,
                        int (*parse)(const char *, struct mount_spec *, struct err *),
                        const char *path)
{
    STRV_FOREACH (text, mounts) {
        AUTO_MOUNT_SPEC struct mount_spec spec = {0};
        if (parse(text, &spec, &(struct err){0}) < 0 || path_within(path, spec.target) ||
            path_within(spec.target, path))
            return true;
    }
    return false;
}

void root_alias(const struct record *record, struct root_plan *plan, const char *path,
                const char *destination)
{
    const struct mount_settings *mounts = &record->settings.mounts;
    size_t first = plan->root.count;
    if (path_within(path, WORKSPACE) ||
        meets_mount(&mounts->volumes, mount_spec_parse_volume, path) ||
        meets_mount(&mounts->caches, mount_spec_parse_cache, path))
        return;
    mounts_parents(&plan->root, path);
    mounts_link(&plan->root, path + 1, destination);
    /* Whatever the image or the sandbox has put there stays. */
    for (size_t i = first; i < plan->root.count; i++)
        plan->root.steps[i].optional = true;
}

void root_alias_toolchains(const struct record *record, struct root_plan *plan)
{
    const struct strv *links = &record->settings.mounts.toolchains.links;
    for (size_t i = 0; i + 1 < links->count; i += 2)
        root_alias(record, plan, links->items[i], links->items[i + 1]);
}

/* The host image's /usr has the project's real files, the hidden ones among them, and takes no
 * link. So the directory above the project is made anew, with all else that it holds. */
static int cut_out_of_usr(const struct store *store, struct root_plan *plan, const char *project,
                          const char *parent, struct err *err)
{
    static const char *const options[] = {"mode", "755", "size", "4k", NULL};
    AUTO_STRV struct strv names = {0};
    if (file_list(AT_FDCWD, parent, &names, err) < 0)
        return -1;
    mounts_filesystem(&plan->root, parent + 1, "tmpfs", MOUNT_ATTR_NOSUID, options);
    STRV_FOREACH (name, &names) {
        AUTO_FREE char *path = path_join(parent, name);
        if (!text_equal(path, project) && !path_within(store->path, path) &&
            root_host_show(plan, &plan->root, path, err) < 0)
            return -1;
    }
    return 0;
}

int root_alias_project(const struct store *store, const struct record *record,
                       struct root_plan *plan, struct err *err)
{
    const char *project = record->settings.mounts.project;
    if (!project)
        return 0;
    AUTO_FREE char *parent = path_parent(project);
    bool in_usr = text_equal(record->image.id, IMAGE_HOST) && path_within(project, "/usr");
    if (in_usr && cut_out_of_usr(store, plan, project, parent, err) < 0)
        return -1;
    root_alias(record, plan, project, WORKSPACE);
    if (in_usr)
        mounts_rebind(&plan->root, parent + 1, MOUNT_ATTR_RDONLY);
    return 0;
}
