#include "cowfold/linux/owner_map.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cowfold/base/buf.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/spawn.h"

#define STACK_SIZE ((size_t)1 << 18)

static void add_range(struct buf *text, uint32_t on_disk, uint32_t shown, uint32_t count)
{
    if (count > 0)
        buf_format(text, "%u %u %u\n", on_disk, shown, count);
}

bool owner_map_is_sandboxes(uint32_t id, const struct id_ranges *ranges)
{
    return id - ranges->items[0].outside < ranges->items[0].count;
}

static int write_map(int process, const char *name, uint32_t owner, const struct id_ranges *ranges,
                     bool writable)
{
    AUTO_BUF struct buf text = {0};
    const struct id_range *range = ranges->items;
    /* An owner beyond the range has no number to give to 0, which then takes the last. */
    uint32_t swapped = owner < range->count ? owner : range->count - 1;
    bool is_ours = writable && owner_map_is_sandboxes(owner, ranges);
    add_range(&text, is_ours ? range->outside : owner, range->outside, 1);
    if (!writable && owner != 0) {
        add_range(&text, 0, range->outside + swapped, 1);
        add_range(&text, 1, range->outside + 1, swapped - 1);
    }
    if (writable)
        add_range(&text, range->outside + 1, range->outside + 1, range->count - 1);
    else
        add_range(&text, swapped + 1, range->outside + swapped + 1, range->count - swapped - 1);
    return fd_write_attribute(process, name, text.data);
}

static int exit_at_once(void *unused)
{
    (void)unused;
    return 0;
}

/* A child that has ended keeps its user namespace until it is reaped. */
static int make_namespace(const struct stat *owner, const struct idmap *map, bool writable)
{
    AUTO_FREE char *stack = memory_resize(NULL, 1, STACK_SIZE);
    pid_t pid = clone(exit_at_once, stack + STACK_SIZE,
                      CLONE_NEWUSER | CLONE_VM | CLONE_VFORK | CLONE_FILES, NULL);
    if (pid < 0)
        return -1;
    AUTO_FREE char *path = string_format("/proc/%d", pid);
    AUTO_CLOSE int process = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    int namespace = -1;
    if (write_map(process, "uid_map", owner->st_uid, &map->uids, writable) == 0 &&
        write_map(process, "gid_map", owner->st_gid, &map->gids, writable) == 0)
    namespace = openat(process, "ns/user", O_RDONLY | O_CLOEXEC);
    spawn_wait(pid);
    return namespace;
}

int owner_map_mount(int tree, const struct idmap *map, bool writable, struct err *err)
{
    struct stat owner;
    AUTO_CLOSE int namespace = fstat(tree, &owner) < 0 ? -1 : make_namespace(&owner, map, writable);
    if (namespace < 0)
        return err_errno(err, NULL, "cannot make an id map");
    struct mount_attr change = {.attr_set = MOUNT_ATTR_IDMAP, .userns_fd = (unsigned)namespace};
    if (mount_setattr(tree, "", AT_EMPTY_PATH | AT_RECURSIVE, &change, sizeof change) < 0)
        return err_errno(err, NULL, "cannot map its ids");
    return 0;
}
