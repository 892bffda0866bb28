#include "confine.h"

#include <errno.h>
#include <grp.h>
#include <linux/seccomp.h>
#include <sys/capability.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "cowfold/linux/gateway_filter.h"

#define NOBODY 65534

int confine_hide(struct err *err)
{
    if (prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0)
        return err_errno(err, NULL, "cannot hide the gateway's memory");
    return 0;
}

static int leave_root(void)
{
    if (geteuid() != 0)
        return 0;
    /* The root of someone else's user namespace may have no other id, and is no real root. */
    if (setresgid(NOBODY, NOBODY, NOBODY) < 0)
        return errno == EINVAL ? 0 : -1;
    return setgroups(0, NULL) < 0 ? -1 : setresuid(NOBODY, NOBODY, NOBODY);
}

static int drop_capabilities(void)
{
    cap_t none = cap_init();
    int result = none ? cap_set_proc(none) : -1;
    cap_free(none);
    return result;
}

int confine(struct err *err)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
    if (chdir("/") < 0 || leave_root() < 0 || drop_capabilities() < 0)
        return err_errno(err, NULL, "cannot drop the gateway's privileges");
    /* A change of ids resets the flag to the host's default. */
    if (confine_hide(err) < 0)
        return -1;
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &gateway_filter, 0, 0) < 0)
        return err_errno(err, "Use a kernel with CONFIG_SECCOMP_FILTER.",
                         "cannot load the gateway's filter");
    return 0;
}
