/* What a sandbox has done since it was made: sandboxes/<id>/steps, with a JSON object on each line.
 * Its keepers add one when they start, one for each command, and one when they end. */
#pragma once

#include "cowfold/store/record.h"

/* Only the first keeper makes the log, so that one which exists goes back to the beginning. A log
 * that is missing or full takes nothing more, and that is no failure. */
int step_log_add(const struct store *store, const char *id, const cJSON *entry, bool first,
                 struct err *err);

/* Returns an array of the entries. *whole is false if the log is missing, full or damaged. */
cJSON *step_log_read(const struct store *store, const char *id, bool *whole, struct err *err);
