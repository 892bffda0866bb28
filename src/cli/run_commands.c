/* run, create and exec. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "command.h"
#include "config.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/log.h"
#include "cowfold/base/text.h"
#include "cowfold/base/uuid.h"
#include "cowfold/store/collect.h"
#include "cowfold/store/kept.h"
#include "cowfold/store/limits.h"
#include "cowfold/store/main_state.h"
#include "job_report.h"
#include "output.h"
#include "progress_bar.h"
#include "relay.h"
#include "service.h"

static int plan_sandbox(struct invocation *invocation, struct runtime *runtime, bool persistent,
                        bool keeps_work, struct new_sandbox *sandbox, struct err *err)
{
    const struct sandbox_order order = {.settings = &invocation->settings,
                                        .image = {.reference = invocation->operands.items[0],
                                                  .settings = &invocation->settings.pull,
                                                  .progress = progress_bar_show,
                                                  .listener = &(struct progress_bar){0}},
                                        .persistent = persistent,
                                        .keeps_work = keeps_work};
    if (runtime_open(runtime, &invocation->settings, err) < 0)
        return -1;
    /* A sandbox that has crashed may still have the name. */
    if (invocation->settings.life.name)
        collect_for_start(NULL, &runtime->store, invocation->settings.life.name);
    return sandbox_plan(NULL, runtime, &order, sandbox, err);
}

/* The file is taken first, so that no sandbox starts whose id could not be told. */
static int create_with_id_file(const char *path, struct runtime *runtime,
                               struct new_sandbox *sandbox, bool early, struct err *err)
{
    if (!path)
        return sandbox_create(NULL, runtime, sandbox, early, err);
    AUTO_CLOSE int file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (file < 0)
        return err_errno(err, errno == EEXIST ? "If its sandbox has gone, delete the file." : NULL,
                         "cannot make the --cidfile '%s'", path);
    int result = sandbox_create(NULL, runtime, sandbox, early, err);
    if (result == 0 && dprintf(file, "%s", sandbox->record.id) < 0) {
        result = err_errno(err, NULL, "cannot write the --cidfile '%s'", path);
        sandbox_destroy(NULL, runtime, sandbox->record.id, &(struct err){0});
    }
    if (result < 0)
        unlink(path);
    return result;
}

static int start_sandbox(const struct invocation *invocation, struct runtime *runtime,
                         struct new_sandbox *sandbox, bool early, struct err *err)
{
    const cJSON *port;
    cli_warn(&invocation->warnings);
    cli_warn(&sandbox->warnings);
    strv_done(&sandbox->warnings);
    int created =
        create_with_id_file(invocation->settings.run.id_file, runtime, sandbox, early, err);
    /* Otherwise that can be done while the sandbox starts. */
    if (!invocation->settings.life.name)
        collect_for_start(NULL, &runtime->store, NULL);
    if (created < 0)
        return -1;
    cli_warn(&sandbox->warnings);
    strv_done(&sandbox->warnings);
    cJSON_ArrayForEach (port, sandbox->description.ports)
        log_line(LOG_NOTICE, "port %d is at %s", (int)json_integer(port, "port", 0),
                 json_string(port, "url"));
    return 0;
}

static int choose_command(const struct invocation *invocation, const struct image *image,
                          struct strv *argv, struct err *err)
{
    const char *entrypoint = invocation->settings.run.entrypoint;
    if (!entrypoint)
        strv_add_all(argv, &image->entrypoint);
    else if (*entrypoint)
        strv_add(argv, entrypoint);
    if (invocation->operands.count > 1)
        strv_add_array(argv, (const char *const *)invocation->operands.items + 1);
    else if (!entrypoint)
        strv_add_all(argv, &image->cmd);
    if (argv->count == 0)
        return err_set(err, ERR_ARGUMENT, "Give one after the image's name.",
                       "there is no command to run in '%s'", image->name);
    return 0;
}

/* NULL for the sandbox's own. */
static char *choose_workdir(const struct record *record)
{
    const char *own = record->image.workdir ? record->image.workdir : "";
    if (record->settings.process.workdir || record->settings.mounts.project)
        return NULL;
    return string_format("%s%s", *own == '/' ? "" : "/", own);
}

/* Puts the command in the record, as the sandbox's main process. */
static int plan_main(const struct invocation *invocation, const struct store *store,
                     struct record *record, struct err *err)
{
    struct service_settings *service = &record->settings.service;
    AUTO_JSON cJSON *config = image_read_config(store, record->image.id, err);
    if (!config || choose_command(invocation, &record->image, &service->argv, err) < 0)
        return -1;
    service_settings_keep_config(service, json_get(config, "config"));
    service->workdir = choose_workdir(record);
    service->terminal = invocation->settings.terminal.tty;
    service->open_input = invocation->settings.terminal.interactive;
    return 0;
}

static int check_service(const struct service_settings *service, struct err *err)
{
    AUTO(service_plan_done) struct service_plan plan = {0};
    if ((service->wait || service->wait_timeout) && !service->detach)
        return err_set(err, ERR_ARGUMENT, "Give it to `run -d`, or to `start`.",
                       "--wait is for a command that is left running");
    return service_plan_make(service, &plan, err);
}

static int run_detached(struct invocation *invocation, struct err *err)
{
    const struct settings *settings = &invocation->settings;
    const struct job_report_settings *ci = invocation->flags;
    const struct main_request request = {settings->service.wait || settings->service.wait_timeout,
                                         settings->service.wait_timeout};
    AUTO_RUNTIME(runtime);
    AUTO_NEW_SANDBOX(sandbox);
    struct record *record = &sandbox.record;
    bool started;
    if (ci->report || ci->apply.count || ci->only_write.count || ci->fail_on_denied ||
        ci->artifacts.count)
        return err_set(err, ERR_ARGUMENT,
                       "Leave out --detach, or use `cowfold report` and `cowfold cp` later.",
                       "--report, --artifact, --apply, --only-write and --fail-on-denied wait for "
                       "the command");
    if (plan_sandbox(invocation, &runtime, !settings->run.remove || settings->run.keep, false,
                     &sandbox, err) < 0 ||
        plan_main(invocation, &runtime.store, record, err) < 0 ||
        check_service(&record->settings.service, err) < 0 ||
        start_sandbox(invocation, &runtime, &sandbox, false, err) < 0)
        return -1;
    int status = cli_start_main(&runtime, record, &request, &started, err);
    if (started)
        output_line("%s", record->id);
    else if (status > 0 || !request.wait)
        sandbox_destroy(NULL, &runtime, record->id, &(struct err){0});
    return status;
}

/* Says on stderr what the exit status alone cannot, and returns that status. */
static int conclude(const struct job_result *result)
{
    const cJSON *denial;
    cJSON_ArrayForEach (denial, result->denials)
        log_line(LOG_NOTICE, "denied a connection to %s. %s", json_string(denial, "destination"),
                 json_string(denial, "hint"));
    STRV_FOREACH (path, &result->both_changed)
        log_line(LOG_NOTICE, "the host has changed '%s' too: `cowfold sync` merges its edits in",
                 path);
    STRV_FOREACH (path, &result->now_hidden)
        log_line(LOG_NOTICE, "the host's '%s' is now hidden, since it differs from git's index",
                 path);
    if (result->timed_out)
        log_line(LOG_NOTICE, "the command timed out and was killed: see --timeout");
    if (result->oom_killed)
        log_line(LOG_NOTICE, "a process was killed for lack of memory: see --memory");
    if (result->disk_exceeded)
        log_line(LOG_NOTICE,
                 "the sandbox's processes were killed for lack of disk space: see --disk");
    if (job_explain_exit(result->exit_code))
        log_line(LOG_NOTICE, "%s", job_explain_exit(result->exit_code));
    if (result->lost && !result->oom_killed)
        log_line(LOG_NOTICE, "the command was killed with the sandbox's init");
    if (result->ended)
        log_line(LOG_NOTICE, "the sandbox %s", result->ended);
    return (int)result->exit_code;
}

/* Finding out takes time, and only a person would read it. */
static bool tells_of_discarding(const struct settings *settings)
{
    return mount_settings_holds_changes(&settings->mounts) && isatty(STDERR_FILENO);
}

static void tell_of_discarding(struct runtime *runtime, const char *id)
{
    AUTO(changes_reply_done) struct changes_reply reply = {0};
    const struct review_request any = {.limit = 1};
    if (ask_changes(NULL, runtime, id, &any, NULL, &reply, &(struct err){0}) == 0 &&
        !changes_reply_is_empty(&reply))
        log_line(LOG_NOTICE, "discarding the sandbox's changes to the project: see --keep");
}

static void end_sandbox(struct runtime *runtime, const struct record *record,
                        struct job_report *job_report, bool alive)
{
    struct err err;
    const char *id = record->id;
    bool keeps = record->persistent || job_report->unapplied;
    if (!keeps && alive && tells_of_discarding(&record->settings))
        tell_of_discarding(runtime, id);
    if ((keeps ? sandbox_stop : sandbox_destroy)(NULL, runtime, id, &err) < 0)
        log_err(&err);
    if (!keeps || !record_exists(&runtime->store, id))
        return;
    if (job_report->document)
        json_add_bool(job_report->document, "kept", true);
    if (record->persistent)
        log_line(LOG_NOTICE, "kept the sandbox %s: `cowfold rm %.8s` removes it", id, id);
    else
        log_line(LOG_NOTICE,
                 "kept the sandbox %s for %d days: `cowfold diff %.8s` shows what was not applied",
                 id, KEPT_DAYS, id);
}

/* Returns -1 if cowfold failed or the job strayed. *status is set once the job has ended. */
static int run_job(struct invocation *invocation, struct job_report *job_report, int *status,
                   struct err *err)
{
    const struct settings *settings = &invocation->settings;
    AUTO_RUNTIME(runtime);
    AUTO_NEW_SANDBOX(sandbox);
    const struct record *record = &sandbox.record;
    AUTO_JOB_RESULT struct job_result result = {0};
    AUTO_JOB struct job job = {.timeout = settings->process.timeout, .make_workdir = true};
    /* Unless a report or a port needs the sandbox, the job is queued while that starts, and we do
     * not stay for its end. */
    job.last = !job_report->document && settings->network.ports.count == 0 && !settings->run.keep &&
               !tells_of_discarding(settings);
    /* This keeper is gone when we are, and so shows no more of our command line than we do. */
    runtime.fork_keeper = settings->run.keep ? NULL : invocation->keeper;
    runtime.cgroups.brief = !settings->run.keep;
    if (plan_sandbox(invocation, &runtime, settings->run.keep, job_report->asked->apply.count > 0,
                     &sandbox, err) < 0 ||
        choose_command(invocation, &record->image, &job.argv, err) < 0 ||
        start_sandbox(invocation, &runtime, &sandbox, job.last, err) < 0)
        return -1;
    job.workdir = choose_workdir(record);
    const struct relay_target target = {&runtime, record->id, &sandbox};
    bool ran = job_report_start(job_report, &runtime, record, &job, err) == 0 &&
               relay_run(&target, &job, &settings->terminal, &result, err) == 0;
    if (ran)
        *status = conclude(&result);
    int outcome = ran ? job_report_settle(job_report, &result, err) : -1;
    /* That the command never started explains whatever else went wrong. */
    if (job_check(&job, &result, err) < 0)
        outcome = -1;
    if (!result.retired)
        end_sandbox(&runtime, record, job_report, ran && !result.ended);
    return outcome;
}

static int run(struct invocation *invocation, struct err *err)
{
    AUTO_JOB_REPORT(job_report);
    struct err failure;
    int status = 0;
    if (invocation->settings.run.keep && json_get(invocation->options, "rm"))
        return err_set(err, ERR_ARGUMENT, "Give one of them.", "--keep cannot go with --rm");
    if (check_service(&invocation->settings.service, err) < 0)
        return -1;
    if (invocation->settings.service.detach)
        return run_detached(invocation, err);
    if (job_report_check(invocation->flags, &invocation->settings, err) < 0 ||
        job_report_open(&job_report, invocation->flags, err) < 0)
        return -1;
    bool failed = run_job(invocation, &job_report, &status, &failure) < 0;
    if (failed)
        log_fatal(&failure);
    /* A job that failed by itself keeps its own status. */
    if (failed && status == 0)
        status = EXIT_OURS;
    return job_report_write(&job_report, status, failed ? &failure : NULL, err) < 0 ? -1 : status;
}

static bool is_lone_shell(const struct strv *argv)
{
    const char *slash = argv->count == 1 ? strrchr(argv->items[0], '/') : NULL;
    const char *name = slash ? slash + 1 : argv->count == 1 ? argv->items[0] : NULL;
    return text_equal(name, "sh") || text_equal(name, "bash");
}

/* An image that only starts a shell is one to run commands in. */
static bool has_main(const struct invocation *invocation, const struct image *image)
{
    const char *entrypoint = invocation->settings.run.entrypoint;
    if (invocation->operands.count > 1 || entrypoint)
        return invocation->operands.count > 1 || *entrypoint;
    return image->entrypoint.count || (image->cmd.count && !is_lone_shell(&image->cmd));
}

static int create(struct invocation *invocation, struct err *err)
{
    AUTO_RUNTIME(runtime);
    AUTO_NEW_SANDBOX(sandbox);
    if (invocation->settings.service.detach)
        return err_set(err, ERR_ARGUMENT, "Use `cowfold run -d`, or `cowfold start` afterwards.",
                       "create starts no command, so --detach has none to leave running");
    if (check_service(&invocation->settings.service, err) < 0 ||
        plan_sandbox(invocation, &runtime, true, false, &sandbox, err) < 0 ||
        (has_main(invocation, &sandbox.record.image) &&
         plan_main(invocation, &runtime.store, &sandbox.record, err) < 0) ||
        start_sandbox(invocation, &runtime, &sandbox, false, err) < 0)
        return -1;
    output_line("%s", sandbox.record.id);
    return 0;
}

struct exec_flags {
    bool detach;
};

static const struct arg exec_args[] = {
    {ARG("detach", ARG_BOOL, struct exec_flags, detach), .letter = 'd',
     .help = "Leave the command running, with a log of its own."},
    {0},
};

static int exec_detached(const struct invocation *invocation, struct runtime *runtime,
                         const char *id, struct job *job, struct err *err)
{
    AUTO_JOB_RESULT struct job_result result = {0};
    char unique[UUID_SIZE];
    uuid_generate(unique);
    job->name = string_format("exec-%.8s", unique);
    job->announce = true;
    job->terminal = invocation->settings.terminal.tty;
    job->open_input = invocation->settings.terminal.interactive;
    job->rows = 24;
    job->columns = 80;
    if (ask_start_detached(NULL, runtime, id, job, NULL, &result, err) < 0)
        return -1;
    if (job_check(job, &result, err) < 0)
        log_fatal(err);
    else
        log_line(LOG_NOTICE, "`cowfold logs %s %s` shows its output", invocation->operands.items[0],
                 job->name);
    return (int)result.exit_code;
}

static void tell_of_exited_main(const struct store *store, const struct record *record)
{
    AUTO_MAIN_STATE struct main_state state = {0};
    if (main_state_read(store, record, &state, &(struct err){0}) == 0 && state.started &&
        !state.running)
        log_line(LOG_WARNING,
                 "the sandbox's main process has exited with status %d: see `cowfold logs`",
                 state.exit_code);
}

static int exec(struct invocation *invocation, struct err *err)
{
    const struct process_settings *process = &invocation->settings.process;
    AUTO_RUNTIME(runtime);
    AUTO_RECORD struct record record = {0};
    if (cli_find_sandbox(invocation, invocation->operands.items[0], &runtime, &record, err) < 0)
        return -1;
    AUTO_JOB struct job job = {.user = string_copy(process->user),
                               .workdir = string_copy(process->workdir),
                               .timeout = process->timeout ? process->timeout
                                                           : record.settings.process.timeout};
    strv_add_array(&job.argv, (const char *const *)invocation->operands.items + 1);
    strv_add_all(&job.env, &process->env);
    config_inherit_matching(invocation->options, &record.settings.network, &job.env);
    tell_of_exited_main(&runtime.store, &record);
    /* As in Docker, a service's neighbours start where it did. */
    if (!job.workdir && record.settings.service.detach)
        job.workdir = string_copy(record.settings.service.workdir);
    if (((const struct exec_flags *)invocation->flags)->detach)
        return exec_detached(invocation, &runtime, record.id, &job, err);
    AUTO_JOB_RESULT struct job_result result = {0};
    if (relay_run(&(struct relay_target){&runtime, record.id, NULL}, &job,
                  &invocation->settings.terminal, &result, err) < 0)
        return -1;
    if (job_check(&job, &result, err) < 0)
        log_fatal(err);
    return conclude(&result);
}

const struct command run_commands[] = {
    {.name = "run",
     .operands = "IMAGE [--] [COMMAND...]",
     .summary = "Make a sandbox, run a command in it, and remove it; or with -d, leave it running.",
     .groups = GROUPS_LAUNCH | GROUP_SERVICE,
     .flags = job_report_args,
     .flags_size = sizeof(struct job_report_settings),
     .min_operands = 1,
     .max_operands = OPERANDS_ANY,
     .runs_command = true,
     .run = run},
    {.name = "create",
     .operands = "IMAGE [--] [COMMAND...]",
     .summary = "Make a sandbox that stays until it is removed, and print its id. Only start runs "
                "the command.",
     .groups = GROUPS_LAUNCH | GROUP_SERVICE,
     .min_operands = 1,
     .max_operands = OPERANDS_ANY,
     .keeps_command = true,
     .run = create},
    {.name = "exec",
     .operands = "SANDBOX [--] COMMAND...",
     .summary = "Run a command in a sandbox.",
     .groups = GROUP_PROCESS | GROUP_TERMINAL,
     .flags = exec_args,
     .flags_size = sizeof(struct exec_flags),
     .min_operands = 2,
     .max_operands = OPERANDS_ANY,
     .runs_command = true,
     .run = exec},
    {0},
};
