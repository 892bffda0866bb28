/* Spreading independent jobs over a few forked processes. */
#pragma once

#include "cowfold/base/buf.h"

struct fanout {
    size_t jobs;
    void *context;
    /* Each job runs once, in the caller or in a child. */
    int (*run)(void *context, size_t job, struct err *err);
    /* A child forgets the results that it inherited, and at its end packs its own. */
    void (*reset)(void *context);
    void (*pack)(void *context, struct buf *out);
    /* The caller takes in what a child packed. */
    int (*merge)(void *context, const struct buf *packed, struct err *err);
};

int fanout_run(const struct fanout *work, struct err *err);
