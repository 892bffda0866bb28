#include "cowfold/client/job.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/text.h"

/* The keeper gets no copy of the pipe's reading end, since a file helper leaves no process behind.
 */
static int start_on_line(struct task *task, struct runtime *runtime, const struct job *job,
                         int input, struct running_job *running, struct err *err)
{
    struct job_line *line = &running->line;
    if (text_equal(runtime->line.id, running->call.id)) {
        *line = runtime->line;
        runtime->line = (struct job_line)JOB_LINE_NONE;
    } else if ((line->none = fd_no_input()) < 0) {
        return err_errno(err, NULL, "cannot open /dev/null");
    } else if (fd_output_pipe(&line->output, &line->theirs) < 0) {
        return err_errno(err, NULL, "cannot make a pipe");
    }
    running->output[0] = fd_take(&line->output);
    const int fds[] = {input < 0 ? line->none : input, line->theirs, line->none, -1};
    if (line->socket >= 0) {
        if (call_start(task, &running->call, fd_take(&line->socket), job, fds, err) == 0)
            return 0;
        /* A keeper that has stopped since has heard nothing, and another may take its place. */
        if (err->number != EPIPE && err->number != ECONNRESET)
            return -1;
        call_close(&running->call);
    }
    return ask_start(task, runtime, &running->call, job, fds, err);
}

void job_keep_line(struct runtime *runtime, struct running_job *running)
{
    struct job_line *line = &runtime->line;
    job_line_close(line);
    *line = running->line;
    running->line = (struct job_line)JOB_LINE_NONE;
    line->socket = fd_take(&running->call.socket);
    line->output = fd_take(&running->output[0]);
    snprintf(line->id, sizeof line->id, "%s", running->call.id);
}

int job_start(struct task *task, struct runtime *runtime, const char *id, const struct job *job,
              int input, struct running_job *running, struct err *err)
{
    running->call = CALL(job->interpreter ? &request_evaluate : &request_run, &runtime->store, id);
    if (job->again)
        return start_on_line(task, runtime, job, input, running, err);
    AUTO_CLOSE int none = input < 0 ? fd_no_input() : -1;
    AUTO_CLOSE int out = -1;
    AUTO_CLOSE int error = -1;
    if (input < 0 && none < 0)
        return err_errno(err, NULL, "cannot open /dev/null");
    /* Any user inside may open it again, or run it if it is a helper program. */
    if ((input >= 0 && fchmod(input, 0777) < 0) || fd_output_pipe(&running->output[0], &out) < 0 ||
        fd_output_pipe(&running->output[1], &error) < 0)
        return err_errno(err, NULL, "cannot make a pipe");
    const int fds[] = {input < 0 ? none : input, out, error, running->output[0],
                       running->output[1]};
    return ask_start(task, runtime, &running->call, job, fds, err);
}

int job_receive(struct task *task, struct running_job *running, struct job_result *result,
                int *terminal, struct err *err)
{
    job_result_done(result);
    *result = (struct job_result){.exit_code = EXIT_OURS};
    return call_receive(task, &running->call, result, terminal, err);
}

int job_signal(struct running_job *running, int signal, struct err *err)
{
    return call_send(&running->call, job_control_fields, &(struct job_control){.signal = signal},
                     err);
}

void job_resize(struct running_job *running, uint16_t rows, uint16_t columns)
{
    const struct job_control control = {.rows = rows, .columns = columns};
    call_send(&running->call, job_control_fields, &control, &(struct err){0});
}

void job_close_output(struct running_job *running, size_t index)
{
    const struct job_control control = {.close_stdout = index == 0, .close_stderr = index == 1};
    call_send(&running->call, job_control_fields, &control, &(struct err){0});
    fd_close(&running->output[index]);
}

void job_close(struct running_job *running)
{
    fd_close(&running->output[0]);
    fd_close(&running->output[1]);
    job_line_close(&running->line);
    call_close(&running->call);
}

int job_note_files(struct task *task, struct runtime *runtime, const char *id, struct err *err)
{
    AUTO_CLOSE int file = memfd_create("files", MFD_CLOEXEC);
    if (file < 0)
        return err_errno(err, NULL, "cannot keep the list of files");
    return ask_fs_diff(task, runtime, id, NULL, &file, NULL, err) < 0 ? -1 : fd_take(&file);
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
                           ? "The image lacks that program, or its interpreter or loader. A script "
                             "with CRLF line ends fails in this way too."
                       : errno == E2BIG ? "Put long text in a file: one argument may have 128 KiB."
                                        : "Check that it is an executable file for this machine.";
    return err_errno(err, hint, "cannot run '%.300s'", job->argv.items[0]);
}

const char *job_explain_exit(int64_t exit_code)
{
    return exit_code != 128 + SIGSYS
               ? NULL
               : "status 159 is SIGSYS, which kills a 32-bit program: a sandbox runs only programs "
                 "for the machine's native ABI";
}

int job_check(const struct job *job, const struct job_result *result, struct err *err)
{
    const struct job_failure *failure = &result->failure;
    if (!failure->step && !failure->error)
        return 0;
    enum init_step step = (enum init_step)failure->step;
    errno = (int)failure->error;
    switch (step) {
    case STEP_FIND_USER:
        if (errno != ENOENT && errno != ENAMETOOLONG)
            return err_errno(err, NULL, "cannot read the sandbox's /etc/passwd or /etc/group");
        return err_set(err, ERR_ARGUMENT,
                       "Give --user a name from its /etc/passwd and /etc/group, or a number.",
                       "the image has no such user or group as '%.100s'", failure->user);
    case STEP_FIND_GROUP:
        return err_errno(err,
                         "Give --group-add a name from the image's /etc/group, or a number below "
                         "65536.",
                         "cannot find a group of --group-add");
    case STEP_BECOME_USER:
        return err_errno(
            err,
            "Ids above 65535 do not exist in a sandbox, and only 0 does without a range in "
            "/etc/subuid, except for one that owns a writable volume or the project: see USERS in "
            "cowfold(1).",
            "cannot become the user '%.100s'", failure->user);
    case STEP_WORKDIR:
        return err_errno(err, "Make the directory first, or choose another.",
                         "cannot enter the working directory '%.300s'",
                         job->workdir       ? job->workdir
                         : failure->workdir ? failure->workdir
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
