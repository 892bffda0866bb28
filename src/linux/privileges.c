#include "cowfold/linux/privileges.h"

#include <errno.h>
#include <linux/securebits.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define CAPABILITIES 64

int privileges_unbound(uint64_t unwanted)
{
    for (unsigned long number = 0; number < CAPABILITIES; number++)
        if ((unwanted & CAPABILITY(number)) && prctl(PR_CAPBSET_DROP, number, 0, 0, 0) < 0)
            /* The kernel's last capability lies behind us. Those of Linux 5.9 all exist. */
            return errno == EINVAL && number > CAP_CHECKPOINT_RESTORE ? 0 : -1;
    return 0;
}

static int set_capabilities(uint64_t permitted, uint64_t effective, uint32_t inheritable)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[] = {
        {.effective = (uint32_t)effective,
         .permitted = (uint32_t)permitted,
         .inheritable = inheritable},
        {.effective = (uint32_t)(effective >> 32), .permitted = (uint32_t)(permitted >> 32)}};
    return (int)syscall(SYS_capset, &header, sets);
}

int privileges_use(uint64_t effective)
{
    return set_capabilities(PRIVILEGES_INIT, effective, 0);
}

/* Only ambient capabilities outlast the exec of a user who is not root. */
static int make_ambient(uint64_t capabilities)
{
    for (unsigned long number = 0; number < CAPABILITIES; number++)
        if ((capabilities & CAPABILITY(number)) &&
            prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, number, 0, 0) < 0)
            return -1;
    return 0;
}

int privileges_drop(const struct identity *identity, uint64_t bound, uint64_t kept)
{
    uint64_t ambient = identity->uid == 0 ? 0 : kept;
    /* Or access(2) would not count them. */
    if (ambient && prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP, 0, 0, 0) < 0)
        return -1;
    /* Each step needs a capability that a later one takes away. These are raw calls: the C
     * library's would signal threads that a cloned child does not have. */
    if (privileges_unbound(PRIVILEGES_INIT & ~bound) < 0 ||
        syscall(SYS_setgroups, identity->group_count, identity->groups) < 0 ||
        syscall(SYS_setresgid, identity->gid, identity->gid, identity->gid) < 0 ||
        syscall(SYS_setresuid, identity->uid, identity->uid, identity->uid) < 0)
        return -1;
    return set_capabilities(kept, kept, (uint32_t)ambient) < 0 ? -1 : make_ambient(ambient);
}
