/* Which users stand in for the sandbox's root.
 *
 * A host directory's files belong to the sandbox's root, whoever owns them outside. So a command
 * that is to run as that owner has to be root to the kernel, under the owner's number. */
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cowfold/base/text.h"
#include "cowfold/linux/owner_map.h"
#include "launch.h"

static void add_owner(const struct idmap *map, const char *path, enum mount_mode mode,
                      struct strv *owners)
{
    struct stat status;
    /* A source that cannot be examined fails when it is mounted. */
    if (mode == MODE_RO || stat(path, &status) < 0 || status.st_uid == 0)
        return;
    if (geteuid() == 0 ? !owner_map_is_sandboxes(status.st_uid, &map->uids)
                       : status.st_uid == geteuid())
        strv_format(owners, "%u", status.st_uid);
}

void owners_find(const struct idmap *map, const struct record *record, struct strv *owners)
{
    const struct mount_settings *mounts = &record->settings.mounts;
    if (mounts->project)
        add_owner(map, mounts->project, mount_settings_project_mode(mounts), owners);
    STRV_FOREACH (volume, &mounts->volumes) {
        AUTO_MOUNT_SPEC struct mount_spec spec = {0};
        if (mount_spec_parse_volume(volume, &spec, &(struct err){0}) == 0)
            add_owner(map, spec.source, spec.mode, owners);
    }
    /* Users can always be themselves, even if the sandbox has no such id. */
    if (record->settings.process.user && geteuid() >= idmap_count(&map->uids))
        strv_format(owners, "%u", geteuid());
}

bool owners_include(const struct strv *owners, const struct record *record, const char *user)
{
    /* That an image's own user has the same number is chance. */
    if (!record->settings.process.user && text_equal(user, record->image.user))
        return false;
    AUTO_FREE char *name = string_format("%.*s", (int)strcspn(user, ":"), user);
    return strv_contains(owners, name);
}
