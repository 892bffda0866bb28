/* The "run" request: one command, for as long as its front waits. */
#include <signal.h>
#include <unistd.h>

#include "cowfold/backend/root.h"
#include "cowfold/client/job.h"
#include "cowfold/keeper/process.h"
#include "cowfold/proto/channel.h"
#include "network.h"

/* The request's descriptors: the three of the command, then our copies of the front's ends. */
#define FRONT_STDOUT 3
#define FRONT_STDERR 4

enum outcome {
    OUTCOME_EXITED,
    OUTCOME_TIMED_OUT,
    OUTCOME_ABANDONED,
    OUTCOME_ENDED, /* with the sandbox */
};

/* Counts from before the command, to tell what happened during it. */
struct baseline_entry {
    int64_t oom_kills;
    unsigned overruns;
    struct network_mark connections;
    bool alone;
};

static int obey_front(struct keeper_request *request, const struct process *process)
{
    AUTO_JSON cJSON *message =
        channel_receive(request->task, request->socket, NULL, 0, &(struct err){0});
    int signal = (int)json_integer(message, "signal", 0);
    if (json_bool(message, "closeStdout"))
        fd_close(&request->fds[FRONT_STDOUT]);
    if (json_bool(message, "closeStderr"))
        fd_close(&request->fds[FRONT_STDERR]);
    if (signal <= 0)
        return message ? 0 : -1;
    /* A terminal sends these to the whole job. */
    process_signal(request->keeper, process, signal,
                   signal == SIGINT || signal == SIGQUIT || signal == SIGHUP);
    return 0;
}

static int pass_terminal(const struct keeper_request *request, struct process *process)
{
    AUTO_CLOSE int terminal = fd_take(&process->terminal);
    AUTO_JSON cJSON *message = json_object();
    json_add_bool(message, "opened", true);
    return channel_send(request->task, request->socket, message, &terminal, 1, &(struct err){0});
}

static enum outcome supervise(struct keeper_request *request, struct process *process,
                              int64_t deadline)
{
    /* Being woken for each report would hold the command up, so they wait for its end unless a
     * terminal or a signal needs them. A signal waits until there is a process to give it to. */
    for (bool eager = json_bool(request->body, "terminal"); !process->exited;) {
        struct pollfd fds[] = {{process->report, eager ? POLLIN : POLLRDHUP, 0},
                               {request->socket, process->pid || !eager ? POLLIN : 0, 0}};
        int ready = task_poll(request->task, fds, COUNT(fds), deadline);
        if (ready <= 0)
            return ready == 0 ? OUTCOME_TIMED_OUT : OUTCOME_ENDED;
        process_update(process);
        eager |= fds[1].revents != 0;
        bool must_wait = !process->pid && !(fds[1].revents & POLLHUP);
        if ((process->terminal >= 0 && pass_terminal(request, process) < 0) ||
            (fds[1].revents && !must_wait && obey_front(request, process) < 0))
            return OUTCOME_ABANDONED;
    }
    return OUTCOME_EXITED;
}

static void describe_result(const struct keeper_request *request, const struct process *process,
                            enum outcome outcome, const struct baseline_entry *before)
{
    struct keeper *keeper = request->keeper;
    cJSON *result = request->reply;
    int exit_code = outcome == OUTCOME_TIMED_OUT ? EXIT_TIMEOUT
                    : outcome == OUTCOME_ENDED   ? 128 + SIGKILL
                                                 : process->exit_code;
    json_add_integer(result, "exitCode", exit_code);
    json_add_integer(result, "residentBytes", process->resident);
    json_add_bool(result, "timedOut", outcome == OUTCOME_TIMED_OUT);
    json_add_string(result, "ended", keeper->end_reason);
    if (process->lost && !keeper->end_reason)
        json_add_bool(result, "lost", true);
    /* The count is the sandbox's, so a command that succeeded beside others is not blamed. */
    bool alone = before->alone && keeper->processes == process;
    json_add_bool(result, "oomKilled",
                  (exit_code != 0 || alone) &&
                      cgroup_oom_kills(&keeper->cgroup) > before->oom_kills);
    if (keeper->disk.overruns != before->overruns)
        json_add_bool(result, "diskExceeded", true);
    if (process->failed) {
        cJSON *failure = json_add(result, "failure", json_object());
        json_add_integer(failure, "step", process->step);
        json_add_integer(failure, "errno", process->error);
        json_add_string(failure, "workdir", keeper->record->settings.process.workdir);
        const char *user = json_string(request->body, "user");
        json_add_string(failure, "user", user ? user : root_default_user(keeper->record));
    }
    network_report(request->task, keeper, before->connections, result);
}

/* Background children live on. With nobody reading, their next write would block or kill them. */
static void drain_survivors(struct keeper_request *request)
{
    UNZEROED char discarded[16384];
    struct pollfd fds[] = {{request->fds[FRONT_STDOUT], POLLIN, 0},
                           {request->fds[FRONT_STDERR], POLLIN, 0}};
    while ((fds[0].fd >= 0 || fds[1].fd >= 0) &&
           task_poll(request->task, fds, COUNT(fds), NO_DEADLINE) > 0)
        for (size_t i = 0; i < COUNT(fds); i++)
            if (fds[i].revents && read(fds[i].fd, discarded, sizeof discarded) == 0)
                fds[i].fd = -1;
}

static bool has_survivors(const struct keeper_request *request)
{
    struct pollfd fds[] = {{request->fds[FRONT_STDOUT], 0, 0}, {request->fds[FRONT_STDERR], 0, 0}};
    return poll(fds, COUNT(fds), 0) != COUNT(fds);
}

static int serve_run(struct keeper_request *request, struct err *err)
{
    struct keeper *keeper = request->keeper;
    struct process process = PROCESS_NONE;
    const struct baseline_entry before = {cgroup_oom_kills(&keeper->cgroup), keeper->disk.overruns,
                                          network_mark(keeper), !keeper->processes};
    if (process_spawn(request, request->fds, &process, err) < 0) {
        process_release(keeper, &process);
        return -1;
    }
    for (size_t i = 0; i < FRONT_STDOUT; i++)
        fd_close(&request->fds[i]);
    enum outcome outcome =
        supervise(request, &process, clock_deadline(json_integer(request->body, "timeout", 0)));
    if (outcome == OUTCOME_TIMED_OUT || outcome == OUTCOME_ABANDONED)
        process_kill(request->task, keeper, &process);
    describe_result(request, &process, outcome, &before);
    process_release(keeper, &process);
    if (json_bool(request->body, "last") && keeper_retire(keeper))
        json_add_bool(request->reply, "retired", true);

    if (!has_survivors(request))
        return 0;
    /* The front reads what is left in the pipes, and closes the connection when it has. */
    if (channel_send(request->task, request->socket, request->reply, NULL, 0, err) == 0)
        task_wait(request->task, request->socket, POLLRDHUP, NO_DEADLINE);
    fd_close(&request->socket);
    drain_survivors(request);
    return 0;
}

const struct keeper_handler process_run_handlers[] = {
    {"run", serve_run},
    {0},
};
