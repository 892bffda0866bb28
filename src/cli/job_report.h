/* The CI options of `run`: what a job did, and whether it kept to what it was allowed.
 * cowfold-ci(7) describes the report. */
#pragma once

#include "cowfold/client/job.h"

struct receipt_settings {
    char *report;
    struct strv apply;
    struct strv only_write;
    bool fail_on_denied;
    struct strv allow_from;
};

extern const struct arg receipt_args[];

/* Before the network's settings are resolved: adds the rules of each --allow-from. */
int receipt_allow_from(const struct receipt_settings *asked, struct net_settings *network,
                       struct strv *warnings, struct err *err);

/* Tidies the globs, and refuses options that a sandbox with these settings could not honour. */
int receipt_check(struct receipt_settings *asked, const struct settings *settings, struct err *err);

struct receipt {
    const struct receipt_settings *asked;
    int dir; /* the report's, or -1 */
    cJSON *report;
    /* Of the job, once it has started. */
    struct runtime *runtime;
    const char *id;
    char *workdir;
    struct strv lasting; /* the mounts in /tmp, which are no scratch space */
    int inventory;
    int64_t started;
};

#define AUTO_RECEIPT(name) AUTO(receipt_done) struct receipt name = {.dir = -1, .inventory = -1}

/* Refuses a report that could not be written. */
int receipt_open(struct receipt *receipt, const struct receipt_settings *asked, struct err *err);
void receipt_done(struct receipt *receipt);

/* Call it just before the job. `runtime` and `record` must last until receipt_settle. */
int receipt_start(struct receipt *receipt, struct runtime *runtime, const struct record *record,
                  const struct job *job, struct err *err);

/* Once the job has ended with `result` (job.h): kills what it left running, gathers the evidence,
 * and applies the artefacts. Fails if the job strayed, if that cannot be known, or if an artefact
 * was refused. Without CI options it does nothing. */
int receipt_settle(struct receipt *receipt, const cJSON *result, struct err *err);

/* Writes the report, if one was asked for, with our exit status. `failure` may be NULL. */
int receipt_write(struct receipt *receipt, int status, const struct err *failure, struct err *err);

/* The verdict on the changes that no glob covers (inventory.h) and on the report's connections. A
 * list that is absent or cut short fails its guard. Adds `strays` to the report. */
int receipt_judge(const struct receipt_settings *asked, const cJSON *unexpected, cJSON *report,
                  struct err *err);
