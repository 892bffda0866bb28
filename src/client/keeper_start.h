#pragma once
/* Starting a keeper: the front's side of proto/keeper_start.h. */

#include "cowfold/client/call.h"
#include "cowfold/client/runtime.h"

/* Starts one for a new sandbox or, with `resume`, a stopped one. Its two descriptions then arrive
 * on `launch`, which borrows the record's id. */
int keeper_start(struct task *task, struct runtime *runtime, const struct record *record,
                 bool resume, struct call *launch, struct err *err);

/* Starts a stopped persistent sandbox again. ERR_EXISTS means that someone else holds its lock. */
int keeper_resume(struct task *task, struct runtime *runtime, const char *id, struct err *err);
