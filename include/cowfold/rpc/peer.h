/* The other end of standard input and output, which sends one message a line. */
#pragma once

#include "cowfold/rpc/outbox.h"

struct peer {
    /* Set by the caller. A NULL text stands for a line that was over 64 MiB. */
    void (*take_line)(void *owner, const char *text, size_t length);
    /* If set: whether there are calls that deserve a moment to finish after the end of file. */
    bool (*is_busy)(const void *owner);
    void *owner;
    /* Filled in. */
    struct outbox outbox;
    int input;
    int signals;
    int error; /* of a read of either */
    int output_flags;
    bool on_terminal;
};

/* Takes over standard input, standard output and the signals, and makes outbox.loop. That loop runs
 * until the end of file or a signal. */
int peer_open(struct peer *peer, struct err *err);

/* After the loop. Fails unless the peer simply left. */
int peer_close(struct peer *peer, struct err *err);
