/* `cowfold api`: JSON-RPC on standard input and output, for the libraries. See cowfold-api(7). */
#pragma once

#include "cowfold/spec/settings.h"

/* How the command line reads settings, so that an option means the same in both fronts. */
struct api_config {
    const cJSON *flags; /* the general options that the command was given */
    /* Applies the configuration files' keys of `groups`. `file` is --config, or NULL. */
    int (*load)(const char *file, unsigned groups, struct settings *settings, struct err *err);
    int (*resolve)(struct settings *settings, struct strv *warnings, struct err *err);
};

/* Serves until the end of the input or a signal, and then ends the sandboxes that have no key. */
int api_serve(const struct api_config *config, struct err *err);
