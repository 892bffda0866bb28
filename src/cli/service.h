/* What run, create and start share about a main process. */
#pragma once

#include "command.h"

/* Starts it, and waits as `request` says. Returns 0, the status of a shell whose program could not
 * be started, having said why, or -1. *started says whether it ever ran. */
int cli_start_main(struct runtime *runtime, const struct record *record,
                   const struct main_request *request, bool *started, struct err *err);

/* Copies a log to stdout from `cursor`, and with `follow` until its process exits. Returns the exit
 * code that the log then has. */
int cli_copy_log(int log, int64_t cursor, bool follow, struct err *err);
