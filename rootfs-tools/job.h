/* One run of cowfold-image: what it was asked, and what it works with. */
#pragma once

#include "cowfold/pull_settings.h"
#include "cowfold/store.h"
#include "report.h"

struct job {
    struct store store;
    struct pull_settings settings; /* with the limits filled in */
    char *platform;                /* the one asked for, or this machine's */
    int64_t patience;
    bool public_only;
    struct report report;
    int staging; /* our locked directory under tmp/, where layers are until they are whole */
    char *staging_path;
    int unpacker; /* a socket: see unpacker.h */
    pid_t unpacker_pid;
    int claims; /* see job_claim */
    int layers; /* the store's layers/, locked against sweeping */
};

/* Prepares to store images. This forks, so it comes before any thread, and before any secret is
 * read. job_done then removes all that was not stored. */
int job_prepare(struct job *job, struct err *err);
void job_done(struct job *job);

/* Waits until no other job claims `key`, showing that one's progress, and claims it for as long as
 * this job lasts. Returns 1 if it had to wait. */
int job_claim(struct job *job, const char *key, struct err *err);
void job_release(struct job *job, const char *key);

/* A file on the store's disk that has no name. */
int job_spool(const struct job *job, struct err *err);
