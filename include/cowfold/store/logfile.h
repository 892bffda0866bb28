/* The output of a background process, or of a command that printed too much for its result:
 * sandboxes/<id>/logs/<name>. It is a ring that keeps the last LOGFILE_CAPACITY bytes, and its
 * writer holds a lock for as long as the process runs. A cursor counts bytes from the start. */
#pragma once

#include "cowfold/base/buf.h"
#include "cowfold/store/store.h"

#define LOGFILE_CAPACITY ((int64_t)16 << 20)
/* Finished logs of one sandbox, of processes and again of commands. The oldest make room. */
#define LOGFILE_KEPT 32
/* The main process's log is never one of those, and goes on from one start to the next. */
#define LOGFILE_MAIN "main-process"

/* What ended a process that did not exit by itself. Logs hold these numbers. */
enum logfile_killer {
    KILLER_NONE,
    KILLER_REQUEST,
    KILLER_MEMORY,
    KILLER_DISK,
    KILLER_SANDBOX, /* it stopped, or was restored */
    KILLER_TIMEOUT,
};

struct logfile_header {
    int64_t total;
    int64_t exit_code; /* -1 until there is one; the killer is in the upper half */
};

struct logfile {
    int fd;
    struct logfile_header header;
};

/* Whether this is the name of a command's log: "output-" and eight hexadecimal digits. */
bool logfile_is_of_command(const char *name);

/* Replaces any earlier log of that name. */
int logfile_create(struct task *task, const struct store *store, const char *id, const char *name,
                   struct logfile *log, struct err *err);

/* What does not fit on the disk is left out: a full disk must not stop a process's output. */
void logfile_append(struct logfile *log, const char *data, size_t length);

/* Records the exit. Children that it left may still append. */
void logfile_finish(struct logfile *log, int exit_code);
void logfile_finish_killed(struct logfile *log, int exit_code, enum logfile_killer killer);
void logfile_close(struct logfile *log);

struct logfile_page {
    struct buf data;
    int64_t start; /* past the cursor if the ring has moved on */
    int64_t total;
    bool running;
    int exit_code;
    enum logfile_killer killer;
};

#define AUTO_LOGFILE_PAGE AUTO(logfile_page_done)

void logfile_page_done(struct logfile_page *page);

/* Reads at most `most` bytes from `cursor`, which counts back from the end if it is negative. */
int logfile_read(const struct store *store, const char *id, const char *name, int64_t cursor,
                 size_t most, struct logfile_page *page, struct err *err);
/* The same in two steps, for a reader that must outlast the log's removal. */
int logfile_open(const struct store *store, const char *id, const char *name, struct err *err);
int logfile_read_fd(int fd, int64_t cursor, size_t most, struct logfile_page *page,
                    struct err *err);
