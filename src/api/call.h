/* One call, on a task of its own, and the streams that go with it. Each way, at most API_WINDOW
 * pieces are unacknowledged, so a slow reader holds up its own call and no other. */
#pragma once

#include "cowfold/api/server.h"
#include "cowfold/client/sandbox.h"
#include "cowfold/rpc/peer.h"

#define API_VERSION 1
#define API_CHUNK 65536
#define API_WINDOW 16

struct api {
    struct peer peer;
    const struct api_config *config;
    cJSON *general; /* the options of the whole connection; NULL until hello */
    struct runtime runtime;
    bool prepared; /* for making sandboxes */
    struct api_call *calls;
    size_t call_count;
    struct api_pool *pools;
    struct task_condition pools_changed;
    struct api_session *sessions;
};

struct api_call {
    struct api_call *next;
    struct api *api;
    struct task *task;
    cJSON *request;
    struct record record; /* of its `sandbox` */
    cJSON *options;       /* its settings, under their long names */
    cJSON *result;        /* an object for the handler to fill */
    cJSON *inbox;         /* pieces of input that have not been taken */
    size_t unacknowledged;
    const char *fault; /* how its client broke the rules of streams */
    bool cancelled;
    bool shielded; /* a cancellation leaves its task alone, because it has something to undo */
    struct task_condition changed;
};

struct piece {
    struct buf bytes;
    cJSON *entry; /* begins a file, directory or link; or NULL */
    bool end;
};

#define AUTO_PIECE AUTO(piece_done)
void piece_done(struct piece *piece);

/* Takes the client's `input`, `ack` or `cancel`. */
void api_call_notice(struct api_call *call, const char *method, cJSON *params);

/* Fails if the call has been cancelled. */
int api_call_check(const struct api_call *call, struct err *err);

/* Waits for the next piece of input, and replaces *piece. */
int api_call_input(struct api_call *call, struct piece *piece, struct err *err);

/* Waits for room, and sends at most API_CHUNK bytes. `stream` and `entry` may be NULL. */
int api_call_output(struct api_call *call, const char *stream, const cJSON *entry, const char *data,
                    size_t length, struct err *err);
