/* The requests about what a sandbox has written. Each walks its files, and so is a worker's. */
#include "boot.h"
#include "connection.h"
#include "cowfold/project/branch.h"
#include "cowfold/project/review.h"
#include "fs_diff.h"

#define TRIES_WITHOUT_GATE 2

/* A handler's arguments, for its half in the worker. */
struct handover {
    struct connection *connection;
    const struct request_type *type;
    int (*run)(void *handover, struct err *err);
    const void *request;
    void *reply;
    bool refreshes; /* the host's edits are shown first */
};

static const struct shares *shares_of(const struct connection *connection)
{
    return workspace_shares(connection->keeper->workspace);
}

static cJSON *tell_reply(void *opaque)
{
    const struct handover *handover = opaque;
    return message_to_json(handover->type->reply, handover->reply);
}

static int take_reply(struct handover handover, const cJSON *reply, struct err *err)
{
    handover.connection->bulky = true;
    return reply ? message_from_json(handover.type->reply, reply, handover.reply, err) : -1;
}

/* The gate keeps a refresh, which rewrites the baseline and the upper layer, from running
 * meanwhile. */
static int hand_over(struct handover handover, struct err *err)
{
    const struct connection *connection = handover.connection;
    const struct keeper *keeper = connection->keeper;
    AUTO_JSON cJSON *reply = NULL;
    if (connection_lock_gate(connection, err) < 0)
        return -1;
    if (!handover.refreshes ||
        workspace_refresh(connection->task, keeper->workspace, keeper->processes, err) == 0) {
        const struct share *project = share_find(shares_of(connection), SHARE_PROJECT);
        const struct worker worker = {handover.run, tell_reply, &handover,
                                      .keep = {connection->fds[0], project ? project->mount : -1},
                                      .client = connection->socket};
        if (handover.type == &request_sync && keeper->backend->operations->close_files)
            keeper->backend->operations->close_files(connection->task, keeper->backend);
        keeper->backend->operations->work(connection->task, keeper->backend, worker, &reply, err);
    }
    processes_unlock_gate(keeper->processes);
    return take_reply(handover, reply, err);
}

static int list_changes(void *opaque, struct err *err)
{
    const struct handover *handover = opaque;
    return review_list(shares_of(handover->connection), handover->request,
                       handover->connection->fds[0], handover->reply, err);
}

/* Commands go on meanwhile. Returns 1 if a refresh or the like has made the outcome worthless. */
static int list_without_gate(struct handover handover, struct err *err)
{
    const struct connection *connection = handover.connection;
    const struct keeper *keeper = connection->keeper;
    AUTO_JSON cJSON *reply = NULL;
    if (connection_lock_gate(connection, err) < 0)
        return -1;
    AUTO(review_mark_done) struct review_mark mark;
    review_mark_set(&mark, shares_of(connection));
    processes_unlock_gate(keeper->processes);

    /* It does not keep the project's mount, which a refresh may replace. */
    const struct worker worker = {handover.run, tell_reply, &handover, .keep = {connection->fds[0]},
                                  .client = connection->socket};
    keeper->backend->operations->work(connection->task, keeper->backend, worker, &reply, err);
    if (connection_lock_gate(connection, err) < 0)
        return -1;
    bool holds = review_mark_holds(&mark, shares_of(connection));
    processes_unlock_gate(keeper->processes);
    if (!holds)
        return 1;
    return take_reply(handover, reply, err);
}

int serve_changes(struct connection *connection, const struct review_request *request,
                  struct changes_reply *reply, struct err *err)
{
    if (review_check(shares_of(connection), err) < 0)
        return -1;
    const struct handover handover = {connection, &request_changes,  list_changes, request,
                                      reply,      .refreshes = false};
    int result = 1;
    processes_add_readers(connection->keeper->processes, 1);
    for (int tries = 0; tries < TRIES_WITHOUT_GATE && result > 0; tries++)
        result = list_without_gate(handover, err);
    processes_add_readers(connection->keeper->processes, -1);
    return result > 0 ? hand_over(handover, err) : result;
}

static int apply_changes(void *opaque, struct err *err)
{
    const struct handover *handover = opaque;
    return review_apply(shares_of(handover->connection), handover->request, handover->reply, err);
}

int serve_apply(struct connection *connection, const struct review_request *request,
                struct apply_reply *reply, struct err *err)
{
    if (review_check(shares_of(connection), err) < 0)
        return -1;
    workspace_note_reviewed(connection->keeper->workspace);
    return hand_over((struct handover){connection, &request_apply, apply_changes, request, reply,
                                       .refreshes = false},
                     err);
}

int serve_apply_unignored(struct connection *connection, const struct review_request *request,
                          struct apply_reply *reply, struct err *err)
{
    return serve_apply(connection, request, reply, err);
}

static int apply_branch(void *opaque, struct err *err)
{
    const struct handover *handover = opaque;
    const struct by_name *request = handover->request;
    return branch_apply(shares_of(handover->connection), request->name ? request->name : "",
                        handover->reply, err);
}

int serve_branch(struct connection *connection, const struct by_name *request,
                 struct branch_reply *reply, struct err *err)
{
    if (review_check(shares_of(connection), err) < 0)
        return -1;
    return hand_over((struct handover){connection, &request_branch, apply_branch, request, reply,
                                       .refreshes = false},
                     err);
}

static int sync_project(void *opaque, struct err *err)
{
    const struct handover *handover = opaque;
    const struct connection *connection = handover->connection;
    return review_sync(shares_of(connection), connection->keeper->backend->operations->view,
                       handover->reply, err);
}

int serve_sync(struct connection *connection, const struct nothing *request,
               struct sync_reply *reply, struct err *err)
{
    if (review_check(shares_of(connection), err) < 0 ||
        hand_over((struct handover){connection, &request_sync, sync_project, request, reply,
                                    .refreshes = true},
                  err) < 0)
        return -1;
    workspace_note_synced(connection->keeper->workspace);
    return 0;
}

static int diff_files(void *opaque, struct err *err)
{
    const struct handover *handover = opaque;
    const struct connection *connection = handover->connection;
    const struct fs_diff_request *request = handover->request;
    AUTO(root_plan_done) struct root_plan plan = {0};
    if (boot_plan_root(connection->keeper, &plan, err) < 0)
        return -1;
    if (!request->limit)
        return fs_diff_note(&plan, shares_of(connection), connection->fds[0], err);
    return fs_diff_report(&plan, shares_of(connection), connection->fds[0], request,
                          handover->reply, err);
}

int serve_fs_diff(struct connection *connection, const struct fs_diff_request *request,
                  struct fs_diff_reply *reply, struct err *err)
{
    /* Before the first moment, or the refresh before the command would look like its work. */
    return hand_over((struct handover){connection, &request_fs_diff, diff_files, request, reply,
                                       .refreshes = !request->limit},
                     err);
}
