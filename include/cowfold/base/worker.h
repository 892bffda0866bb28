/* A keeper's long walks over files, in a forked child so that the keeper keeps answering. */
#pragma once

#include "cowfold/keeper/keeper.h"

struct worker {
    /* Has power over the files of the sandbox and of the keeper's user. It must not log. */
    int (*run)(void *argument, cJSON *reply, struct err *err);
    void *argument;
    int keep;   /* a descriptor that it holds beside the store's, or -1 */
    int client; /* it is killed if this socket's peer goes away; or -1 */
};

/* Returns the reply. The child is killed if the task is cancelled or the keeper dies. */
cJSON *worker_call(struct task *task, const struct keeper *keeper, const struct worker *worker,
                   struct err *err);
