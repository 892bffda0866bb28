#include "command.h"

#include <stdlib.h>

#include "cowfold/backend/root.h"
#include "cowfold/base/text.h"

/* A list in which git lets the last setting of each key win. */
#define GIT_SETTINGS "GIT_CONFIG_PARAMETERS"

/* Each variable of `more` replaces its namesake, but git's settings are joined. */
static void merge_environment(struct strv *env, const struct strv *more)
{
    const char *earlier = strv_lookup(env, GIT_SETTINGS);
    const char *later = strv_lookup(more, GIT_SETTINGS);
    AUTO_FREE char *joined = earlier && *earlier && later && *later
                                 ? string_format(GIT_SETTINGS "=%s %s", earlier, later)
                                 : NULL;
    strv_put_all(env, more);
    if (joined)
        strv_put(env, joined);
}

static void build_environment(const struct keeper *keeper, const struct job *job, struct strv *env)
{
    const struct record *record = keeper->record;
    AUTO_STRV struct strv features = {0};
    strv_add(env, "PATH=" IMAGE_PATH);
    strv_format(env, "HOSTNAME=%s", root_hostname(record).text);
    if (job->terminal)
        strv_add(env, "TERM=xterm");
    /* Otherwise Python keeps what it prints to a pipe until it has 8 KiB. */
    if (job->name)
        strv_add(env, "PYTHONUNBUFFERED=1");
    network_put_environment(keeper->network, &features);
    share_put_environment(workspace_shares(keeper->workspace), &features);
    merge_environment(env, &record->image.env);
    merge_environment(env, &features);
    merge_environment(env, &record->settings.process.env);
    merge_environment(env, &job->env);
}

static char *choose_workdir(const struct record *record, const struct job *job)
{
    const char *usual =
        record->settings.process.workdir ? record->settings.process.workdir : WORKSPACE;
    if (job->workdir && job->workdir[0] != '/')
        return string_format("%s/%s", usual, job->workdir);
    return string_copy(job->workdir ? job->workdir : usual);
}

static struct process *start_in_gate(struct task *task, const struct keeper *keeper,
                                     const struct job *job, int streams[PROCESS_STREAMS],
                                     struct err *err)
{
    AUTO_JOB struct job complete = {0};
    if (workspace_refresh(task, keeper->workspace, keeper->processes, err) < 0 ||
        disk_watch_start(keeper->disk, keeper->loop, err) < 0)
        return NULL;
    args_copy(job_fields, job, &complete);
    strv_done(&complete.env);
    if (!job->file_helper)
        build_environment(keeper, job, &complete.env);
    if (!job->user)
        complete.user = string_copy(root_default_user(keeper->record));
    free(complete.workdir);
    complete.workdir = choose_workdir(keeper->record, job);
    complete.make_workdir |= !job->workdir;
    return process_spawn(task, keeper->processes, &complete, streams, err);
}

struct process *command_start(struct connection *connection, const struct job *job, struct err *err)
{
    if (text_equal(job->name, LOGFILE_MAIN)) {
        err_set(err, ERR_EXISTS, "Choose another name.", "'%s' is cowfold's own", job->name);
        return NULL;
    }
    if (connection_lock_gate(connection, err) < 0)
        return NULL;
    struct process *process =
        start_in_gate(connection->task, connection->keeper, job, connection->fds, err);
    processes_unlock_gate(connection->keeper->processes);
    return process;
}

struct process *command_start_own(struct task *task, const struct keeper *keeper,
                                  const struct job *job, int streams[PROCESS_STREAMS],
                                  struct err *err)
{
    if (processes_lock_gate(task, keeper->processes, err) < 0)
        return NULL;
    struct process *process = start_in_gate(task, keeper, job, streams, err);
    processes_unlock_gate(keeper->processes);
    return process;
}

void command_describe_failure(const struct keeper *keeper, const struct job *job,
                              const struct backend_process *state, struct job_result *result)
{
    if (state->error)
        result->failure = (struct job_failure){
            state->step, state->error, string_copy(keeper->record->settings.process.workdir),
            string_copy(job->user ? job->user : root_default_user(keeper->record))};
}
