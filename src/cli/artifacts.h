/* --artifact GLOB:DIR */
#pragma once

#include "cowfold/client/job.h"

struct artifacts {
    struct artifact *items;
    size_t count;
};

/* Makes each DIR and holds it open, so that a job with a writable bind cannot put a link there. */
int artifacts_open(struct artifacts *artifacts, const struct strv *asked, struct err *err);
void artifacts_done(struct artifacts *artifacts);

/* Tries every one, even after a failure, and adds `artifacts` to the report. */
int artifacts_copy(const struct artifacts *artifacts, struct runtime *runtime,
                   const struct record *record, const char *workdir, cJSON *report,
                   struct err *err);
