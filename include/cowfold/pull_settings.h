/* The Images options. */
#pragma once

#include "cowfold/args.h"

struct pull_settings {
    char *policy; /* missing, always or never */
};

extern const struct arg pull_settings_args[];
