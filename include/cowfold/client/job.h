#pragma once
/* The front's side of a command or a file helper. The front makes the pipes and reads them itself,
 * so output never passes through the keeper. */

#include "cowfold/client/ask.h"
#include "cowfold/proto/init_protocol.h"

/* How long output may go on arriving after the command's exit, from a child that it left behind. */
#define JOB_LINGER 20

/* Closing it before the result has come kills everything that the job started. */
struct running_job {
    struct call call;
    int output[2];        /* stdout and stderr; non-blocking */
    struct job_line line; /* for a job with `again`: what is not in use above */
};

#define AUTO_RUNNING_JOB(name)                                                                     \
    AUTO(job_close) struct running_job name = {CALL(NULL, NULL, NULL), {-1, -1}, JOB_LINE_NONE}
#define AUTO_JOB_RESULT AUTO(job_result_done)

/* `input` is a pipe or a sealed memfd that the caller made, or -1 for end of file. A file helper's
 * job may say `again`: it then has no stderr, and its stdout never ends but is whole by the result.
 */
int job_start(struct task *task, struct runtime *runtime, const char *id, const struct job *job,
              int input, struct running_job *running, struct err *err);

/* Receives the keeper's next message: the result, or one that is `opened`, with a terminal's master
 * in *terminal. */
int job_receive(struct task *task, struct running_job *running, struct job_result *result,
                int *terminal, struct err *err);

/* After a result that says `again`, once all the output has been read: keeps the connection and the
 * pipe for the next such job. */
void job_keep_line(struct runtime *runtime, struct running_job *running);

int job_signal(struct running_job *running, int signal, struct err *err);

/* For a terminal that came as a socket. */
void job_resize(struct running_job *running, uint16_t rows, uint16_t columns);

/* Nobody wants this output any more, so the job's next write to it fails, as on any pipe. */
void job_close_output(struct running_job *running, size_t index);
void job_close(struct running_job *running);

/* What an exit code says that the command could not, or NULL. */
const char *job_explain_exit(int64_t exit_code);

/* If a result says that the job never ran or its file operation failed, words that. */
int job_check(const struct job *job, const struct job_result *result, struct err *err);

/* Notes the sandbox's files for a later ask_fs_diff, in the memfd that it returns. */
int job_note_files(struct task *task, struct runtime *runtime, const char *id, struct err *err);
