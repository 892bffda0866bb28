/* The progress of a pull on stderr: bars on a terminal, and plain lines anywhere else. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "cowfold/base/memory.h"

/* The zero value has shown nothing yet. */
struct meter {
    bool has_bars;
    int64_t next_line; /* when another plain line is due */
};

#define AUTO_METER AUTO(meter_clear)

void meter_show(struct meter *meter, const char *title, int64_t fetched, int64_t unpacked,
                int64_t total);

/* Takes the bars off the screen, to make way for other output. */
void meter_clear(struct meter *meter);
