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
int files_choose_workdir(const struct tool_call *call, const char *workdir, struct job *job,
                         struct err *err);

/* Runs one of init's file operations (init.h) on `path`, with `more` arguments after it. */
int files_run(const struct tool_call *call, const char *id, const char *operation, const char *path,
              const struct strv *more, struct capture *capture, struct err *err);

/* Fails, saying why, unless the helper ran to its end. */
int files_check_exit(const struct capture *capture, const char *operation, const char *path,
                     struct err *err);

/* Reads at most `most` bytes, starting `lines` lines after `byte`. */
int files_read(const struct tool_call *call, const char *id, const char *path, int64_t byte,
               int64_t lines, size_t most, struct init_read_header *header, struct buf *data,
               struct err *err);

/* A call's turn to write files in a sandbox, which lasts until files_end_turn. */
struct files_turn {
    const struct tool_call *call;
    const char *id; /* borrowed; NULL until it is our turn */
};

#define AUTO_FILES_TURN(name) AUTO(files_end_turn) struct files_turn name = {0}
int files_await_turn(const struct tool_call *call, const char *id, struct files_turn *turn,
                     struct err *err);
void files_end_turn(struct files_turn *turn);

/* With `original`, which may be NULL, fails if the file no longer has those bytes. */
int files_write(const struct files_turn *turn, const char *path, const struct buf *bytes,
                bool append, const struct buf *original, struct err *err);
