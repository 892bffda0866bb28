/* The logger. Lines go to stderr or a file, never stdout, and are made printable first. */
#pragma once

#include "cowfold/base/err.h"

enum log_level {
    LOG_ERROR,
    LOG_WARNING,
    LOG_NOTICE, /* shown with the warnings, but with no label */
    LOG_INFO,
    LOG_DEBUG,
};

/* `level` is error, warn, info or debug. NULL keeps the default: warn, and stderr. */
int log_open(const char *level, const char *file, struct err *err);

/* The log file's descriptor, or -1 when lines go to stderr. */
int log_file_fd(void);
enum log_level log_threshold(void);
/* Logs as the process does that gave those two. */
void log_adopt(enum log_level level, int file);

PRINTF(2) void log_line(enum log_level level, const char *format, ...);

/* Logs an error that nobody is waiting for, as a warning. */
void log_err(const struct err *err);

/* Shows a front's fatal error, cause and hint, on stderr and in the log file. */
void log_fatal(const struct err *err);
