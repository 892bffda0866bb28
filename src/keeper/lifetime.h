#pragma once
/* When a sandbox ends, and why. */

#include "process.h"

struct lifetime;

struct lifetime *lifetime_new(const struct store *store, struct record *record,
                              struct processes *processes, struct loop *loop);

/* Starts to watch the time to live, the idle timeout, and two descriptors: one that signals arrive
 * on, and the creator's lifeline, which may be -1. */
void lifetime_watch(struct lifetime *lifetime, int signals, int lifeline);
/* Ends the sandbox if its back end's `ended` becomes readable. -1 stops that, before a halt. */
void lifetime_watch_init(struct lifetime *lifetime, int ended);

/* Cancels every task, after which the keeper clears up. `reason` completes "the sandbox ...". */
void lifetime_end(struct lifetime *lifetime, bool discard, const char *reason);
/* Whether it is a kept sandbox, and so has no owner, and is idle. */
bool lifetime_is_spare(const struct lifetime *lifetime);
/* Ends an idle sandbox whose files cannot last, and at once takes it out of every list and frees
 * its name, so that nobody need wait for the rest. Returns false, having done nothing, for any
 * other.
 */
bool lifetime_retire(struct lifetime *lifetime);

const char *lifetime_end_reason(const struct lifetime *lifetime); /* NULL until it is ending */
bool lifetime_discards(const struct lifetime *lifetime);          /* whether the files go too */
bool lifetime_is_retired(const struct lifetime *lifetime);

/* Takes the socket of a front that waits for the end; and closes all of those. */
void lifetime_add_waiter(struct lifetime *lifetime, int socket);
void lifetime_tell_waiters(struct lifetime *lifetime);
