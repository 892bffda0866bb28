#include "cowfold/spec/host_files.h"

#include "cowfold/base/glob.h"
#include "cowfold/base/memory.h"

bool host_file_is_identity(const char *path)
{
    static const char *const patterns[] = {
        "etc/passwd*",     "etc/shadow*",        "etc/group*",  "etc/gshadow*",
        "etc/sub[ug]id*",  "etc/sudoers*",       "etc/ssh",     "etc/machine-id",
        "etc/ssl/private", "etc/pki/**/private", "etc/cowfold", "etc/**/*.password",
    };
    for (size_t i = 0; i < COUNT(patterns); i++)
        if (glob_covers(patterns[i], path + 1))
            return true;
    return false;
}
