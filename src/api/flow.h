/* A job between a call's streams: its input comes from the client, and its output goes there. */
#pragma once

#include "call.h"
#include "cowfold/client/job.h"

struct flow {
    /* Set by the caller. */
    struct api_call *call;
    /* Adds what the job is to read for one piece. If NULL, the job has no input. */
    int (*encode)(struct flow *flow, const struct piece *piece, struct buf *bytes, struct err *err);
    /* Takes some of its stdout (0) or stderr (1). */
    int (*decode)(struct flow *flow, size_t stream, const char *data, size_t length,
                  struct err *err);
    void *state; /* for those two */
    /* Filled in. */
    struct job_result result;
    int64_t elapsed;
};

#define AUTO_FLOW AUTO(flow_done)

/* Any exit status is a success. After a failure or a cancellation, the job is dead. */
int flow_run(struct flow *flow, const struct job *job, struct err *err);
void flow_done(struct flow *flow);
