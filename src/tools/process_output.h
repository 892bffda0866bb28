/* A log as a model reads it: waiting for something to appear, and one page of readable text. */
#pragma once

#include "capture.h"
#include "cowfold/client/background.h"

struct output_query {
    const char *id;
    const char *name;
    int64_t cursor;
    int64_t tail; /* lines; 0 for a page from the cursor on */
    /* A wait ends at the deadline, at the exit, or on seeing `until`. Without that, and unless it
     * is `to_exit`, it ends when something has been printed and nothing more for a moment. */
    int64_t deadline;
    const char *until;
    bool to_exit;
    const char *echo; /* input that a terminal will repeat, which ends no wait; or NULL */
};

/* Adds `matched` to the result if there is an `until`. */
int output_await(struct tool_call *call, const struct output_query *query, struct err *err);

/* Adds `output`, `cursor`, `more`, any `skippedBytes`, and what output_report_state does. */
int output_report(struct tool_call *call, const struct output_query *query, struct err *err);

/* Adds `running`, and any `exitCode` and `killed`. */
void output_report_state(struct tool_call *call, const struct logfile_page *page);
