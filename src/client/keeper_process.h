#pragma once
/* A keeper as a process, for when it does not answer. It is found as the holder of its sandbox's
 * lock, which it has from before it listens until after. */

#include "cowfold/store/store.h"

/* Whether a signal has stopped it. */
bool keeper_is_suspended(const struct store *store, const char *id);

/* That is a crash like any other: its init and its helpers end with it, and the files are safe.
 * Returns whether there was one to kill. */
bool keeper_kill(struct task *task, const struct store *store, const char *id);
