/* Making a sandbox, and saying what it is. */
#pragma once

#include "method.h"

struct make_args {
    char *image;
    char *key;
};

extern const struct field make_info_fields[];

struct making {
    struct task *task;
    struct api *api;
    const struct make_args *args;
    const cJSON *options;
    const struct record *source; /* what it is a fork of, or NULL */
    /* If set, is made true at the point past which a cancelled wait would lose the sandbox. */
    bool *shielded;
};

/* Makes one, or finds the one with that key, and returns its info. */
cJSON *make_sandbox(const struct making *making, struct err *err);

/* The info for what sandbox_describe says of a record. */
cJSON *make_info(const struct record *record, cJSON *description);

/* Makes `info` the call's result. If the call was cancelled meanwhile, nobody will close that
 * sandbox, so this does. NULL is a failure that *err already describes. */
int make_deliver(struct api_call *call, cJSON *info, struct err *err);
