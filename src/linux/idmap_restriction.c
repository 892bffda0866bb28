/* Why a host may refuse a user namespace, and the remedy. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cowfold/base/buf.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/spawn.h"
#include "cowfold/base/text.h"
#include "cowfold/linux/idmap.h"
#include "cowfold/linux/kernel.h"

static bool sysctl_is(const char *path, char value)
{
    char text[16];
    return fd_read_attribute(AT_FDCWD, path, text, sizeof text) == 2 && text[0] == value;
}

bool idmap_is_nested(void)
{
    /* The host's own map is one range, which holds every id. */
    char map[256];
    return fd_read_attribute(AT_FDCWD, "/proc/self/uid_map", map, sizeof map) > 0 &&
           !strstr(map, " 4294967295\n");
}

/* The host's root is exempt. A process that we start keeps our profile, a keeper too. */
static bool apparmor_restricts(void)
{
    char profile[256];
    if (!sysctl_is("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", '1') ||
        (geteuid() == 0 && !idmap_is_nested()))
        return false;
    return fd_read_attribute(AT_FDCWD, "/proc/self/attr/apparmor/current", profile,
                             sizeof profile) <= 0 ||
           !text_after(profile, "cowfold");
}

const char *idmap_apparmor_hint(void)
{
    static char hint[sizeof((struct err){0}.hint)];
    if (!apparmor_restricts())
        return NULL;
    AUTO_FREE char *helper = spawn_helper_path("cowfold-apparmor", &(struct err){0});
    AUTO_BUF struct buf quoted = {0};
    for (const char *next = helper; next && *next; next++)
        buf_format(&quoted, *next == '\'' ? "'\\%c'" : "%c", *next);
    int length = snprintf(hint, sizeof hint,
                          "AppArmor allows user namespaces only to programs that have a profile. "
                          "Give cowfold one: `sudo '%s'`.",
                          helper ? quoted.data : "");
    return helper && (size_t)length < sizeof hint
               ? hint
               : "AppArmor allows user namespaces only to programs that have a profile. Run "
                 "cowfold-apparmor, which is among cowfold's helpers, as root.";
}

static const char *restriction_hint(void)
{
    if (sysctl_is("/proc/sys/user/max_user_namespaces", '0'))
        return "Allow user namespaces: `sudo sysctl user.max_user_namespaces=16384`.";
    if (sysctl_is("/proc/sys/kernel/unprivileged_userns_clone", '0'))
        return "Allow user namespaces: `sudo sysctl kernel.unprivileged_userns_clone=1`.";
    const char *hint = idmap_apparmor_hint();
    return hint ? hint
                : "User namespaces are needed. Inside a container, its seccomp and AppArmor "
                  "profiles must allow them. `cowfold doctor` checks this host.";
}

const char *idmap_restriction_hint(void)
{
    int saved = errno;
    const char *hint = kernel_hint(KERNEL_SANDBOX, restriction_hint());
    errno = saved;
    return hint;
}
