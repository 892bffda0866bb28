/* Apart from privileges.c, which init links without libcap. */
#include <ctype.h>
#include <stdio.h>
#include <strings.h>
#include <sys/capability.h>

#include "cowfold/base/strv.h"
#include "cowfold/linux/privileges.h"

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

void privileges_names(uint64_t mask, struct strv *names)
{
    for (cap_value_t number = 0; number < 64; number++) {
        if (!(mask & CAPABILITY(number)))
            continue;
        char *name = memory_check(cap_to_name(number));
        for (char *at = name; *at; at++)
            *at = (char)toupper((unsigned char)*at);
        strv_add(names, name);
        cap_free(name);
    }
}
