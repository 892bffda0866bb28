/* report: the job report of a sandbox that ran several steps. */
#include "command.h"
#include "cowfold/store/main_state.h"
#include "job_report.h"
#include "output.h"

static const struct arg report_args[] = {
    {ARG("only-write", ARG_LIST, struct job_report_settings, only_write), .value = "GLOB",
     .help = "Fail if anything else but /tmp has changed."},
    {ARG("fail-on-denied", ARG_BOOL, struct job_report_settings, fail_on_denied),
     .help = "Fail if a connection was denied."},
    {0},
};

static int add_main(const struct store *store, const struct record *record, cJSON *report,
                    struct err *err)
{
    AUTO_MAIN_STATE struct main_state state = {0};
    if (main_state_read(store, record, &state, err) < 0)
        return -1;
    if (!state.started)
        return 0;
    cJSON *process = json_add(report, "main", json_object());
    json_add_strings(process, "command", &record->settings.service.argv);
    json_add_owned(process, "startedAt", clock_iso8601(state.started));
    if (state.running)
        return 0;
    json_add_integer(process, "exitCode", state.exit_code);
    json_add_owned(process, "finishedAt", state.finished ? clock_iso8601(state.finished) : NULL);
    return 0;
}

static int report(struct invocation *invocation, struct err *err)
{
    AUTO_RUNTIME(runtime);
    AUTO_RECORD struct record record = {0};
    AUTO(history_done) struct history history = {0};
    AUTO_JOB_REPORT(job_report);
    cJSON *document = job_report.document = json_object();
    job_report.asked = invocation->flags;
    if (cli_find_sandbox(invocation, invocation->operands.items[0], &runtime, &record, err) < 0 ||
        job_report_check(invocation->flags, &record.settings, err) < 0 ||
        add_main(&runtime.store, &record, document, err) < 0 ||
        history_read(&runtime, record.id, &history, err) < 0)
        return -1;
    json_add_integer(document, "commandExitCode", history.worst.exit_code);
    json_add_bool(document, "timedOut", history.worst.timed_out);
    json_add(document, "steps", TAKE(history.steps));
    bool failed = job_report_survey(&job_report, &runtime, &record, &history, err) < 0;
    AUTO_JSON cJSON *finished = job_report_finish(&job_report, failed, failed ? err : NULL);
    output_json(finished);
    return failed ? -1 : 0;
}

const struct command report_commands[] = {
    {.name = "report",
     .operands = "SANDBOX",
     .summary = "Print what a sandbox has run, used, changed and connected to, as JSON.",
     .flags = report_args,
     .flags_size = sizeof(struct job_report_settings),
     .min_operands = 1,
     .max_operands = 1,
     .run = report},
    {0},
};
