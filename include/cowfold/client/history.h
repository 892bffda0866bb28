/* What a sandbox has done over all of its starts: its log of steps, and what its keeper knows. */
#pragma once

#include "cowfold/client/ask.h"

struct history {
    cJSON *steps;            /* each command that has ended, as cowfold-ci(7) describes it */
    cJSON *connections;      /* as net_journal_list gives them */
    struct job_result worst; /* the first exit code that was not 0, and every limit that was hit */
    struct usage usage;      /* the highest of each count */
    bool whole;              /* no step or connection is missing, as after a crash */
};

/* Starts the sandbox if it is stopped. */
int history_read(struct runtime *runtime, const char *id, struct history *history, struct err *err);
void history_done(struct history *history);
