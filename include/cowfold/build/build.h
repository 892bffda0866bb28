/* Making an image from a Dockerfile. dockerfile.h reads one, plan.h decides what it means, and this
 * carries the plan out. */
#pragma once

#include "cowfold/build/dockerfile.h"
#include "cowfold/client/sandbox.h"

struct build_progress {
    const char *stage; /* NULL if the build has only one */
    size_t number;     /* within the stage, from 1 */
    size_t count;
    const char *text; /* as the Dockerfile has it, so not yet printable */
    bool cached;
};

struct build_request {
    const struct dockerfile *dockerfile;
    int context;        /* a directory, or -1 for none */
    const char *ignore; /* the text of its .dockerignore */
    const char *target; /* NULL for the last stage */
    const struct strv *names;
    const struct strv *arguments; /* KEY=VALUE */
    const struct strv *labels;
    const struct strv *secret_ids;
    const struct buf *secrets; /* one for each id */
    const struct settings *settings;
    int64_t timeout; /* of each RUN, or 0 */
    int64_t epoch;   /* SOURCE_DATE_EPOCH, or -1 */
    bool no_cache;
    void (*show_step)(void *listener, const struct build_progress *progress);
    void (*show_output)(void *listener, const char *data, size_t length);
    void (*show_pull)(void *listener, const struct pull_progress *progress);
    void *listener;
};

/* Returns the image's id. Whether it fails or the task is cancelled, only whole steps stay. */
char *build_image(struct task *task, struct runtime *runtime, const struct build_request *request,
                  struct err *err);
