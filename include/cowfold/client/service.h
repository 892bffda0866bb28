#pragma once
/* The front's side of a sandbox's main process. store/main_state.h reads how it is doing. */

#include "cowfold/client/ask.h"
#include "cowfold/store/main_state.h"

/* Starts the sandbox and its main process, unless they run, and returns once the program has been
 * found or, if the request says so, once its health is known. The reply may hold a failure. */
int service_start(struct task *task, struct runtime *runtime, const struct record *record,
                  const struct main_request *request, struct main_reply *reply, struct err *err);

/* Returns when the main process is not running, and the sandbox that ran it has ended. */
int service_await_end(struct task *task, struct runtime *runtime, const char *id, struct err *err);
