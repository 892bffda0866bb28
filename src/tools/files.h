/* What the tools that take a path share. */
#pragma once

#include "capture.h"
#include "cowfold/proto/init_protocol.h"

#define PATH_ARG(owner)                                                                            \
    {                                                                                              \
        ARG("path", ARG_STRING, owner, path), .flags = ARG_REQUIRED,                               \
                                              .help = "Relative to /workspace."                    \
    }

/* The path relative to /workspace, or "." for that itself. Refuses one that leaves it. Links are
 * judged later, inside the sandbox. */
char *files_check_path(const char *path, struct err *err);

/* Sets the job's directory to a call's `workingDir`, unless that is NULL. */
int files_choose_workdir(const char *workdir, struct job *job, struct err *err);

/* Runs one of init's file operations (init.h) on `path`, with `more` arguments after it. */
int files_run(const struct tool_call *call, const char *id, const char *operation, const char *path,
              const struct strv *more, struct capture *capture, struct err *err);

/* Reads at most `most` bytes, starting `lines` lines after `byte`. */
int files_read(const struct tool_call *call, const char *id, const char *path, int64_t byte,
               int64_t lines, size_t most, struct init_read_header *header, struct buf *data,
               struct err *err);
