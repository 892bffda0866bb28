/* One end of a tree stream is here, and the other is a file helper in the sandbox. */
#pragma once

#include "cowfold/client/job.h"
#include "cowfold/layer/tree_stream.h"

struct copy {
    bool outward;
    const char *source; /* without the sandbox's name */
    const char *destination;
    int dir; /* the destination, if the stream has a glob */
    char *sandbox;
    struct job job;
    struct tree_stream stream;
};

void copy_done(struct copy *copy);
int copy_out(struct copy *copy, struct runtime *runtime, const char *id, struct err *err);
int copy_in(struct copy *copy, struct runtime *runtime, const char *id, struct err *err);
