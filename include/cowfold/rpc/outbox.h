/* The server's output: whole lines, in order, without ever blocking the loop. */
#pragma once

#include "cowfold/base/json.h"
#include "cowfold/base/task.h"

struct outbox {
    int fd; /* non-blocking */
    struct loop *loop;
    struct buf queue;
    size_t sent;
    bool flushing;
    bool broken; /* the client has gone */
    int error;   /* of the write that showed it */
};

void outbox_send(struct outbox *outbox, const cJSON *message);

/* Bytes that the client has yet to take. */
size_t outbox_backlog(const struct outbox *outbox);
