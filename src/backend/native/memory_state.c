/* What an idle sandbox holds in memory, and would lose with its init. */
#include <dirent.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <sched.h>
#include <sys/vfs.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "cowfold/linux/ipc.h"
#include "cowfold/linux/namespace.h"
#include "native.h"

#define MQUEUE_MAGIC 0x19800202

static bool is_planned(const struct mount_list *steps, const char *dir, const char *name)
{
    AUTO_FREE char *path = path_join(dir, name);
    for (size_t i = 0; i < steps->count; i++)
        if (text_equal(steps->steps[i].target, path))
            return true;
    return text_equal(name, ".") || text_equal(name, "..");
}

static bool may_hold_files(const struct mount_list *steps, const struct mount_step *step)
{
    struct statfs filesystem;
    bool mounted = step->kind == MOUNT_FILESYSTEM &&
                   (text_equal(step->source, "tmpfs") || text_equal(step->source, "mqueue"));
    if (!mounted && step->kind != MOUNT_DIR)
        return false;
    AUTO_CLOSE int dir =
        fd_open_resolved(AT_FDCWD, step->target, O_RDONLY | O_DIRECTORY, 0, RESOLVE_NO_MAGICLINKS);
    /* A mount that is not in its place has been moved, with whatever it holds. */
    if (dir < 0 || fstatfs(dir, &filesystem) < 0 ||
        (filesystem.f_type != TMPFS_MAGIC && filesystem.f_type != MQUEUE_MAGIC))
        return mounted;
    _Alignas(struct dirent) char records[4096];
    ssize_t got;
    while ((got = fd_read_directory(dir, records, sizeof records)) > 0)
        for (struct dirent *entry = (struct dirent *)records; (char *)entry < records + got;
             entry = (struct dirent *)((char *)entry + entry->d_reclen))
            if (!is_planned(steps, step->target, entry->d_name))
                return true;
    return got < 0;
}

static int fail_unless_empty(void *opaque, struct err *err)
{
    const struct mount_list *steps = opaque;
    bool any = ipc_has_objects();
    for (size_t i = 0; i < steps->count && !any; i++)
        any = may_hold_files(steps, &steps->steps[i]);
    return any ? err_set(err, ERR_EXISTS, NULL, "it holds something in memory") : 0;
}

bool native_holds_memory(struct backend *backend, const struct root_plan *plan)
{
    return namespace_call(native_of(backend)->init.pidfd,
                          CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWIPC, fail_unless_empty,
                          (void *)&plan->root, &(struct err){0}) < 0;
}
