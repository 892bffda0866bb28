/* An account for a user whom the image does not know. Many programs will not start without a name
 * and a home. This writes with root's rights, so it keeps to the root filesystem and to no link. */
#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "init.h"

#define OWN (RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV)

/* `line` starts with a newline, for a file that does not end with one. */
static int append(const char *path, const char *line)
{
    struct stat status;
    char last = '\n';
    AUTO_CLOSE int file =
        fd_open_resolved(AT_FDCWD, path, O_RDWR | O_APPEND | O_CREAT | O_NONBLOCK, 0644, OWN);
    if (file < 0 || fstat(file, &status) < 0 || !S_ISREG(status.st_mode) ||
        (status.st_size > 0 && pread(file, &last, 1, status.st_size - 1) < 0))
        return -1;
    line += last == '\n';
    return fd_write_all(file, line, strlen(line));
}

static int make_home(const char *homes, uint64_t resolve, const char *name, uid_t uid, gid_t gid)
{
    mkdir(homes, 0755);
    AUTO_CLOSE int parent = fd_open_resolved(AT_FDCWD, homes, O_PATH | O_DIRECTORY, 0, resolve);
    if (parent < 0)
        return -1;
    /* One that is there already is not ours to give away. */
    if (mkdirat(parent, name, 0755) < 0)
        return errno == EEXIST ? 0 : -1;
    AUTO_CLOSE int home = fd_open_beneath(parent, name, O_RDONLY | O_DIRECTORY, 0);
    if (home >= 0 && fchown(home, uid, gid) == 0)
        return 0;
    unlinkat(parent, name, AT_REMOVEDIR);
    return -1;
}

void init_add_account(struct user *user, bool stands_in, bool read_only)
{
    const struct identity *identity = &user->identity;
    const char *homes = read_only ? "/tmp" : "/home";
    char name[16], home[32], line[128];
    if (user->has_account || identity->uid == 0)
        return;
    snprintf(name, sizeof name, "user%u", identity->uid);
    snprintf(home, sizeof home, "%s/%s", homes, name);
    snprintf(line, sizeof line, "\n%s:*:%u:%u::%s:/bin/sh\n", name, identity->uid, identity->gid,
             home);
    /* /tmp is then a mount, but no share is there yet. */
    uint64_t resolve = read_only ? RESOLVE_NO_SYMLINKS : OWN;
    if (make_home(homes, resolve, name, stands_in ? 0 : identity->uid,
                  stands_in ? 0 : identity->gid) < 0 ||
        append("/etc/passwd", line) < 0)
        return;
    memcpy(user->home, home, sizeof home);
    snprintf(line, sizeof line, "\ngroup%u:*:%u:\n", identity->gid, identity->gid);
    if (identity->gid != 0 && !init_has_group(identity->gid))
        append("/etc/group", line);
}
