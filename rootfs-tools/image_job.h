/* One run of cowfold-image: what it was asked, and what it works with. */
#pragma once

#include "cowfold/spec/pull_settings.h"
#include "cowfold/store/store.h"
#include "events.h"

#define FOREIGN_HINT                                                                               \
    "Use an image for this architecture. --platform stores another, which cannot run."

struct image_job {
    struct store store;
    struct pull_settings settings; /* with the limits filled in */
    char *platform;                /* the one asked for, or this machine's */
    int64_t deadline; /* or 0: for a first answer, and for pauses until the layers are reached */
    bool public_only;
    struct events events;
    int staging; /* our locked directory under tmp/, where layers are until they are whole */
    char *staging_path;
    int unpacker; /* a socket: see unpacker.h */
    pid_t unpacker_pid;
    int claims; /* see image_job_claim */
    int layers; /* the store's layers/, locked against sweeping */
};

/* Prepares to store images. This forks, so it comes before any thread, and before any secret is
 * read. image_job_done then removes all that was not stored. */
int image_job_prepare(struct image_job *job, struct err *err);
void image_job_done(struct image_job *job);

/* Waits until no other job claims `key`, showing that one's progress, and claims it for as long
 * as this job lasts. */
int image_job_claim(struct image_job *job, const char *key, struct err *err);
void image_job_release(struct image_job *job, const char *key);

/* Fails unless an image for this platform is what was asked for. */
int image_job_check_platform(const struct image_job *job, const char *platform, struct err *err);

/* A file on the store's disk that has no name. */
int image_job_spool(const struct image_job *job, struct err *err);
int image_job_spool_text(const struct image_job *job, const char *text, struct err *err);
