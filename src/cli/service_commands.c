/* Starting, stopping, signalling and waiting for sandboxes and their main processes. */
#include "cowfold/client/service.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/log.h"
#include "cowfold/base/text.h"
#include "cowfold/client/job.h"
#include "output.h"
#include "service.h"

#define LINES_SHOWN 20
#define YEAR (365 * 86400e3)

struct service_flags {
    bool attach;
    bool wait;
    int64_t wait_timeout;
    char *signal;
    int64_t grace;
};

#define FLAG(key, kind, field) ARG(key, kind, struct service_flags, field)

static const struct arg start_args[] = {
    {FLAG("attach", ARG_BOOL, attach), .letter = 'a',
     .help = "Print its output until it exits, and exit as it does."},
    {FLAG("wait", ARG_BOOL, wait), .help = "Return once it is healthy, as run --wait does."},
    {FLAG("wait-timeout", ARG_DURATION, wait_timeout), .value = "DURATION", .max = YEAR,
     .help = "Give up on --wait after this long."},
    {0},
};

static const struct arg stop_args[] = {
    {FLAG("timeout", ARG_DURATION, grace), .letter = 't', .value = "SECONDS", .max = YEAR,
     .help = "Wait this long for the main process, in place of its --stop-timeout."},
    {FLAG("time", ARG_DURATION, grace), .value = "SECONDS", .max = YEAR, .help = "The same."},
    {FLAG("signal", ARG_STRING, signal), .letter = 's', .value = "SIGNAL",
     .help = "Send this, in place of its --stop-signal."},
    {0},
};

static const struct arg kill_args[] = {
    {FLAG("signal", ARG_STRING, signal), .letter = 's', .value = "SIGNAL", .fallback = "KILL",
     .help = "A name or a number; KILL unless set."},
    {0},
};

static void show_lines(const char *title, const char *text)
{
    AUTO_STRV struct strv lines = {0};
    strv_split(&lines, text ? text : "", "\r\n");
    if (lines.count)
        log_line(LOG_NOTICE, "%s:", title);
    for (size_t i = lines.count > LINES_SHOWN ? lines.count - LINES_SHOWN : 0; i < lines.count; i++)
        log_line(LOG_NOTICE, "| %s", lines.items[i]);
}

static int judge_health(const struct main_reply *reply, struct err *err)
{
    static const char hint[] = "See its output above. `cowfold logs` has all of it, unless --rm.";
    bool over = reply->exited || reply->result.ended;
    if (!over && !reply->health)
        log_line(LOG_WARNING, "there is no health check to wait for: see --health-cmd");
    if (!over && (!reply->health || text_equal(reply->health, HEALTH_GOOD)))
        return 0;
    show_lines("the service's last output", reply->output);
    show_lines("the last health check's output", reply->check_output);
    if (reply->exited)
        return err_set(err, ERR_SYSTEM, hint,
                       "the service exited with status %d before it was healthy",
                       (int)reply->result.exit_code);
    if (over)
        return err_set(err, ERR_CANCELLED, hint, "the sandbox %s before it was healthy",
                       reply->result.ended);
    if (text_equal(reply->health, HEALTH_BAD))
        return err_set(err, ERR_SYSTEM, "If it is only slow, give --health-start-period.",
                       "the service is unhealthy");
    return err_set(err, ERR_TIMEOUT, "Give a longer --wait-timeout.",
                   "the service is not healthy yet");
}

int cli_start_main(struct runtime *runtime, const struct record *record,
                   const struct main_request *request, bool *started, struct err *err)
{
    const struct service_settings *settings = &record->settings.service;
    const struct job job = {.argv = settings->argv, .workdir = settings->workdir};
    AUTO(main_reply_done) struct main_reply reply = {0};
    *started = false;
    if (service_start(NULL, runtime, record, request, &reply, err) < 0)
        return -1;
    if (job_check(&job, &reply.result, err) < 0) {
        log_fatal(err);
        return reply.result.exit_code ? (int)reply.result.exit_code : EXIT_OURS;
    }
    *started = true;
    return request->wait ? judge_health(&reply, err) : 0;
}

/* One operand, and what it was found to mean. */
struct target {
    const struct invocation *invocation;
    const struct service_flags *flags;
    struct runtime *runtime;
    const char *key;
    struct record record;
};

static bool has_main(const struct target *target)
{
    return target->record.settings.service.argv.count > 0;
}

static int refuse_without_main(const struct target *target, struct err *err)
{
    return err_set(err, ERR_ARGUMENT, "`cowfold run -d` makes a sandbox that has one.",
                   "the sandbox '%s' has no main process", target->key);
}

/* Goes on after a failure, so that one bad name does not spare the rest. A sandbox whose record
 * cannot be read can still be stopped, and `ends` says that this is all that `act` does. */
static int for_each(const struct invocation *invocation, bool ends,
                    int (*act)(const struct target *target, struct err *err), struct err *err)
{
    const struct service_flags *flags = invocation->flags;
    AUTO_RUNTIME(runtime);
    int status = 0;
    if ((flags->signal && service_parse_signal(flags->signal, err) < 0) ||
        cli_open_runtime(invocation, &runtime, err) < 0)
        return -1;
    STRV_FOREACH (key, &invocation->operands) {
        struct target target = {invocation, flags, &runtime, key, {0}};
        AUTO_FREE char *id = record_resolve(&runtime.store, key, true, err);
        if (id && record_read(&runtime.store, id, &target.record, err) < 0 && ends)
            target.record.id = TAKE(id);
        int outcome = target.record.id ? act(&target, err) : -1;
        record_done(&target.record);
        if (outcome < 0)
            log_fatal(err);
        status = outcome < 0 ? 1 : outcome ? outcome : status;
    }
    return status;
}

static int attach(const struct target *target, int64_t cursor, struct err *err)
{
    const char *id = target->record.id;
    AUTO_CLOSE int log = logfile_open(&target->runtime->store, id, LOGFILE_MAIN, err);
    int status = log < 0 ? -1 : cli_copy_log(log, cursor, true, err);
    return status < 0 || service_await_end(NULL, target->runtime, id, err) < 0 ? -1 : status;
}

static int start_one(const struct target *target, struct err *err)
{
    const struct service_flags *flags = target->flags;
    const struct main_request request = {flags->wait || flags->wait_timeout, flags->wait_timeout};
    AUTO_LOGFILE_PAGE struct logfile_page before = {0};
    bool started;
    if (!has_main(target) && flags->attach)
        return refuse_without_main(target, err);
    if (flags->attach)
        logfile_read(&target->runtime->store, target->record.id, LOGFILE_MAIN, 0, 0, &before, err);
    int status = has_main(target)
                     ? cli_start_main(target->runtime, &target->record, &request, &started, err)
                     : ask_to_wake(NULL, target->runtime, target->record.id, err);
    if (status == 0 && flags->attach)
        return attach(target, before.total, err);
    if (status == 0)
        output_line("%s", target->key);
    return status;
}

static int stop_one(const struct target *target, struct err *err)
{
    const cJSON *options = target->invocation->options;
    const char *signal = target->flags->signal;
    const struct end_request request = {
        .timed = json_get(options, "timeout") || json_get(options, "time"),
        .grace = target->flags->grace,
        .signal = signal ? service_parse_signal(signal, err) : 0,
    };
    return sandbox_end(NULL, target->runtime, target->record.id, &request, err);
}

static int restart_one(const struct target *target, struct err *err)
{
    if (!target->record.persistent)
        return err_set(err, ERR_ARGUMENT, "Run it with -d and without --rm.",
                       "the sandbox '%s' would be removed when it stopped", target->key);
    return stop_one(target, err) < 0 ? -1 : start_one(target, err);
}

static int kill_one(const struct target *target, struct err *err)
{
    const struct job_control control = {.signal = service_parse_signal(target->flags->signal, err)};
    const struct store *store = &target->runtime->store;
    const char *id = target->record.id;
    AUTO_MAIN_STATE struct main_state state = {0};
    if (main_state_read(store, &target->record, &state, err) < 0)
        return -1;
    if (state.started ? !state.running : !record_is_running(store, id))
        return err_set(err, ERR_NOT_FOUND, "`cowfold start` starts it.",
                       "the sandbox '%s' is not running", target->key);
    if (control.signal != SIGKILL && !has_main(target))
        return refuse_without_main(target, err);
    if ((control.signal == SIGKILL
             ? sandbox_end(NULL, target->runtime, id, &(struct end_request){.timed = true}, err)
             : ask_signal_main(NULL, target->runtime, id, &control, NULL, NULL, err)) < 0)
        return -1;
    output_line("%s", target->key);
    return 0;
}

/* The log stays open, so that it can be read after --rm has removed the sandbox. */
static int wait_one(const struct target *target, struct err *err)
{
    AUTO_LOGFILE_PAGE struct logfile_page page = {0};
    const char *id = target->record.id;
    if (!has_main(target))
        return refuse_without_main(target, err);
    AUTO_CLOSE int log = logfile_open(&target->runtime->store, id, LOGFILE_MAIN, err);
    if (log < 0 && err->code == ERR_NOT_FOUND)
        return err_set(err, ERR_NOT_FOUND, "`cowfold start` starts it.",
                       "the main process of '%s' has not been started", target->key);
    if (log < 0 || service_await_end(NULL, target->runtime, id, err) < 0 ||
        logfile_read_fd(log, 0, 0, &page, err) < 0)
        return -1;
    output_line("%d", page.exit_code);
    return fflush(stdout) == 0 ? 0 : err_errno(err, NULL, "cannot write the output");
}

static int start(struct invocation *invocation, struct err *err)
{
    const struct service_flags *flags = invocation->flags;
    if (flags->attach && invocation->operands.count > 1)
        return err_set(err, ERR_ARGUMENT, "Name one sandbox.", "--attach cannot follow several");
    return for_each(invocation, false, start_one, err);
}

static int stop(struct invocation *invocation, struct err *err)
{
    return for_each(invocation, true, stop_one, err);
}

static int restart(struct invocation *invocation, struct err *err)
{
    return for_each(invocation, false, restart_one, err);
}

static int send_signal(struct invocation *invocation, struct err *err)
{
    return for_each(invocation, true, kill_one, err);
}

static int await(struct invocation *invocation, struct err *err)
{
    return for_each(invocation, false, wait_one, err);
}

static int port(struct invocation *invocation, struct err *err)
{
    const char *wanted = invocation->operands.items[1];
    AUTO_RUNTIME(runtime);
    AUTO_RECORD struct record record = {0};
    if (cli_find_sandbox(invocation, invocation->operands.items[0], &runtime, &record, err) < 0)
        return -1;
    AUTO_JSON cJSON *description = sandbox_describe(NULL, &runtime, &record);
    const cJSON *ports = json_get(description, "ports");
    const cJSON *entry;
    bool found = false;
    if (text_equal(json_string(description, "status"), SANDBOX_NOT_RESPONDING))
        return call_not_responding(record.id, err);
    cJSON_ArrayForEach (entry, ports) {
        AUTO_FREE char *number = string_format("%d", (int)json_integer(entry, "port", 0));
        const char *udp = text_after(json_string(entry, "url"), "udp://");
        const char *address = udp ? udp : text_after(json_string(entry, "url"), "http://");
        const char *protocol = udp ? "/udp" : "/tcp";
        const char *rest = wanted ? text_after(wanted, number) : NULL;
        if (!wanted)
            output_line("%s%s -> %s", number, protocol, address);
        if (rest && text_equal(*rest ? rest : "/tcp", protocol)) {
            output_line("%s", address);
            found = true;
        }
    }
    if (wanted && !found)
        return err_set(err, ERR_NOT_FOUND, "A running sandbox has the ports that -p gave it.",
                       "the port '%.40s' is not published", wanted);
    return 0;
}

#define ON_EACH(table, handler)                                                                    \
    .operands = "SANDBOX...", .flags = (table), .flags_size = sizeof(struct service_flags),        \
    .min_operands = 1, .max_operands = OPERANDS_ANY, .run = (handler)

const struct command service_commands[] = {
    {.name = "start",
     .summary = "Start a sandbox, and its main process if it has one.",
     ON_EACH(start_args, start)},
    {.name = "stop",
     .summary = "Signal the main process and wait for it, then kill every process. The files stay "
                "after create, run --keep, run -d without --rm, or a tool call that gave a name.",
     ON_EACH(stop_args, stop)},
    {.name = "restart",
     .summary = "Stop a sandbox and start it again.",
     ON_EACH(stop_args, restart)},
    {.name = "kill",
     .summary = "Stop a sandbox at once, or send its main process another signal.",
     ON_EACH(kill_args, send_signal)},
    {.name = "wait",
     .summary = "Wait for a sandbox's main process to end, and print its exit status.",
     ON_EACH(NULL, await)},
    {.name = "port",
     .operands = "SANDBOX [PORT]",
     .summary = "Print the host's addresses for the ports that a sandbox publishes.",
     .min_operands = 1,
     .max_operands = 2,
     .run = port},
    {0},
};
