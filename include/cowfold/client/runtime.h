#pragma once
/* What a front sets up once, each part when it is first needed. */

#include "cowfold/base/uuid.h"
#include "cowfold/linux/cgroup.h"
#include "cowfold/proto/keeper_start.h"
#include "cowfold/store/record.h"

/* What a file helper's job has left open, so that the next one in its sandbox need not. */
struct job_line {
    char id[UUID_SIZE];
    int socket; /* to the keeper */
    int output; /* an empty pipe, and its other end */
    int theirs;
    int none; /* /dev/null */
};

#define JOB_LINE_NONE                                                                              \
    {                                                                                              \
        "", -1, -1, -1, -1                                                                         \
    }
void job_line_close(struct job_line *line);

struct runtime {
    struct store store;
    struct cgroup_host cgroups;
    /* The helpers that keepers need. */
    int init;
    int gateway;
    /* A socket pair. Sandboxes that are not persistent hold one end, and end when ours closes. */
    int lifeline;
    int lifeline_hold;
    struct job_line line;
    /* If set, a keeper is a fork of us that calls this, and not a new program. That saves a
     * millisecond, but it keeps our command line and memory for as long as it lives. */
    keeper_entry *fork_keeper;
};

#define RUNTIME_NONE                                                                               \
    ((struct runtime){.store.fd = -1,                                                              \
                      .init = -1,                                                                  \
                      .gateway = -1,                                                               \
                      .lifeline = -1,                                                              \
                      .lifeline_hold = -1,                                                         \
                      .line = JOB_LINE_NONE})
#define AUTO_RUNTIME(name) AUTO(runtime_close) struct runtime name = RUNTIME_NONE

int runtime_open(struct runtime *runtime, const struct settings *settings, struct err *err);
void runtime_close(struct runtime *runtime);

/* A sealed copy of a helper program, which a sandbox can run without touching the host's file. */
int runtime_load_helper(const char *name, struct err *err);

/* Opens the helpers, and the lifeline if this sandbox needs it. */
int runtime_prepare(struct runtime *runtime, const struct record *record, struct err *err);

/* Ends the sandboxes on our lifeline, and waits until their keepers have gone or the deadline. */
void runtime_end_sandboxes(struct runtime *runtime, int64_t deadline);
