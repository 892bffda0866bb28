/* Checks fall due as Docker's do, and only those can fail a service. Until the first verdict, extra
 * ones run in between, so that nobody waits out an interval for a service that is ready.
 *
 * The images of databases first run a private server to set themselves up, which would pass such a
 * check. So if the image exposes ports, no extra check runs before one of them is listening. */
#include "health.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "command.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/log.h"
#include "cowfold/base/text.h"

#define OUTPUT_KEPT 4096
#define CHECKS_KEPT 5
#define EXTRA_SOONEST 3
#define EXTRA_LATEST 1000
#define NOT_RUN (-1)

static void read_some(int *source, struct buf *output)
{
    char chunk[OUTPUT_KEPT];
    ssize_t got = *source < 0 ? 0 : read(*source, chunk, sizeof chunk);
    if (got == 0)
        fd_close(source);
    for (ssize_t i = 0; i < got && output->length < OUTPUT_KEPT; i++)
        if (chunk[i])
            buf_add_char(output, chunk[i]);
}

/* The keeper's copy of the pipe goes on draining whatever the check leaves running. */
static struct process *start_check(struct task *task, const struct health_watch *watch, int *source,
                                   struct err *err)
{
    const struct job job = {.argv = watch->plan->check,
                            .workdir = watch->keeper->record->settings.service.workdir};
    int streams[PROCESS_STREAMS] = {fd_no_input(), -1, -1, -1, -1};
    struct process *process = NULL;
    if (streams[PROCESS_STDIN] < 0 || fd_output_pipe(source, &streams[PROCESS_STDOUT]) < 0 ||
        (streams[PROCESS_STDERR] = fcntl(streams[PROCESS_STDOUT], F_DUPFD_CLOEXEC, 0)) < 0 ||
        (streams[PROCESS_FRONT_STDOUT] = fcntl(*source, F_DUPFD_CLOEXEC, 0)) < 0)
        err_errno(err, NULL, "cannot make a pipe");
    else
        process = command_start_own(task, watch->keeper, &job, streams, err);
    for (size_t i = 0; i < PROCESS_STREAMS; i++)
        fd_close(&streams[i]);
    return process;
}

/* Returns its exit code, or NOT_RUN if it gave none. */
static int run_check(struct task *task, const struct health_watch *watch, struct buf *output)
{
    struct err err;
    AUTO_CLOSE int source = -1;
    AUTO_PROCESS struct process *process = start_check(task, watch, &source, &err);
    if (!process) {
        buf_add_string(output, err.cause);
        return NOT_RUN;
    }
    const struct backend_process *state = process_state(process);
    int64_t deadline = clock_deadline(watch->plan->timeout);
    while (!state->exited && clock_now() < deadline &&
           process_wait(task, process, &(struct pollfd){source, POLLIN, 0}, deadline) >= 0)
        read_some(&source, output);
    read_some(&source, output);
    if (state->error)
        buf_format(output, "cannot run the check: %s", strerror(state->error));
    if (state->exited)
        return state->exit_code;
    buf_format(output, "the check took more than %lld ms", (long long)watch->plan->timeout);
    process_kill(task, process);
    return NOT_RUN;
}

static bool is_starting(const struct health_watch *watch)
{
    return text_equal(watch->state->health, HEALTH_STARTING);
}

static void note_check(struct health_watch *watch, int64_t began, int code, const char *output)
{
    struct main_state *state = watch->state;
    struct err err;
    state->checks = state->checks ? state->checks : json_array();
    if (cJSON_GetArraySize(state->checks) == CHECKS_KEPT)
        cJSON_DeleteItemFromArray(state->checks, 0);
    cJSON *check = json_add(state->checks, NULL, json_object());
    json_add_owned(check, "Start", clock_iso8601(began));
    json_add_owned(check, "End", clock_iso8601(clock_wall()));
    json_add_integer(check, "ExitCode", code);
    json_add_string(check, "Output", output);
    if (main_state_write(watch->keeper->store, watch->keeper->record->id, state, &err) < 0)
        log_err(&err);
    task_notify(&watch->changed);
}

/* Returns whether the check counted. */
static bool check(struct task *task, struct health_watch *watch, bool due, bool excused)
{
    struct main_state *state = watch->state;
    AUTO_BUF struct buf output = {0};
    int64_t began = clock_wall();
    int code = run_check(task, watch, &output);
    if (task_cancelled(task) || (code != 0 && !due))
        return false;
    state->failures = code == 0 ? 0 : state->failures + !excused;
    if (code == 0 || state->failures >= watch->plan->retries)
        string_set(&state->health, code == 0 ? HEALTH_GOOD : HEALTH_BAD);
    note_check(watch, began, code, buf_text(&output));
    return true;
}

static bool may_be_ready(const struct health_watch *watch)
{
    struct backend *backend = watch->keeper->backend;
    for (size_t i = 0; i < watch->plan->port_count; i++)
        if (backend->operations->next_listener(backend, watch->plan->ports[i]) ==
            watch->plan->ports[i])
            return true;
    return watch->plan->port_count == 0;
}

static bool is_excused(const struct health_watch *watch, int64_t began)
{
    return is_starting(watch) && clock_now() - began < watch->plan->start_period;
}

static int64_t next_due(const struct health_watch *watch, int64_t began)
{
    const struct service_plan *plan = watch->plan;
    bool sooner = is_excused(watch, began) && plan->start_interval < plan->interval;
    return clock_deadline(sooner ? plan->start_interval : plan->interval);
}

void health_watch_run(struct task *task, void *opaque)
{
    struct health_watch *watch = opaque;
    int64_t began = clock_now();
    for (int64_t due = next_due(watch, began);;) {
        /* The extra checks find a service within a tenth of the time that it took to start. */
        int64_t pause = EXTRA_SOONEST + (clock_now() - began) / 10;
        int64_t extra = clock_deadline(pause < EXTRA_LATEST ? pause : EXTRA_LATEST);
        if (task_poll(task, NULL, 0, is_starting(watch) && extra < due ? extra : due) < 0)
            return;
        bool is_due = clock_now() >= due;
        if ((is_due || may_be_ready(watch)) && check(task, watch, is_due, is_excused(watch, began)))
            due = next_due(watch, began);
    }
}
