/* What cowfold-image tells the front: one JSON object a line, on stdout. Any thread may report,
 * and the work goes on when nobody is listening any more.
 *
 *   {"progress": TITLE, "fetched": N, "unpacked": N, "total": N}   in bytes as they are fetched
 *   {"log": TEXT, "level": N}
 *   {"images": [ENTRY...]} or {"error": ERR}                       last
 */
#pragma once

#include <pthread.h>

#include "cowfold/base/json.h"
#include "cowfold/base/log.h"

struct progress {
    int64_t fetched;
    int64_t unpacked;
    int64_t total;
};

struct report {
    pthread_mutex_t lock;
    char *title;
    struct progress progress;
    int64_t next_due;
    int shared; /* a file that shows `progress` to the pulls that wait for this one, or -1 */
};

/* Starts counting anew. Nothing is shown for `delay` milliseconds. */
void report_begin(struct report *report, const char *title, int64_t total, int64_t delay);
void report_advance(struct report *report, int64_t fetched, int64_t unpacked);
void report_set(struct report *report, const struct progress *progress);

PRINTF(3) void report_log(struct report *report, enum log_level level, const char *format, ...);

/* The outcome: `entries`, or `err` if that is NULL. */
void report_end(struct report *report, const cJSON *entries, const struct err *err);
