#include "cowfold/linux/filter.h"

#include <linux/seccomp.h>
#include <sys/prctl.h>

int filter_load(const struct sock_fprog *filter)
{
    if (filter->len == 0)
        return 0;
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return -1;
    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, filter, 0, 0);
}
