#include "cowfold/linux/privileges.h"

#include <errno.h>
#include <grp.h>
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

static int keep_only(uint64_t capabilities)
{
    uint32_t low = (uint32_t)capabilities;
    uint32_t high = (uint32_t)(capabilities >> 32);
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[] = {{.effective = low, .permitted = low},
                                            {.effective = high, .permitted = high}};
    return (int)syscall(SYS_capset, &header, sets);
}

int privileges_drop(const struct identity *identity, uint64_t capabilities)
{
    /* Each step needs a capability that a later one takes away. */
    if (privileges_unbound(PRIVILEGES_INIT & ~capabilities) < 0 ||
        setgroups(identity->group_count, identity->groups) < 0 ||
        setresgid(identity->gid, identity->gid, identity->gid) < 0 ||
        setresuid(identity->uid, identity->uid, identity->uid) < 0)
        return -1;
    return keep_only(identity->uid == 0 ? capabilities : 0);
}
