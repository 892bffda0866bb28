/* Sandboxes as a front sees them. A front holds no state of theirs: it finds a record in the store
 * and talks to that sandbox's keeper. */
#pragma once

#include "cowfold/cgroup.h"
#include "cowfold/record.h"
#include "cowfold/task.h"

/* What a front sets up once, each part when it is first needed. */
struct runtime {
    struct store store;
    struct cgroup_host cgroups;
    int program;
    /* A pipe that only we can write. Sandboxes that are not persistent end when it closes. */
    int lifeline;
    int lifeline_hold;
};

#define RUNTIME_NONE                                                                               \
    ((struct runtime){.store.fd = -1, .program = -1, .lifeline = -1, .lifeline_hold = -1})
#define AUTO_RUNTIME(name) AUTO(runtime_close) struct runtime name = RUNTIME_NONE

int runtime_open(struct runtime *runtime, const struct settings *settings, struct err *err);
void runtime_close(struct runtime *runtime);

/* Makes the sandbox that `record` describes, filling in its id, time and cgroups. Returns the
 * keeper's description of it. */
cJSON *sandbox_create(struct task *task, struct runtime *runtime, struct record *record,
                      struct err *err);

/* Connects to a keeper, first starting a persistent sandbox that is stopped. */
int sandbox_connect(struct task *task, struct runtime *runtime, const char *id, struct err *err);

/* Connects, sends one request with `count` descriptors, and returns the reply. */
cJSON *sandbox_request(struct task *task, struct runtime *runtime, const char *id,
                       const cJSON *request, const int *fds, size_t count, struct err *err);

/* Both return when its processes are dead. Stopping keeps a persistent sandbox's files. */
int sandbox_stop(struct task *task, struct runtime *runtime, const char *id, struct err *err);
int sandbox_destroy(struct task *task, struct runtime *runtime, const char *id, struct err *err);

/* What `ls` and list_sandboxes show, asking the keeper for usage if there is one. */
cJSON *sandbox_describe(struct task *task, struct runtime *runtime, const struct record *record);

/* Removes what killed keepers left, and stopped sandboxes whose time is up. Logs its failures. */
void sandbox_collect(const struct runtime *runtime);
