/* The requests about a sandbox as a whole. */
#include "connection.h"
#include "main_process.h"

int serve_describe(struct connection *connection, const struct nothing *request,
                   struct description *reply, struct err *err)
{
    const struct keeper *keeper = connection->keeper;
    struct cgroup_usage used;
    (void)request, (void)err;
    cgroup_read_usage(keeper->cgroup, &used);
    network_describe(keeper->network, reply);
    reply->idle = processes_are_resting(keeper->processes)
                      ? clock_now() - processes_last_use(keeper->processes)
                      : -1;
    reply->usage = (struct usage){
        .processes = keeper->backend->operations->count(keeper->backend, SIZE_MAX),
        .memory = used.memory,
        .memory_peak = used.memory_peak,
        .oom_kills = cgroup_oom_kills(keeper->cgroup),
        .throttled = used.throttled,
        .forks_refused = used.forks_refused,
    };
    return 0;
}

int serve_measure(struct connection *connection, const struct nothing *request,
                  struct measurement *reply, struct err *err)
{
    struct backend *backend = connection->keeper->backend;
    (void)request;
    return backend->operations->measure(connection->task, backend, reply, err);
}

int serve_end(struct connection *connection, const struct end_request *request,
              struct nothing *reply, struct err *err)
{
    struct lifetime *lifetime = connection->keeper->lifetime;
    (void)reply;
    if (request->if_spare && !lifetime_is_spare(lifetime))
        return err_set(err, ERR_EXISTS, "Try again later.", "the sandbox is in use");
    lifetime_add_waiter(lifetime, fd_take(&connection->socket));
    if (!request->discard)
        main_process_stop(connection->task, connection->keeper->main_process, request);
    lifetime_end(lifetime, request->discard, request->discard ? "was removed" : "was stopped");
    return 0;
}

int serve_kill_all(struct connection *connection, const struct nothing *request,
                   struct kill_reply *reply, struct err *err)
{
    const struct keeper *keeper = connection->keeper;
    (void)request;
    if (!processes_kill_all(connection->task, keeper->processes, KILLER_REQUEST))
        return err_set(err, ERR_TIMEOUT, "Remove the sandbox.",
                       "some of the sandbox's processes would not die");
    reply->denials = network_denials(connection->task, keeper->network, keeper->processes,
                                     (struct network_mark){0});
    return 0;
}
