/* The oldest Linux for each feature, as HOSTS in cowfold(1) lists them. A distribution may have
 * added a feature to an older kernel, so these only explain a failure and never refuse anything. */
#pragma once

#include "cowfold/base/err.h"

#define KERNEL_OLDEST_TESTED "6.1"

enum kernel_feature {
    KERNEL_SANDBOX,        /* mount_setattr */
    KERNEL_PROCESS_RLIMIT, /* RLIMIT_NPROC counts each user namespace apart */
    KERNEL_MAPPED_BTRFS,
    KERNEL_MAPPED_OVERLAY, /* id-mapped layers */
    KERNEL_MEMORY_PEAK,
    KERNEL_SUPERVISOR,
    KERNEL_MAPPED_TMPFS,
    KERNEL_FEATURES,
};

bool kernel_is_before(const char *release);

/* A sentence that names the release needed if this kernel is older, and else `otherwise`.
 * Keeps errno. */
const char *kernel_hint(enum kernel_feature feature, const char *otherwise);

/* Puts that sentence, if any, before the hint of a failure. Returns -1. */
int kernel_explain(enum kernel_feature feature, struct err *err);
