/* The built-in image: the installed programs with none of the host's homes, accounts, keys or
 * sockets. */
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cowfold/backend/root.h"
#include "cowfold/base/file.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"

/* Each of these is shown read-only if the host has it. A parent comes before its children. */
static const char *const programs[] = {"/usr",   "/bin",   "/sbin",  "/lib",
                                       "/lib32", "/lib64", "/libx32"};

static const char *const public_etc[] = {
    "alternatives", "ca-certificates", "crypto-policies", "debian_version", "fonts",
    "java*",        "ld-musl-*",       "ld.so.cache",     "ld.so.conf*",    "locale.alias",
    "localtime",    "mime.types",      "os-release",      "perl",           "protocols",
    "python3*",     "services",        "terminfo",        "timezone",
};

/* Beside these lie private keys. */
static const char *const trust_parents[] = {"etc/ssl", "etc/pki", "etc/pki/tls"};
static const char *const trust[] = {
    "/etc/ssl/cert.pem",     "/etc/ssl/certs",     "/etc/ssl/openssl.cnf",     "/etc/pki/ca-trust",
    "/etc/pki/tls/cert.pem", "/etc/pki/tls/certs", "/etc/pki/tls/openssl.cnf",
};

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

static int show_etc(struct root_plan *plan, struct err *err)
{
    AUTO_STRV struct strv names = {0};
    if (file_list(AT_FDCWD, "/etc", &names, err) < 0)
        return -1;
    STRV_FOREACH (name, &names)
        for (size_t i = 0; i < COUNT(public_etc); i++)
            if (fnmatch(public_etc[i], name, 0) == 0) {
                AUTO_FREE char *path = string_format("/etc/%s", name);
                if (root_host_show(plan, &plan->scaffold, path, err) < 0)
                    return -1;
            }
    for (size_t i = 0; i < COUNT(trust_parents); i++)
        mounts_dir(&plan->scaffold, trust_parents[i], 0755);
    for (size_t i = 0; i < COUNT(trust); i++)
        if (root_host_show(plan, &plan->scaffold, trust[i], err) < 0)
            return -1;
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
    return show_etc(plan, err);
}
