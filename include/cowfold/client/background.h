#pragma once
/* The front's side of a named process, whose log and input the keeper holds. To resize its terminal
 * or stop it, use ask_resize and ask_stop_process. */

#include "cowfold/client/ask.h"
#include "cowfold/store/logfile.h"

/* The job has a name, and may have `open_input` or `terminal`. A terminal with no size gets 24 rows
 * of 200 columns. */
int background_start(struct task *task, struct runtime *runtime, const char *id,
                     const struct job *job, struct err *err);

/* Returns once the process's input has taken every byte, or the request has timed out. The bytes of
 * two calls are never mixed. `reply` may be NULL. */
int background_write(struct task *task, struct runtime *runtime, const char *id,
                     const struct input_request *request, const char *data, size_t length,
                     struct input_reply *reply, struct err *err);

/* As logfile_read, and replaces *page. If there is nothing past `cursor` and the process runs, it
 * first waits for output, the exit or `deadline`. A deadline of 0 has always passed. */
int background_read(struct task *task, struct runtime *runtime, const char *id, const char *name,
                    int64_t cursor, size_t most, int64_t deadline, struct logfile_page *page,
                    struct err *err);

/* Why a process ended, if it did not just exit, as words that follow "it was killed"; or NULL. */
char *background_explain_end(const struct logfile_page *page);
