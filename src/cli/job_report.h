/* The CI options of `run`: what a job did, and whether it kept to what it was allowed.
 * cowfold-ci(7) describes the report. */
#pragma once

#include "artifacts.h"
#include "cowfold/client/history.h"

struct job_report_settings {
    char *report;
    struct strv apply;
    struct strv artifacts;
    struct strv only_write;
    bool fail_on_denied;
    struct strv allow_from;
};

extern const struct arg job_report_args[];

/* Before the network's settings are resolved: adds the rules of each --allow-from. */
int job_report_allow_from(const struct job_report_settings *asked, struct net_settings *network,
                          struct strv *warnings, struct err *err);

/* Tidies the globs, and refuses options that a sandbox with these settings could not honour. */
int job_report_check(struct job_report_settings *asked, const struct settings *settings,
                     struct err *err);

struct job_report {
    const struct job_report_settings *asked;
    int dir; /* the report's, or -1 */
    cJSON *document;
    struct artifacts artifacts;
    /* Of the job, once it has started. */
    struct runtime *runtime;
    const struct record *record;
    char *workdir;
    struct strv
        lasting; /* the writable binds and caches, which even in /tmp are no scratch space */
    int files;   /* see job_note_files; -1 for changes since the sandbox was made */
    int64_t started;
    bool unapplied; /* the job succeeded, but not all that --apply names reached the host */
};

#define AUTO_JOB_REPORT(name)                                                                      \
    AUTO(job_report_done) struct job_report name = {.dir = -1, .files = -1}

/* Refuses a report or an artifact that could not be written. */
int job_report_open(struct job_report *job_report, const struct job_report_settings *asked,
                    struct err *err);
void job_report_done(struct job_report *job_report);

/* Call it just before the job. `runtime` and `record` must last until job_report_settle. */
int job_report_start(struct job_report *job_report, struct runtime *runtime,
                     const struct record *record, const struct job *job, struct err *err);

/* Once the job has ended with `result` (job.h): kills what it left running, gathers the evidence,
 * applies changes and copies the artifacts. Fails if the job strayed, if that cannot be known, or
 * if a file did not reach the host. Without CI options it does nothing. */
int job_report_settle(struct job_report *job_report, const struct job_result *result,
                      struct err *err);

/* Fills the document for a sandbox that has run any number of jobs since it was made, and kills
 * nothing. Fails as job_report_settle does. */
int job_report_survey(struct job_report *job_report, struct runtime *runtime,
                      const struct record *record, const struct history *history, struct err *err);

/* The whole report, with our exit status. `failure` may be NULL. */
cJSON *job_report_finish(struct job_report *job_report, int status, const struct err *failure);

/* Writes the report, if one was asked for, with our exit status. `failure` may be NULL. */
int job_report_write(struct job_report *job_report, int status, const struct err *failure,
                     struct err *err);

/* The verdict on the changes that no glob covers  and on the report's connections. A
 * list that is absent or cut short fails its guard. Adds `strays` to the report. */
int job_report_judge(const struct job_report_settings *asked,
                     const struct fs_diff_reply *unexpected, cJSON *report, struct err *err);
