/* For targets that write trees: a directory to work in, and a canary beside it. */
#pragma once

#include "fuzz.h"

#define INSIDE SCRATCH "/inside"
#define OUTSIDE SCRATCH "/outside" /* holds `file`, and the empty `dir` */

/* Empties INSIDE, and returns a descriptor for it that stays open. */
int scratch_reset(void);

/* Makes a directory, and opens it. */
int scratch_directory(int dir, const char *name);

/* Fails if anything beside INSIDE has changed. */
void scratch_check_canary(void);

/* Adds the name, mode and content of all that is beneath `dir`, in order. Fails for a device, for a
 * name that is listed and not there, and for a copy of the canary. */
void scratch_describe(int dir, struct buf *out);
