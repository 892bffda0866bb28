#include "main_process.h"

#include <string.h>

#include "command.h"
#include "cowfold/base/log.h"
#include "cowfold/base/text.h"
#include "health.h"

#define LAST_OUTPUT 4096

struct main_process {
    const struct keeper *keeper;
    struct task_lock starting;
    struct process *process; /* once started, until the keeper ends */
    struct service_plan plan;
    struct main_state state;
    struct health_watch health;
};

struct main_process *main_process_new(const struct keeper *keeper)
{
    struct main_process *service = memory_new(sizeof *service);
    service->keeper = keeper;
    service->health = (struct health_watch){keeper, &service->plan, &service->state, {0}};
    return service;
}

static bool is_running(const struct main_process *service)
{
    return service->process && !process_state(service->process)->exited;
}

static void save_state(const struct main_process *service)
{
    const struct keeper *keeper = service->keeper;
    struct err err;
    if (main_state_write(keeper->store, keeper->record->id, &service->state, &err) < 0)
        log_err(&err);
}

static void supervise(struct task *task, void *opaque)
{
    struct main_process *service = opaque;
    const struct keeper *keeper = service->keeper;
    process_limit_time(task, service->process,
                       clock_deadline(keeper->record->settings.process.timeout));
    service->state.finished = clock_wall();
    save_state(service);
    /* A snapshot or an apply that is under way is finished first. */
    if (processes_lock_gate(task, keeper->processes, &(struct err){0}) == 0)
        lifetime_end(keeper->lifetime, false, "ended with its main process");
}

static int start(struct task *task, struct main_process *service, struct err *err)
{
    const struct keeper *keeper = service->keeper;
    const struct service_settings *settings = &keeper->record->settings.service;
    const struct job job = {.argv = settings->argv,
                            .workdir = settings->workdir,
                            .make_workdir = true,
                            .terminal = settings->terminal,
                            .rows = 24,
                            .columns = 80,
                            .name = (char[]){LOGFILE_MAIN},
                            .open_input = settings->open_input,
                            .announce = true};
    int streams[PROCESS_STREAMS] = {-1, -1, -1, -1, -1};
    if (service_plan_make(settings, &service->plan, err) < 0)
        return -1;
    /* Before the log says that it runs, or it would seem to have the health of an earlier run. */
    main_state_done(&service->state);
    service->state.started = clock_wall();
    service->state.health = string_copy(service->plan.check.count ? HEALTH_STARTING : NULL);
    save_state(service);
    service->process = command_start_own(task, keeper, &job, streams, err);
    for (size_t i = 0; i < PROCESS_STREAMS; i++)
        fd_close(&streams[i]);
    if (!service->process)
        return -1;
    task_start(keeper->loop, supervise, service);
    if (service->state.health)
        task_start(keeper->loop, health_watch_run, &service->health);
    return 0;
}

static void await_health(const struct connection *connection, int64_t deadline)
{
    const struct main_process *service = connection->keeper->main_process;
    struct pollfd front = {connection->socket, POLLRDHUP, 0};
    while (text_equal(service->state.health, HEALTH_STARTING) && !front.revents &&
           task_await(connection->task, &service->health.changed, &front, 1, deadline) > 0)
        continue;
}

/* It goes with the reply, since the log of a sandbox that is removed at its end may be gone. */
static char *last_output(const struct keeper *keeper)
{
    AUTO_LOGFILE_PAGE struct logfile_page page = {0};
    logfile_read(keeper->store, keeper->record->id, LOGFILE_MAIN, -LAST_OUTPUT, LAST_OUTPUT, &page,
                 &(struct err){0});
    for (size_t i = 0; i < page.data.length; i++)
        if (!page.data.data[i])
            page.data.data[i] = ' ';
    return buf_take(&page.data);
}

int serve_start_main(struct connection *connection, const struct main_request *request,
                     struct main_reply *reply, struct err *err)
{
    const struct keeper *keeper = connection->keeper;
    struct main_process *service = keeper->main_process;
    if (task_lock(connection->task, &service->starting) < 0)
        return err_errno(err, NULL, "the sandbox is ending");
    int result = service->process ? 0 : start(connection->task, service, err);
    task_unlock(&service->starting);
    if (result < 0)
        return -1;
    process_await_program(connection->task, service->process);
    if (request->wait)
        await_health(connection, clock_deadline(request->timeout));
    const struct backend_process *state = process_state(service->process);
    const cJSON *checks = service->state.checks;
    if (!state->announced)
        command_describe_failure(keeper, &(struct job){0}, state, &reply->result);
    reply->result.exit_code = state->exit_code;
    reply->result.ended = string_copy(lifetime_end_reason(keeper->lifetime));
    reply->exited = state->exited;
    reply->health = string_copy(service->state.health);
    reply->check_output = string_copy(
        json_string(cJSON_GetArrayItem(checks, cJSON_GetArraySize(checks) - 1), "Output"));
    reply->output = request->wait ? last_output(keeper) : NULL;
    return 0;
}

int serve_signal_main(struct connection *connection, const struct job_control *request,
                      struct nothing *reply, struct err *err)
{
    const struct main_process *service = connection->keeper->main_process;
    (void)reply;
    if (!is_running(service))
        return err_set(err, ERR_NOT_FOUND, "`cowfold start` starts it.",
                       "the sandbox's main process is not running");
    process_signal(connection->task, service->process, (int)request->signal, false);
    return 0;
}

int serve_await_main(struct connection *connection, const struct nothing *request,
                     struct nothing *reply, struct err *err)
{
    const struct keeper *keeper = connection->keeper;
    struct main_process *service = keeper->main_process;
    (void)request, (void)reply, (void)err;
    if (task_lock(connection->task, &service->starting) == 0)
        task_unlock(&service->starting);
    if (service->process)
        task_wait(connection->task, connection->socket, POLLRDHUP, NO_DEADLINE);
    if (task_cancelled(connection->task))
        lifetime_add_waiter(keeper->lifetime, fd_take(&connection->socket));
    return 0;
}

void main_process_stop(struct task *task, struct main_process *service,
                       const struct end_request *request)
{
    int64_t grace = request->timed ? request->grace : service->plan.stop_grace;
    if (!is_running(service) || grace == 0)
        return;
    process_signal(task, service->process,
                   request->signal ? (int)request->signal : service->plan.stop_signal, false);
    process_await_exit(task, service->process, clock_deadline(grace));
}
