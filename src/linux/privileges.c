#include "cowfold/privileges.h"

#include <grp.h>
#include <stdio.h>
#include <strings.h>
#include <sys/capability.h>
#include <unistd.h>

uint64_t privileges_by_name(const char *name)
{
    char full[64];
    cap_value_t number;
    if (strcasecmp(name, "all") == 0)
        return UINT64_MAX;
    snprintf(full, sizeof full, "%s%s", strncasecmp(name, "cap_", 4) == 0 ? "" : "cap_", name);
    if (cap_from_name(full, &number) < 0)
        return 0;
    /* cap_from_name stops at a separator, and would take "chown,kill" for the first of them. */
    char *known = cap_to_name(number);
    uint64_t mask = known && strcasecmp(known, full) == 0 ? CAPABILITY(number) : 0;
    cap_free(known);
    return mask;
}

int privileges_unbound(uint64_t unwanted)
{
    for (cap_value_t number = 0; number < cap_max_bits(); number++)
        if ((unwanted & CAPABILITY(number)) && cap_drop_bound(number) < 0)
            return -1;
    return 0;
}

static int keep_only(uint64_t capabilities)
{
    cap_t set = cap_init();
    if (!set)
        return -1;
    for (cap_value_t number = 0; number < cap_max_bits(); number++)
        if (capabilities & CAPABILITY(number)) {
            cap_set_flag(set, CAP_PERMITTED, 1, &number, CAP_SET);
            cap_set_flag(set, CAP_EFFECTIVE, 1, &number, CAP_SET);
        }
    int result = cap_set_proc(set);
    cap_free(set);
    return result;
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
