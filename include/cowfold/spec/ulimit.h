/* --ulimit: resource limits for a sandbox's commands. */
#pragma once

#include <stdint.h>

#include "cowfold/base/err.h"

#define ULIMIT_NONE UINT64_MAX

struct ulimit {
    int resource; /* such as RLIMIT_NOFILE */
    uint64_t soft;
    uint64_t hard;
};

/* Parses NAME=SOFT[:HARD], in which -1 is no limit. */
int ulimit_parse(const char *text, struct ulimit *limit, struct err *err);
