/* The requests that start, wait for and stop one process. */
#include <signal.h>

#include "command.h"
#include "connection.h"
#include "cowfold/proto/channel.h"
#include "interpreter.h"
#include "steps.h"

#define STOP_GRACE 2000
#define LOOK_INTERVAL 20
#define LISTENERS_MOST 16

enum outcome {
    OUTCOME_EXITED,
    OUTCOME_TIMED_OUT,
    OUTCOME_ABANDONED,
    OUTCOME_ENDED, /* with the sandbox */
};

/* From before a command, to tell what happened during it. */
struct counts {
    int64_t oom_kills;
    unsigned overruns;
    struct network_mark connections;
    bool alone;
};

static int obey_front(const struct connection *connection, struct process *process)
{
    struct job_control control = {0};
    struct err err;
    AUTO_JSON cJSON *message = channel_receive(connection->task, connection->socket, NULL, 0, &err);
    if (!message || message_from_json(job_control_fields, message, &control, &err) < 0)
        return -1;
    if (control.close_stdout)
        process_close_output(process, PROCESS_STDOUT);
    if (control.close_stderr)
        process_close_output(process, PROCESS_STDERR);
    if (control.columns)
        process_resize_inside(connection->task, process, (uint16_t)control.rows,
                              (uint16_t)control.columns);
    int signal = (int)control.signal;
    /* A terminal sends these three to the whole job. */
    if (signal > 0)
        process_signal(connection->task, process, signal,
                       signal == SIGINT || signal == SIGQUIT || signal == SIGHUP);
    return 0;
}

static int tell_front(const struct connection *connection, const struct job_result *result, int fd)
{
    AUTO_JSON cJSON *message = message_to_json(job_result_fields, result);
    return channel_send(connection->task, connection->socket, message, &fd, fd >= 0,
                        &(struct err){0});
}

static enum outcome supervise(const struct connection *connection, struct process *process,
                              int64_t deadline)
{
    for (;;) {
        AUTO_CLOSE int terminal = process_take_terminal(process);
        if (terminal >= 0 &&
            tell_front(connection, &(struct job_result){.opened = true}, terminal) < 0)
            return OUTCOME_ABANDONED;
        if (process_state(process)->exited)
            return OUTCOME_EXITED;
        /* Whoever has the master open keeps the terminal from hanging up. */
        fd_close(&terminal);
        struct pollfd front = {connection->socket, POLLIN, 0};
        int ready = process_wait(connection->task, process, &front, deadline);
        if (ready <= 0)
            return ready == 0 ? OUTCOME_TIMED_OUT : OUTCOME_ENDED;
        if (front.revents && obey_front(connection, process) < 0)
            return OUTCOME_ABANDONED;
    }
}

static void describe_result(const struct keeper *keeper, const struct job *job,
                            const struct backend_process *state, enum outcome outcome,
                            const struct counts *before, struct job_result *result)
{
    result->exit_code = outcome == OUTCOME_TIMED_OUT ? EXIT_TIMEOUT
                        : outcome == OUTCOME_ENDED   ? 128 + SIGKILL
                                                     : state->exit_code;
    result->resident = state->resident;
    result->timed_out = outcome == OUTCOME_TIMED_OUT;
    result->ended = string_copy(lifetime_end_reason(keeper->lifetime));
    result->lost = state->lost && !result->ended;
    /* The count is the sandbox's, so a command that succeeded beside others is not blamed. */
    bool alone = before->alone && !processes_have_jobs(keeper->processes);
    result->oom_killed =
        (result->exit_code != 0 || alone) && cgroup_oom_kills(keeper->cgroup) > before->oom_kills;
    if (result->oom_killed)
        processes_note_oom_kills(keeper->processes, cgroup_oom_kills(keeper->cgroup));
    result->disk_exceeded = disk_watch_overruns(keeper->disk) != before->overruns;
    command_describe_failure(keeper, job, state, result);
}

static struct counts count_now(const struct keeper *keeper)
{
    return (struct counts){cgroup_oom_kills(keeper->cgroup), disk_watch_overruns(keeper->disk),
                           network_mark(keeper->network), !processes_have_jobs(keeper->processes)};
}

static void end_job(const struct connection *connection, const struct job *job,
                    const struct counts *before, struct job_result *result)
{
    const struct keeper *keeper = connection->keeper;
    struct task *task = connection->task;
    result->denials =
        network_denials(task, keeper->network, keeper->processes, before->connections);
    workspace_end_job(task, keeper->workspace, job->last ? NULL : &result->both_changed);
    workspace_take_now_hidden(keeper->workspace, &result->now_hidden);
}

int serve_run(struct connection *connection, const struct job *request, struct job_result *reply,
              struct err *err)
{
    const struct keeper *keeper = connection->keeper;
    struct task *task = connection->task;
    const struct counts before = count_now(keeper);
    AUTO_PROCESS struct process *process = command_start(connection, request, err);
    if (!process)
        return -1;
    int64_t started = clock_wall();
    workspace_begin_job(keeper->workspace);
    enum outcome outcome = supervise(connection, process, clock_deadline(request->timeout));
    bool unwanted = outcome == OUTCOME_TIMED_OUT || outcome == OUTCOME_ABANDONED;
    /* A file helper may have half a write to take back. */
    if (unwanted && request->file_helper)
        process_stop(task, process, STOP_GRACE);
    else if (unwanted)
        process_kill(task, process);
    describe_result(keeper, request, process_state(process), outcome, &before, reply);
    end_job(connection, request, &before, reply);
    steps_note_job(keeper, request, reply, started);
    reply->retired = request->last && lifetime_retire(keeper->lifetime);
    connection->again = reply->again = request->again && outcome == OUTCOME_EXITED;
    if (reply->again)
        return 0;
    /* The front stays attached until it has read what is left in the pipes, and hangs up. */
    if (tell_front(connection, reply, -1) == 0 && !reply->retired)
        task_wait(task, connection->socket, POLLRDHUP, NO_DEADLINE);
    fd_close(&connection->socket);
    return 0;
}

int serve_evaluate(struct connection *connection, const struct job *request,
                   struct job_result *reply, struct err *err)
{
    const struct keeper *keeper = connection->keeper;
    AUTO_PROCESS struct process *process = interpreter_take_turn(connection, request, err);
    if (!process)
        return -1;
    const struct counts before = count_now(keeper);
    workspace_begin_job(keeper->workspace);
    const struct evaluation evaluation =
        interpreter_evaluate(connection, process, clock_deadline(request->timeout), reply);
    struct backend_process state = *process_state(process);
    state.exit_code = evaluation.exit_code;
    enum outcome outcome = evaluation.abandoned   ? OUTCOME_ENDED
                           : evaluation.timed_out ? OUTCOME_TIMED_OUT
                                                  : OUTCOME_EXITED;
    describe_result(keeper, request, &state, outcome, &before, reply);
    end_job(connection, request, &before, reply);
    return 0;
}

static bool is_listening(const struct keeper *keeper, int64_t port)
{
    return keeper->backend->operations->next_listener(keeper->backend, (uint16_t)port) == port;
}

static void list_listeners(struct backend *backend, struct strv *ports)
{
    for (uint16_t port = 0; port < UINT16_MAX && ports->count < LISTENERS_MOST &&
                            (port = backend->operations->next_listener(backend, port + 1));)
        if (port != GATEWAY_PORT)
            strv_format(ports, "%d", port);
}

int serve_start_process(struct connection *connection, const struct job *request,
                        struct nothing *reply, struct err *err)
{
    const struct keeper *keeper = connection->keeper;
    AUTO_PROCESS struct process *process = process_find(keeper->processes, request->name);
    (void)reply;
    /* The wait for the port would take the old listener for the new one. If the name is taken too,
     * that is the better message. */
    if (!process && request->port && is_listening(keeper, request->port))
        return err_set(err, ERR_EXISTS, "Stop what listens there, or choose another port.",
                       "port %d is already in use in the sandbox", (int)request->port);
    process_release(&process);
    process = command_start(connection, request, err);
    return process ? 0 : -1;
}

int serve_start_interactive(struct connection *connection, const struct job *request,
                            struct nothing *reply, struct err *err)
{
    return serve_start_process(connection, request, reply, err);
}

int serve_start_detached(struct connection *connection, const struct job *request,
                         struct job_result *reply, struct err *err)
{
    AUTO_PROCESS struct process *process = command_start(connection, request, err);
    if (!process)
        return -1;
    const struct backend_process *state = process_state(process);
    int64_t deadline = clock_deadline(request->timeout);
    process_await_program(connection->task, process);
    if (!state->announced) {
        command_describe_failure(connection->keeper, request, state, reply);
        reply->exit_code = state->exit_code;
    }
    tell_front(connection, reply, -1);
    fd_close(&connection->socket);
    if (request->timeout)
        process_limit_time(connection->task, process, deadline);
    return 0;
}

static struct process_caller caller_of(const struct connection *connection, int64_t timeout)
{
    return (struct process_caller){connection->task, connection->socket, clock_deadline(timeout)};
}

static struct process *find_running(const struct connection *connection, const char *name,
                                    struct err *err)
{
    struct process *process = process_find(connection->keeper->processes, name);
    if (!process)
        err_set(err, ERR_NOT_FOUND, "Read its log to see how it ended, or start it.",
                "no process '%.100s' is running", name ? name : "");
    return process;
}

int serve_write_input(struct connection *connection, const struct input_request *request,
                      struct input_reply *reply, struct err *err)
{
    const struct process_caller caller = caller_of(connection, request->timeout);
    AUTO_PROCESS struct process *process = find_running(connection, request->name, err);
    return process ? process_write(&caller, process, connection->fds[0], request, reply, err) : -1;
}

int serve_resize(struct connection *connection, const struct resize_request *request,
                 struct nothing *reply, struct err *err)
{
    const struct process_caller caller = caller_of(connection, 0);
    AUTO_PROCESS struct process *process = find_running(connection, request->name, err);
    (void)reply;
    return process ? process_resize(&caller, process, request->rows, request->columns, err) : -1;
}

int serve_await_output(struct connection *connection, const struct output_request *request,
                       struct nothing *reply, struct err *err)
{
    const struct process_caller caller = caller_of(connection, request->timeout);
    AUTO_PROCESS struct process *process = find_running(connection, request->name, err);
    (void)reply;
    return process ? process_await_output(&caller, process, request->cursor, err) : -1;
}

int serve_await_port(struct connection *connection, const struct port_request *request,
                     struct port_reply *reply, struct err *err)
{
    const struct keeper *keeper = connection->keeper;
    int64_t deadline = clock_deadline(request->timeout);
    struct pollfd front = {connection->socket, POLLIN, 0};
    while (!is_listening(keeper, request->port)) {
        AUTO_PROCESS struct process *process = process_find(keeper->processes, request->name);
        if (!process || clock_now() > deadline ||
            process_wait(connection->task, process, &front, clock_deadline(LOOK_INTERVAL)) < 0 ||
            front.revents) {
            list_listeners(keeper->backend, &reply->others);
            return 0;
        }
    }
    reply->url = network_publish(connection->task, keeper->network, (int)request->port, err);
    return reply->url ? 0 : -1;
}

int serve_stop_process(struct connection *connection, const struct by_name *request,
                       struct nothing *reply, struct err *err)
{
    AUTO_PROCESS struct process *process =
        process_find(connection->keeper->processes, request->name);
    (void)reply, (void)err;
    if (process)
        process_stop(connection->task, process, STOP_GRACE);
    return 0;
}
