#include "cowfold/client/job.h"

#include <errno.h>
#include <sys/stat.h>

#include "cowfold/base/fd.h"
#include "cowfold/proto/channel.h"
#include "cowfold/proto/init_protocol.h"

const struct arg job_fields[] = {
    {ARG("argv", ARG_LIST, struct job, argv)},
    {ARG("env", ARG_LIST, struct job, env)},
    {ARG("user", ARG_STRING, struct job, user)},
    {ARG("workdir", ARG_STRING, struct job, workdir)},
    {ARG("makeWorkdir", ARG_BOOL, struct job, make_workdir)},
    {ARG("workdirInWorkspace", ARG_BOOL, struct job, workdir_in_workspace)},
    {ARG("timeout", ARG_INTEGER, struct job, timeout)},
    {ARG("fileHelper", ARG_BOOL, struct job, file_helper)},
    {ARG("last", ARG_BOOL, struct job, last)},
    {ARG("terminal", ARG_BOOL, struct job, terminal)},
    {ARG("rows", ARG_INTEGER, struct job, rows)},
    {ARG("columns", ARG_INTEGER, struct job, columns)},

    {0},
};

void job_done(struct job *job)
{
    args_done(job_fields, job);
}

cJSON *job_request(const char *op, const struct job *job)
{
    cJSON *request = channel_request(op);
    args_to_json(job_fields, job, request);
    return request;
}

/* Opening /dev/stdout checks the pipe's mode, and its owner is nobody that the sandbox knows. */
static int output_pipe(int *ours, int *theirs)
{
    return fd_pipe(ours, theirs) < 0 || fchmod(*theirs, 0666) < 0 ? -1 : fd_set_nonblocking(*ours);
}

static int send_job(struct task *task, struct runtime *runtime, const char *id,
                    const struct job *job, int input, struct running_job *running, struct err *err)
{
    AUTO_CLOSE int empty = -1;
    AUTO_CLOSE int never_written = -1;
    AUTO_CLOSE int out = -1;
    AUTO_CLOSE int error = -1;
    running->socket = sandbox_connect(task, runtime, id, err);
    if (running->socket < 0)
        return -1;
    if ((input < 0 && fd_pipe(&empty, &never_written) < 0) ||
        fchmod(input < 0 ? empty : input, 0666) < 0 || output_pipe(&running->output[0], &out) < 0 ||
        output_pipe(&running->output[1], &error) < 0)
        return err_errno(err, NULL, "cannot make a pipe");
    AUTO_JSON cJSON *request = job_request("run", job);
    const int fds[] = {input < 0 ? empty : input, out, error, running->output[0],
                       running->output[1]};
    return channel_send(task, running->socket, request, fds, COUNT(fds), err);
}

int job_start(struct task *task, struct runtime *runtime, const char *id, const struct job *job,
              int input, struct running_job *running, struct err *err)
{
    int result = send_job(task, runtime, id, job, input, running, err);
    /* If a launch that was under way has failed, that is the cause. */
    return sandbox_await(runtime, err) < 0 ? -1 : result;
}

cJSON *job_receive(struct task *task, const struct running_job *running, int *terminal,
                   struct err *err)
{
    return channel_receive(task, running->socket, terminal, terminal ? 1 : 0, err);
}

int job_signal(const struct running_job *running, int signal, struct err *err)
{
    AUTO_JSON cJSON *message = json_object();
    json_add_integer(message, "signal", signal);
    return channel_send(NULL, running->socket, message, NULL, 0, err);
}

void job_close_output(struct running_job *running, size_t index)
{
    AUTO_JSON cJSON *message = json_object();
    json_add_bool(message, index == 0 ? "closeStdout" : "closeStderr", true);
    channel_send(NULL, running->socket, message, NULL, 0, &(struct err){0});
    fd_close(&running->output[index]);
}

void job_close(struct running_job *running)
{
    fd_close(&running->output[0]);
    fd_close(&running->output[1]);
    fd_close(&running->socket);
}

static int explain_file_failure(const struct job *job, enum init_step step, struct err *err)
{
    const char *path = job->argv.items[1];

    if (step == STEP_SPECIAL_FILE)
        return err_set(err, ERR_ARGUMENT, "Name a regular file.", "'%.300s' is a special file",
                       path);
    const char *hint = errno == ENOENT || errno == ENOTDIR
                           ? "List the directory to see what is there."
                       : errno == EISDIR ? "Name a file in it."
                                         : "Check the file and its directory with `ls -l`.";
    return err_errno(err, hint, "cannot %s '%.300s'", job->argv.items[0], path);
}

static int explain_exec_failure(const struct job *job, struct err *err)
{
    const char *hint = errno == ENOENT
                           ? "The image lacks that program, or its interpreter or loader."
                       : errno == E2BIG ? "Put long text in a file: one argument may have 128 KiB."
                                        : "Check that it is an executable file for this machine.";
    return err_errno(err, hint, "cannot run '%.300s'", job->argv.items[0]);
}

int job_check(const struct job *job, const cJSON *result, struct err *err)
{
    const cJSON *failure = json_get(result, "failure");
    if (!failure)
        return 0;
    enum init_step step = (enum init_step)json_integer(failure, "step", 0);
    errno = (int)json_integer(failure, "errno", 0);
    switch (step) {
    case STEP_FIND_USER:
        if (errno != ENOENT && errno != ENAMETOOLONG)
            return err_errno(err, NULL, "cannot read the sandbox's /etc/passwd or /etc/group");
        return err_set(err, ERR_ARGUMENT,
                       "Give --user a name from its /etc/passwd and /etc/group, or a number.",
                       "the image has no such user or group as '%.100s'",
                       json_string(failure, "user"));
    case STEP_BECOME_USER:
        return err_errno(
            err,
            "Ids above 65535 do not exist in a sandbox, and only 0 does without a range "
            "in /etc/subuid: see `cowfold doctor`.",
            "cannot become the user '%.100s'", json_string(failure, "user"));
    case STEP_WORKDIR:
        return err_errno(err, "Make the directory first, or choose another.",
                         "cannot enter the working directory '%.300s'",
                         job->workdir                      ? job->workdir
                         : json_string(failure, "workdir") ? json_string(failure, "workdir")
                                                           : WORKSPACE);
    case STEP_EXEC:
        return explain_exec_failure(job, err);
    case STEP_PATH_LEAVES:
        return err_set(err, ERR_POLICY,
                       "Use a path inside /workspace. A command can reach the rest.",
                       "the path '%.300s' leads outside /workspace",
                       job->file_helper ? job->argv.items[1] : job->workdir);
    case STEP_SPECIAL_FILE:
    case STEP_FILE:
        return job->file_helper ? explain_file_failure(job, step, err)
                                : explain_exec_failure(job, err);
    case STEP_TERMINAL:
        return err_errno(err, "Leave out --tty.", "cannot open a terminal in the sandbox");
    default:
        return err_errno(err, NULL, "cannot %s the command",
                         step == STEP_FORK ? "fork" : "confine");
    }
}
