/* What `build` reads from the host before it starts. */
#pragma once

#include "cowfold/build/dockerfile.h"

struct build_inputs {
    int context; /* or -1 */
    struct dockerfile dockerfile;
    struct buf ignore;
    struct strv secret_ids;
    struct buf *secrets;
};

#define AUTO_BUILD_INPUTS(name) AUTO(build_inputs_done) struct build_inputs name = {.context = -1}

void build_inputs_done(struct build_inputs *inputs);

/* `file` is NULL for the context's own Dockerfile. */
int build_inputs_read(struct build_inputs *inputs, const char *context, const char *file,
                      struct err *err);

/* From the values of --secret. */
int build_inputs_read_secrets(struct build_inputs *inputs, const struct strv *texts,
                              struct err *err);
