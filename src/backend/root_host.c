/* The built-in image: the installed programs with none of the host's homes, accounts, keys or
 * sockets. */
#include <errno.h>
#include <limits.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cowfold/backend/root.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "host_etc.h"

/* Each of these is shown read-only if the host has it. */
static const char *const programs[] = {"/usr",   "/bin",   "/sbin",  "/lib",
                                       "/lib32", "/lib64", "/libx32"};

static const char *const empty_dirs[] = {"home", "mnt",       "opt",     "run",    "srv",
                                         "var",  "var/cache", "var/lib", "var/log"};

int root_host_show(struct root_plan *plan, struct mount_list *names, const char *path,
                   struct err *err)
{
    struct stat status;
    char destination[PATH_MAX] = "";
    if (lstat(path, &status) < 0 ||
        (S_ISLNK(status.st_mode) && readlink(path, destination, sizeof destination - 1) < 0))
        return path_is_absent(errno) ? 0 : err_errno(err, NULL, "cannot examine '%s'", path);
    if (S_ISLNK(status.st_mode)) {
        mounts_link(names, path + 1, destination);
        return 0;
    }
    if (S_ISDIR(status.st_mode))
        mounts_dir(names, path + 1, 0755);
    else if (S_ISREG(status.st_mode))
        mounts_file(names, path + 1, "");
    else
        return 0;
    mounts_host(&plan->root, path + 1, path,
                MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV);
    return 0;
}

int root_host_plan(const struct store *store, struct root_plan *plan, struct err *err)
{
    struct mount_list *scaffold = &plan->scaffold;
    for (size_t i = 0; i < COUNT(programs); i++)
        if (root_host_show(plan, &plan->scaffold, programs[i], err) < 0)
            return -1;
    if (text_after(store->path, "/usr/"))
        mounts_mask(&plan->root, store->path + 1);
    for (size_t i = 0; i < COUNT(empty_dirs); i++)
        mounts_dir(scaffold, empty_dirs[i], 0755);
    mounts_dir(scaffold, "root", 0700);
    mounts_dir(scaffold, "tmp", 01777);
    mounts_dir(scaffold, "var/tmp", 01777);
    mounts_link(scaffold, "var/run", "../run");
    mounts_file(
        scaffold, "etc/passwd",
        "root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/nonexistent:/bin/false\n");
    mounts_file(scaffold, "etc/group", "root:x:0:\nnogroup:x:65534:\n");
    mounts_file(scaffold, "etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n");
    /* It is a link, which root_make_dirs makes. */
    strv_format(&plan->layers, "%s/" HOST_ETC "/.", plan->stage);
    plan->host = true;
    return 0;
}
