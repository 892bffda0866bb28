#include "cowfold/layer/overlay.h"

#include <errno.h>
#include <sys/xattr.h>

bool overlay_is_whiteout(const struct stat *status)
{
    return S_ISCHR(status->st_mode) && status->st_rdev == 0;
}

int overlay_is_opaque(int directory)
{
    char value;
    ssize_t length = fgetxattr(directory, OVERLAY_OPAQUE, &value, 1);
    if (length < 0 && errno != ENODATA && errno != ENOTSUP && errno != ERANGE)
        return -1;
    return length == 1 && value == 'y';
}
