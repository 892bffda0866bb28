#pragma once
/* The progress of a pull or a push on stderr: bars on a terminal, and plain lines anywhere else. */

#include "cowfold/client/pull.h"

/* The zero value has shown nothing yet. */
struct progress_bar {
    int rows;          /* on the screen */
    int64_t next_line; /* when another plain line is due */
};

/* A pull's listener. With no progress, takes the bars off the screen to make way for other output.
 */
void progress_bar_show(void *bars, const struct pull_progress *progress);
