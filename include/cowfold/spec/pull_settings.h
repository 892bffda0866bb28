/* The Images options. */
#pragma once

#include "cowfold/spec/args.h"

struct pull_settings {
    char *policy; /* missing, always or never */
    char *platform;
    struct strv insecure_registries;
    struct strv mirrors; /* [REGISTRY=]URL */
    struct strv certs_dirs;
    char *auth_file;
    char *proxy;
    char *no_proxy;
    bool docker_fallback;
    char *docker_host;
    int64_t max_size; /* these three are 0 for their defaults */
    int64_t max_files;
    int64_t max_expansion;
};

extern const struct arg pull_settings_args[];
