#include "command.h"

#include "cowfold/backend/root.h"
#include <stdlib.h>

static void build_environment(const struct keeper *keeper, const struct job *job, struct strv *env)
{
    const struct record *record = keeper->record;
    strv_add(env, "PATH=" IMAGE_PATH);
    strv_format(env, "HOSTNAME=%.*s", ROOT_HOSTNAME_LENGTH, record->id);
    if (job->terminal)
        strv_add(env, "TERM=xterm");
    /* apt cannot switch to its own user where there is only one id. */
    if (idmap_is_single(&keeper->store->map))
        strv_add(env, "APT_CONFIG=/etc/cowfold-apt.conf");
    strv_put_all(env, &record->image.env);
    network_put_environment(keeper->network, env);
    share_put_environment(workspace_shares(keeper->workspace), env);
    strv_put_all(env, &record->settings.process.env);
    strv_put_all(env, &job->env);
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
    if (connection_lock_gate(connection, err) < 0)
        return NULL;
    struct process *process =
        start_in_gate(connection->task, connection->keeper, job, connection->fds, err);
    processes_unlock_gate(connection->keeper->processes);
    return process;
}
