/* Moves bytes from one descriptor to another, a step at a time, under the caller's poll. It owns
 * neither. Between two pipes nothing is copied. */
#pragma once

#include <poll.h>
#include <stdbool.h>
#include <stdint.h>

#include "cowfold/base/buf.h"

struct pump {
    int from; /* -1 when it has stopped */
    int to;
    bool splices;
    bool blocked; /* waiting for `to` */
    bool widened;
    bool mid_line; /* the last byte copied was no newline */
    struct buf pending;
    int64_t owed;
    int error; /* why it broke */
};

#define PUMP_NONE                                                                                  \
    {                                                                                              \
        .from = -1, .to = -1                                                                       \
    }

enum pump_state {
    PUMP_OPEN,
    PUMP_ENDED,  /* `from` has no more */
    PUMP_BROKEN, /* `to` takes no more, or `from` cannot be read */
};

void pump_connect(struct pump *pump, int from, int to);
void pump_done(struct pump *pump);

/* What to poll for, and what to call when that is ready. */
struct pollfd pump_interest(const struct pump *pump);
enum pump_state pump_step(struct pump *pump);

/* Notes what `from` holds now; pump_owes says whether any of that is still to be delivered. */
void pump_mark_owed(struct pump *pump);
bool pump_owes(const struct pump *pump);
