/* The progress of a pull on stderr: bars on a terminal, and plain lines anywhere else. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "cowfold/base/memory.h"

/* The zero value has shown nothing yet. */
struct progress_bar {
    bool has_bars;
    int64_t next_line; /* when another plain line is due */
};

#define AUTO_PROGRESS_BAR AUTO(progress_bar_clear)

void progress_bar_show(struct progress_bar *bars, const char *title, int64_t fetched,
                       int64_t unpacked, int64_t total);

/* Takes the bars off the screen, to make way for other output. */
void progress_bar_clear(struct progress_bar *bars);
