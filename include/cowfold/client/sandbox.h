/* Sandboxes as a front sees them. A front holds no state of theirs: it finds a record in the store
 * and talks to that sandbox's keeper. */
#pragma once

#include "cowfold/base/task.h"
#include "cowfold/client/pull.h"
#include "cowfold/linux/cgroup.h"
#include "cowfold/store/record.h"

/* What a front sets up once, each part when it is first needed. */
struct runtime {
    struct store store;
    struct cgroup_host cgroups;
    int program;
    int launching; /* see sandbox_begin */
    /* A socket pair. Sandboxes that are not persistent hold one end, and end when ours closes. */
    int lifeline;
    int lifeline_hold;
};

#define RUNTIME_NONE                                                                               \
    ((struct runtime){                                                                             \
        .store.fd = -1, .program = -1, .launching = -1, .lifeline = -1, .lifeline_hold = -1})
#define AUTO_RUNTIME(name) AUTO(runtime_close) struct runtime name = RUNTIME_NONE

int runtime_open(struct runtime *runtime, const struct settings *settings, struct err *err);
void runtime_close(struct runtime *runtime);

/* Ends the sandboxes on our lifeline, and waits until their keepers have gone or the deadline. */
void runtime_end_sandboxes(struct runtime *runtime, int64_t deadline);

/* Fills in record->image for any kind of reference: `host`, a snapshot, or what pull.h takes. */
int sandbox_choose_image(struct task *task, struct runtime *runtime,
                         const struct pull_request *request, struct record *record,
                         struct strv *warnings, struct err *err);

/* Makes the sandbox that `record` describes, filling in its id, time and cgroups. Returns the
 * keeper's description of it. */
cJSON *sandbox_create(struct task *task, struct runtime *runtime, struct record *record,
                      struct err *err);

/* The same in two halves, for a front with one sandbox. Between them it can queue a request, as
 * job_start does before it calls sandbox_await. That does nothing if no launch is under way. */
cJSON *sandbox_begin(struct runtime *runtime, struct record *record, struct err *err);
int sandbox_await(struct runtime *runtime, struct err *err);

/* Starts a stopped persistent sandbox again. ERR_EXISTS means that someone else holds its lock. */
int sandbox_resume(struct task *task, struct runtime *runtime, const char *id, struct err *err);

/* Connects to a keeper, first starting a persistent sandbox that is stopped. */
int sandbox_connect(struct task *task, struct runtime *runtime, const char *id, struct err *err);

/* Connects, sends one request with `count` descriptors, and returns the reply. */
cJSON *sandbox_request(struct task *task, struct runtime *runtime, const char *id,
                       const cJSON *request, const int *fds, size_t count, struct err *err);

/* Both return when its processes are dead. Stopping keeps a persistent sandbox's files. */
int sandbox_stop(struct task *task, struct runtime *runtime, const char *id, struct err *err);
int sandbox_destroy(struct task *task, struct runtime *runtime, const char *id, struct err *err);

/* What `ls` and list_sandboxes show of a record; and that with `usage`, `ports` and `idleMs` (-1 if
 * it is busy) from its keeper, if it has one. */
cJSON *sandbox_summary(const struct record *record, const char *status);
cJSON *sandbox_describe(struct task *task, struct runtime *runtime, const struct record *record);

/* Removes what killed keepers left, and stopped sandboxes whose time is up. Logs its failures. */
void sandbox_collect(const struct runtime *runtime);

/* With the sandbox's lock held and its processes dead: removes its cgroups and its name, and moves
 * its directory to the trash, setting *moved if that is not NULL. Rollback, destroy and recovery
 * all end here, and it may be repeated. */
int sandbox_discard(const struct store *store, const struct record *record, char **moved,
                    struct err *err);

/* Removes a sandbox that has no keeper. ERR_EXISTS means that it has one. */
int sandbox_remove_stopped(const struct store *store, const char *id, struct err *err);
