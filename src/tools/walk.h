/* What list_files and search_files share: running cowfold-search, and reading its records. */
#pragma once

#include "capture.h"
#include "cowfold/proto/search.h"

#define WALK_DEPTH_MOST 64

struct walk_order {
    const char *path; /* from files_check_path */
    unsigned flags;
    int64_t depth;
    int64_t most;
    int64_t context;
    const char *pattern;
    const struct strv *globs; /* may be NULL */
};

/* After a failure, `capture` may still hold records: see walk_overran. */
int walk_run(const struct tool_call *call, const char *id, const struct walk_order *order,
             struct capture *capture, struct err *err);

/* Whether it ran out of time or memory after finding something, which is better than nothing. */
bool walk_overran(const struct capture *capture);

struct walk_record {
    char type;
    int64_t number;
    const char *text;
};

/* Steps a `record` that starts zeroed through the whole ones in `output`. */
bool walk_next(const struct buf *output, struct walk_record *record);

/* Adds a record's `path` in `dir` to a row of a result, as the path from /workspace. */
void walk_add_path(cJSON *row, const char *dir, const char *path);

/* Adds the count to `result` if the record is of what was passed over. */
void walk_add_skipped(cJSON *result, const struct walk_record *record);

#define WALK_SKIPPED_FIELDS                                                                        \
    {"skippedIgnored", FIELD_INTEGER, true, NULL},                                                 \
    {                                                                                              \
        "skippedBinary", FIELD_INTEGER, true, NULL                                                 \
    }
