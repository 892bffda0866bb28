#pragma once
/* Work in a forked child: what would hold up an event loop, such as a walk over files or the wait
 * for a lock, and what changes a process's namespaces or ids. */

#include "cowfold/base/json.h"
#include "cowfold/base/task.h"

/* A descriptor of 0 or less is none. */
struct worker {
    int (*run)(void *argument, struct err *err);
    cJSON *(*reply)(void *argument); /* if set, makes an object of what `run` has found */
    void *argument;
    int keep[5]; /* the last is for a back end; it holds no other descriptor but stdio and the log's
                  */
    int user_namespace; /* which it joins first */
    int client;         /* it is killed if this socket's peer goes away */
    int64_t timeout;    /* or after this long, with ERR_TIMEOUT; 0 is never */
};

/* Waits for the child, whose umask is 0. It is killed too if the task is cancelled or the caller
 * dies. `reply` may be NULL. */
int worker_call(struct task *task, const struct worker *worker, cJSON **reply, struct err *err);
