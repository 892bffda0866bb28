/* gVisor's file server holds a descriptor of each file that the guest remembers, and goes on using
 * it. One of a directory that has been remade would lead nowhere. The server opens nothing while it
 * renames, so no number changes its meaning meanwhile. */
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "supervisor.h"

#define DELETED " (deleted)"
#define DESCRIPTORS_END (1 << 20)

typedef void visit_deleted(const struct caller *caller, unsigned number, const char *path);

static uint8_t deleted_before[DESCRIPTORS_END / 8];

static int visit_all(const struct caller *caller, visit_deleted *visit)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%u/fd", caller->call.pid);
    AUTO_CLOSE int dir = openat(caller->proc, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct listing listing = {.dir = dir};
    if (dir < 0)
        return -1;
    for (const char *name; (name = listing_next(&listing));) {
        unsigned long number = strtoul(name, NULL, 10);
        ssize_t end = readlinkat(dir, name, path, sizeof path) - (ssize_t)strlen(DELETED);
        if (end <= 0 || number >= DESCRIPTORS_END ||
            memcmp(path + end, DELETED, strlen(DELETED)) != 0)
            continue;
        path[end] = '\0';
        visit(caller, (unsigned)number, path);
    }
    return 0;
}

static void note(const struct caller *caller, unsigned number, const char *path)
{
    (void)caller;
    (void)path;
    deleted_before[number / 8] |= (uint8_t)(1 << number % 8);
}

/* A file is replaced only if it is a second name of one that was not copied up, so nobody has it
 * open for writing. */
static void renew(const struct caller *caller, unsigned number, const char *path)
{
    if (deleted_before[number / 8] >> number % 8 & 1)
        return;
    AUTO_CLOSE int fresh =
        fd_open_resolved(AT_FDCWD, path, O_RDONLY | O_NONBLOCK, 0, RESOLVE_NO_SYMLINKS);
    if (fresh >= 0)
        listener_control(SECCOMP_IOCTL_NOTIF_ADDFD,
                         &(struct seccomp_notif_addfd){.id = caller->call.id,
                                                       .flags = SECCOMP_ADDFD_FLAG_SETFD,
                                                       .srcfd = (unsigned)fresh,
                                                       .newfd = number,
                                                       .newfd_flags = O_CLOEXEC});
}

int descriptors_note(const struct caller *caller)
{
    return visit_all(caller, note);
}

void descriptors_renew(const struct caller *caller)
{
    visit_all(caller, renew);
}
