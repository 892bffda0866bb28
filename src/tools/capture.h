/* Running a job for a tool call, and keeping a bounded part of its output. */
#pragma once

#include "cowfold/client/job.h"
#include "cowfold/tools/tool.h"

#define CAPTURE_LIMIT ((size_t)32 << 10)
#define CAPTURE_TIMEOUT 30000

struct capture {
    /* Set by the caller. */
    const struct buf *input;
    const char *helper; /* a program of ours, to be the input instead */
    size_t limit;       /* for each stream; 0 is CAPTURE_LIMIT */
    bool cut; /* past the limit, kill the job and keep the start; else keep head and tail */
    /* Filled in. */
    struct buf out;
    struct buf err;
    bool truncated;
    char *log; /* the name of the whole output, if the result may lack part of it */
    int64_t elapsed;
    int exit_code;
    struct job_result result;
};

#define AUTO_CAPTURE AUTO(capture_done)

/* Fails if the job could not start, or its sandbox ended. Any exit status is a success. */
int capture_run(const struct tool_call *call, const char *id, const struct job *job,
                struct capture *capture, struct err *err);
void capture_done(struct capture *capture); /* after which it can be used again */

/* After a failure: whether the reason is that the image has no such program. */
bool capture_lacks_program(const struct capture *capture);

/* Adds stdout under `key` unless that is NULL, and `stderr`, `exitCode`, and whichever of
 * `outputLog`, `deniedConnections` and `diskExceeded` there are. */
void capture_report(struct capture *capture, const char *key, cJSON *result);

/* The result keys that capture_report adds beside stdout. */
extern const struct field capture_denial_fields[];
#define CAPTURE_FIELDS                                                                             \
    {"stderr", FIELD_STRING, false, NULL}, {"exitCode", FIELD_INTEGER, false, NULL},               \
        {"outputLog", FIELD_STRING, true, NULL}, {"diskExceeded", FIELD_BOOL, true, NULL},         \
    {                                                                                              \
        "deniedConnections", FIELD_OBJECTS, true, capture_denial_fields                            \
    }
