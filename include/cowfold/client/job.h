/* The front's side of a command or a file helper. The front makes the pipes and reads them itself,
 * so output never passes through the keeper. */
#pragma once

#include "cowfold/client/sandbox.h"

#define EXIT_TIMEOUT 124
#define EXIT_OURS 125

/* How long output may go on arriving after the command's exit, from a child that it left behind. */
#define JOB_LINGER 20

struct job {
    struct strv argv;
    struct strv env; /* added to the sandbox's */
    char *user;      /* NULL for the sandbox's */
    char *workdir;   /* NULL for the sandbox's; a relative one starts there */
    bool make_workdir;
    bool workdir_in_workspace; /* refuse it if a link leads it outside */
    int64_t timeout;
    bool file_helper; /* argv is one of the operations in init.h */
    bool last; /* the result may say "retired": the sandbox has gone with it, as if destroyed */
    bool terminal;
    int64_t rows;
    int64_t columns;
};

#define AUTO_JOB AUTO(job_done)

extern const struct arg job_fields[];

void job_done(struct job *job);

/* A request for the keeper's `op` that describes the job. */
cJSON *job_request(const char *op, const struct job *job);

/* Closing it before the result has come kills everything that the job started. */
struct running_job {
    int socket;
    int output[2]; /* stdout and stderr; non-blocking */
};

#define AUTO_RUNNING_JOB(name) AUTO(job_close) struct running_job name = {-1, {-1, -1}}

/* `input` is a pipe or a sealed memfd that the caller made, or -1 for end of file. */
int job_start(struct task *task, struct runtime *runtime, const char *id, const struct job *job,
              int input, struct running_job *running, struct err *err);

/* Receives the keeper's next message. It has either `opened`, with a terminal's master in
 * *terminal, or `exitCode`, and then any of `timedOut`, `oomKilled`, `diskExceeded`, `ended`,
 * `failure`, `residentBytes` and `deniedConnections`. */
cJSON *job_receive(struct task *task, const struct running_job *running, int *terminal,
                   struct err *err);

int job_signal(const struct running_job *running, int signal, struct err *err);

/* Nobody wants this output any more, so the job's next write to it fails, as on any pipe. */
void job_close_output(struct running_job *running, size_t index);
void job_close(struct running_job *running);

/* If a result says that the job never ran or its file operation failed, words that. */
int job_check(const struct job *job, const cJSON *result, struct err *err);
