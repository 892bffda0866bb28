/* Reading a caller's arguments, and acting with its ids. */
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/fsuid.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/vfs.h>

#include "supervisor.h"

#define OWN_DESCRIPTORS "/proc/self/fd/"
#define SMALLEST_PAGE 4096

static int fail(int error)
{
    errno = error;
    return -1;
}

/* By pages, since the one after the text's end may not exist. */
static int read_text(pid_t pid, uint64_t address, char text[PATH_MAX])
{
    for (size_t done = 0, size; done < PATH_MAX; done += size) {
        size = SMALLEST_PAGE - (address + done) % SMALLEST_PAGE;
        size = size < PATH_MAX - done ? size : PATH_MAX - done;
        /* NOLINTNEXTLINE(performance-no-int-to-ptr): it is another process's address */
        struct iovec theirs = {(void *)(uintptr_t)(address + done), size};
        if (process_vm_readv(pid, &(struct iovec){text + done, size}, 1, &theirs, 1, 0) < 0)
            return -1;
        if (memchr(text + done, '\0', size))
            return 0;
    }
    return fail(ENAMETOOLONG);
}

/* C libraries reach a descriptor's file by such a path. Leaves the rest of it. */
static void take_own_descriptor(char *path, int *dir)
{
    if (strncmp(path, OWN_DESCRIPTORS, strlen(OWN_DESCRIPTORS)) != 0)
        return;
    char *number = path + strlen(OWN_DESCRIPTORS);
    size_t digits = strspn(number, "0123456789");
    if (digits == 0 || digits > 9 || (number[digits] && number[digits] != '/'))
        return;
    *dir = (int)strtol(number, NULL, 10);
    const char *rest = number + digits + strspn(number + digits, "/");
    memmove(path, rest, strlen(rest) + 1);
}

static int open_own(const struct caller *caller, const char *name, int flags)
{
    char path[64];
    snprintf(path, sizeof path, "%u/%s", caller->call.pid, name);
    return openat(caller->proc, path, flags | O_CLOEXEC);
}

void place_done(struct place *place)
{
    fd_close(&place->start);
}

int place_read(struct place *place, const struct caller *caller, int dir, uint64_t address,
               bool may_be_empty)
{
    char descriptor[16];
    place->start = -1;
    place->path[0] = '\0';
    if (address && read_text((pid_t)caller->call.pid, address, place->path) < 0)
        return -1;
    if (!*place->path && !may_be_empty)
        return fail(address ? ENOENT : EFAULT);
    take_own_descriptor(place->path, &dir);
    snprintf(descriptor, sizeof descriptor, "fd/%d", dir);
    const char *start = *place->path == '/' ? "root" : dir == AT_FDCWD ? "cwd" : descriptor;
    place->start = open_own(caller, start, O_PATH);
    return place->start >= 0 ? 0 : fail(errno == ENOENT ? EBADF : errno);
}

int place_open(const struct place *place, int flags)
{
    if (!*place->path)
        return fcntl(place->start, F_DUPFD_CLOEXEC, 0);
    return fd_open_resolved(place->start, place->path, O_PATH | flags, 0,
                            RESOLVE_NO_MAGICLINKS | (*place->path == '/' ? RESOLVE_IN_ROOT : 0));
}

bool caller_is_waiting(const struct caller *caller)
{
    return listener_control(SECCOMP_IOCTL_NOTIF_ID_VALID, &caller->call.id) == 0;
}

/* What follows `key` in a file of /proc, or NULL. */
static char *field(char *text, const char *key)
{
    char *found = strstr(text, key);
    return found ? found + strlen(key) : NULL;
}

/* The fourth of a process's ids is the one for files. */
static uint32_t file_id(char *ids)
{
    unsigned long id = 0;
    for (int i = 0; i < 4; i++)
        id = strtoul(ids, &ids, 10);
    return (uint32_t)id;
}

static int read_identity(struct caller *caller)
{
    char text[8192] = "";
    struct identity *identity = &caller->identity;
    AUTO_CLOSE int status = open_own(caller, "status", O_RDONLY);
    if (status < 0 || fd_read_full(status, text, sizeof text - 1) < 0)
        return -1;
    char *uids = field(text, "\nUid:"), *gids = field(text, "\nGid:");
    char *groups = field(text, "\nGroups:\t"), *capabilities = field(text, "\nCapEff:");
    if (!uids || !gids || !groups || !capabilities)
        return fail(E2BIG);
    identity->uid = file_id(uids);
    identity->gid = file_id(gids);
    caller->capabilities = strtoull(capabilities, NULL, 16);
    for (identity->group_count = 0; *groups >= '0' && *groups <= '9'; groups++) {
        if (identity->group_count == IDENTITY_GROUPS_MAX)
            return fail(E2BIG);
        identity->groups[identity->group_count++] = (gid_t)strtoul(groups, &groups, 10);
    }
    return 0;
}

/* These calls report no failure, only the id that they found. */
static int set_file_ids(uid_t uid, gid_t gid)
{
    setfsgid(gid);
    setfsuid(uid);
    return (gid_t)setfsgid(gid) == gid && (uid_t)setfsuid(uid) == uid ? 0 : fail(EPERM);
}

int caller_imitate(struct caller *caller)
{
    const struct identity *identity = &caller->identity;
    AUTO_CLOSE int root = open_own(caller, "root", O_PATH);
    if (root < 0 || read_identity(caller) < 0)
        return -1;
    /* Had it died, all that we have read by its number could be another's. */
    if (!caller_is_waiting(caller) || fchdir(root) < 0 || chroot(".") < 0 ||
        syscall(SYS_setgroups, identity->group_count, identity->groups) < 0 ||
        set_file_ids(identity->uid, identity->gid) < 0)
        return -1;
    return privileges_use(caller->capabilities);
}

int caller_stop_imitating(void)
{
    return set_file_ids(0, 0) < 0 ? -1 : privileges_use(PRIVILEGES_DEFAULT);
}

static long mount_of(const struct caller *caller, int fd)
{
    char path[32], text[256];
    snprintf(path, sizeof path, "self/fdinfo/%d", fd);
    const char *id = fd_read_attribute(caller->proc, path, text, sizeof text) < 0
                         ? NULL
                         : field(text, "\nmnt_id:");
    return id ? strtol(id, NULL, 10) : -1;
}

bool caller_same_mount(const struct caller *caller, int one, int other)
{
    long mount = mount_of(caller, one);
    return mount >= 0 && mount == mount_of(caller, other);
}

bool supervisor_is_on_overlay(int fd)
{
    struct statfs filesystem;
    return fstatfs(fd, &filesystem) == 0 && filesystem.f_type == OVERLAYFS_SUPER_MAGIC;
}
