#pragma once
/* Sandboxes as a front sees them. A front holds no state of theirs: it finds a record in the store
 * and talks to that sandbox's keeper. */

#include "cowfold/client/ask.h"
#include "cowfold/client/pull.h"

/* Whoever makes a sandbox says what it is to be, and calls sandbox_plan and then sandbox_create. */
struct sandbox_order {
    const struct settings *settings;
    struct limit_settings defaults; /* for the limits that those leave open */
    struct pull_request image;      /* also `host`, or a snapshot */
    const struct image *ready;      /* in place of that, one whose layers the caller holds */
    const char *step_output;        /* see record.h */
    const char
        *server;     /* its owner: the MCP server whose calls may use it; NULL for the operator */
    bool persistent; /* it outlives its creator, and its files outlive its keeper and a crash */
    bool keeps_work; /* if not, its files still outlive it while they hold changes to its project */
    bool as_served;  /* the settings are the server's own */
};

struct new_sandbox {
    struct record record;
    struct strv warnings;
    struct strv secrets; /* from net_secret_take_literals, if its creator has taken them */
    struct description description; /* once it is created */
    bool bad_order;                 /* planning failed before it came to the image */
    int image_hold;
    struct call launch;
};

#define AUTO_NEW_SANDBOX(name)                                                                     \
    AUTO(new_sandbox_done)                                                                         \
    struct new_sandbox name = {.image_hold = -1, .launch = CALL(NULL, NULL, NULL)}
void new_sandbox_done(struct new_sandbox *sandbox); /* after which it can be planned again */

/* Settles the limits and gets the image, whose layers are held from then on. */
int sandbox_plan(struct task *task, struct runtime *runtime, const struct sandbox_order *order,
                 struct new_sandbox *sandbox, struct err *err);

/* Starts its keeper, and returns when it is ready or, with `early`, as soon as requests can be
 * queued for it. sandbox_await then says whether it came up. */
int sandbox_create(struct task *task, struct runtime *runtime, struct new_sandbox *sandbox,
                   bool early, struct err *err);
int sandbox_await(struct task *task, struct new_sandbox *sandbox, struct err *err);

/* Starts a kept sandbox again as the order's, with its settings; the image stays. ERR_EXISTS means
 * that it is someone else's by now, or in use. */
int sandbox_resume(struct task *task, struct runtime *runtime, const struct sandbox_order *order,
                   const struct record *kept, struct new_sandbox *sandbox, struct err *err);

/* Both return when its processes are dead, and kill a keeper that is not responding. Stopping keeps
 * the files of a persistent sandbox, and of one with work to keep. */
int sandbox_stop(struct task *task, struct runtime *runtime, const char *id, struct err *err);
int sandbox_destroy(struct task *task, struct runtime *runtime, const char *id, struct err *err);
/* The caller follows the last of them with collect_owed. */
int sandbox_destroy_among_many(struct runtime *runtime, const char *id, struct err *err);

/* Makes all of the update or none. A stopped sandbox stays stopped, and has it at its next start.
 */
int sandbox_update(struct task *task, struct runtime *runtime, const char *id,
                   const struct update *update, struct err *err);
/* What both begin with. Returns once the sandbox has no keeper, or its directory has gone. */
int sandbox_end(struct task *task, struct runtime *runtime, const char *id,
                const struct end_request *request, struct err *err);

#define SANDBOX_NOT_RESPONDING "not responding"

/* What `ls` and list_sandboxes show of a record. */
cJSON *sandbox_summary(const struct record *record, const char *status);
/* An array of those, each with the description from its keeper if it has one. The keepers are asked
 * together, so any number that are not responding cost one deadline. */
cJSON *sandbox_describe_all(struct task *task, struct runtime *runtime,
                            const struct record *records, size_t count);
cJSON *sandbox_describe(struct task *task, struct runtime *runtime, const struct record *record);
