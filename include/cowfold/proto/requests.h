#pragma once
/* Every request to a keeper. One connection carries one, with its "op", and then its reply.
 * Only a job and its result that both say `again` leave it open for another.
 *
 * A row NAME gives the client its ask_NAME (client/ask.h), and obliges the keeper to have a
 * serve_NAME (keeper/connection.h), both typed by the row's two messages. */

#include "cowfold/proto/messages.h"
#include "cowfold/spec/update.h"

/* Deadlines, in milliseconds. */
#define AT_ONCE 2000
#define PROMPTLY 10000

enum request_trait {
    /* The deadline is for taking it up. The work then takes its time, while the keeper shows that
     * it is alive. Otherwise the deadline is for the reply. */
    REQUEST_LASTS = 1 << 0,
    REQUEST_USES = 1 << 1, /* it starts a stopped sandbox, and begins the idle time again */
    REQUEST_WORK = REQUEST_LASTS | REQUEST_USES,
};

/* clang-format off */
#define KEEPER_REQUESTS(ROW) \
    /*  name           op               request         reply           fds deadline  traits */    \
    /* Descriptors: the job's three, then copies of the ends that the front reads. */              \
    ROW(run,           "run",           job,            job_result,     5, PROMPTLY, REQUEST_WORK) \
    /* The same, for an interpreter of that name. Its input is a regular file with the code. */    \
    ROW(evaluate,      "evaluate",      job,            job_result,     5, PROMPTLY, REQUEST_WORK) \
    ROW(start_process, "start-process", job,            nothing,        0, PROMPTLY, REQUEST_WORK) \
    /* With `open_input` or `terminal`, which an older keeper would pass over. */                  \
    ROW(start_interactive, "start-interactive", job,    nothing,        0, PROMPTLY, REQUEST_WORK) \
    /* The descriptor, if one comes, is a regular file with the bytes to write. */                 \
    ROW(write_input,   "write-input",   input_request,  input_reply,    1, PROMPTLY, REQUEST_WORK) \
    ROW(resize,        "resize",        resize_request, nothing,        0, PROMPTLY, REQUEST_WORK) \
    ROW(await_output,  "await-output",  output_request, nothing,        0, PROMPTLY, REQUEST_LASTS)\
    ROW(await_port,    "await-port",    port_request,   port_reply,     0, PROMPTLY, REQUEST_WORK) \
    /* The exit code is in the process's log by the time of the reply. */                          \
    ROW(stop_process,  "stop-process",  by_name,        nothing,        0, PROMPTLY, REQUEST_WORK) \
    /* The reply comes when its program has been found, or has not. */                             \
    ROW(start_detached, "start-detached", job,          job_result,     0, PROMPTLY, REQUEST_WORK) \
    ROW(start_main,    "start-main",    main_request,   main_reply,     0, PROMPTLY, REQUEST_WORK) \
    ROW(signal_main,   "signal-main",   job_control,    nothing,        0, PROMPTLY, 0)            \
    /* If this keeper ran it there is no reply: the connection closes as that of `end` does. */    \
    ROW(await_main,    "await-main",    nothing,        nothing,        0, PROMPTLY, REQUEST_LASTS)\
    ROW(kill_all,      "kill-all",      nothing,        kill_reply,     0, PROMPTLY, REQUEST_WORK) \
    /* If a descriptor comes, a patch is written to it. */                                         \
    ROW(changes,       "changes",       review_request, changes_reply,  1, PROMPTLY, REQUEST_WORK) \
    ROW(apply,         "apply",         review_request, apply_reply,    0, PROMPTLY, REQUEST_WORK) \
    /* With `skip_ignored`, which an older keeper would pass over, and so apply too much. */       \
    ROW(apply_unignored, "apply-unignored", review_request, apply_reply, 0, PROMPTLY, REQUEST_WORK)\
    ROW(branch,        "branch",        by_name,        branch_reply,   0, PROMPTLY, REQUEST_WORK) \
    ROW(sync,          "sync",          nothing,        sync_reply,     0, PROMPTLY, REQUEST_WORK) \
    ROW(fs_diff,       "inventory",     fs_diff_request, fs_diff_reply, 1, PROMPTLY, REQUEST_WORK) \
    ROW(snapshot,      "snapshot",      by_name,        snapshot_reply, 0, PROMPTLY, REQUEST_WORK) \
    ROW(restore,       "restore",       by_name,        nothing,        0, PROMPTLY, REQUEST_WORK) \
    ROW(update,        "update",        update,         nothing,        0, PROMPTLY, REQUEST_LASTS)\
    ROW(describe,      "describe",      nothing,        description,    0, AT_ONCE,  0)            \
    ROW(measure,       "measure",       nothing,        measurement,    0, AT_ONCE,  REQUEST_LASTS)\
    /* There is no reply: the connection closes when the sandbox is gone. */                       \
    ROW(end,           "end",           end_request,    nothing,        0, AT_ONCE,  REQUEST_LASTS)
/* clang-format on */

struct request_type {
    const char *op;
    const struct arg *request;
    const struct arg *reply;
    size_t descriptors; /* at most */
    int64_t deadline;
    unsigned traits;
};

#define DECLARE_REQUEST(name, ...) extern const struct request_type request_##name;
KEEPER_REQUESTS(DECLARE_REQUEST)
