#include "cowfold/linux/kernel.h"

#include <string.h>
#include <sys/utsname.h>

#define NEEDS(what, release) release, what " needs Linux " release " or later."

static const struct {
    const char *release, *hint;
} features[KERNEL_FEATURES] = {
    [KERNEL_SANDBOX] = {NEEDS("Any sandbox", "5.12")},
    [KERNEL_PROCESS_RLIMIT] = {NEEDS("A process limit without a cgroup", "5.14")},
    [KERNEL_MAPPED_BTRFS] = {NEEDS("As root, a project or volume on Btrfs", "5.15")},
    [KERNEL_MAPPED_OVERLAY] = {NEEDS("As root, a project or volume under an overlay", "5.19")},
    [KERNEL_MEMORY_PEAK] = {NEEDS("The peak of memory on cgroup v2", "5.19")},
    [KERNEL_SUPERVISOR] = {NEEDS("Renaming a directory of the image or project", "5.19")},
    [KERNEL_MAPPED_TMPFS] = {NEEDS("As root, a project or volume on tmpfs", "6.3")},
};

bool kernel_is_before(const char *release)
{
    struct utsname system;
    return uname(&system) == 0 && strverscmp(system.release, release) < 0;
}

const char *kernel_hint(enum kernel_feature feature, const char *otherwise)
{
    return kernel_is_before(features[feature].release) ? features[feature].hint : otherwise;
}

int kernel_explain(enum kernel_feature feature, struct err *err)
{
    const char *hint = kernel_hint(feature, NULL);
    return hint ? err_hint(err, "%s %s", hint, err->hint) : -1;
}
