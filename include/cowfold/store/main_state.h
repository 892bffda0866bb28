/* What is known of a sandbox's main process. Its log says whether it runs and how it ended, and the
 * keeper writes the rest to sandboxes/<id>/main. So reading it needs no keeper. */
#pragma once

#include "cowfold/store/logfile.h"
#include "cowfold/store/record.h"

#define HEALTH_STARTING "starting"
#define HEALTH_GOOD "healthy"
#define HEALTH_BAD "unhealthy"

struct main_state {
    int64_t started; /* wall clock; 0 if it never has */
    int64_t finished;
    char *health;     /* one of the above, or NULL with no check */
    int64_t failures; /* in a row */
    cJSON *checks;    /* the last few, as Docker lists them: [{Start, End, ExitCode, Output}] */
    /* From the log. */
    bool running;
    int exit_code;
    enum logfile_killer killer;
};

#define AUTO_MAIN_STATE AUTO(main_state_done)

void main_state_done(struct main_state *state);
int main_state_write(const struct store *store, const char *id, const struct main_state *state,
                     struct err *err);
/* Leaves *state at zero for a sandbox with no main process, or one that has not been started. */
int main_state_read(const struct store *store, const struct record *record,
                    struct main_state *state, struct err *err);
