/* What cowfold-image tells the front: one JSON object a line, on stdout. Any thread may report,
 * and the work goes on when nobody is listening any more.
 *
 *   {"progress": TITLE, "fetched": N, "unpacked": N, "total": N}   in bytes as they are fetched
 *       and "verb": WORD, for a blob that is only moved; "fetched" then counts it either way
 *   {"step": TEXT}                                                 something that is done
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

struct events {
    pthread_mutex_t lock;
    char *title;
    const char *verb;
    struct progress progress;
    int64_t next_due;
    int shared; /* a file that shows `progress` to the pulls that wait for this one, or -1 */
};

/* Starts counting anew. Nothing is shown for `delay` milliseconds. */
void events_begin_progress(struct events *events, const char *title, int64_t total, int64_t delay);
void events_add_progress(struct events *events, int64_t fetched, int64_t unpacked);
void events_set_progress(struct events *events, const struct progress *progress);

/* Starts counting for one blob that is not unpacked. `verb` is a literal, such as "sent". */
void events_begin_transfer(struct events *events, const char *title, const char *verb,
                           int64_t total);
void events_set_done(struct events *events, int64_t bytes);
void events_step(struct events *events, const char *text);

PRINTF(3) void events_log(struct events *events, enum log_level level, const char *format, ...);

/* The outcome: `entries`, or `err` if that is NULL. */
void events_end(struct events *events, const cJSON *entries, const struct err *err);
