#include "cowfold/base/log.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cowfold/base/clock.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/text.h"

static struct {
    enum log_level level;
    int file;
} logger = {LOG_NOTICE, -1};

int log_open(const char *level, const char *file, struct err *err)
{
    static const char *const names[] = {
        [LOG_ERROR] = "error", [LOG_NOTICE] = "warn", [LOG_INFO] = "info", [LOG_DEBUG] = "debug"};
    for (size_t i = 0; i < COUNT(names); i++)
        if (level && text_equal(level, names[i]))
            logger.level = (enum log_level)i;
    if (!file)
        return 0;
    logger.file = open(file, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOCTTY, 0600);
    if (logger.file < 0)
        return err_errno(err, "Give --log-file a path that you can write.",
                         "cannot open the log file '%s'", file);
    return 0;
}

void log_adopt(enum log_level level, int file)
{
    logger.level = level;
    logger.file = file;
}

enum log_level log_threshold(void)
{
    return logger.level;
}

int log_file_fd(void)
{
    return logger.file;
}

static void emit(int fd, const char *label, const char *text)
{
    AUTO_FREE char *printable = text_printable(text);
    AUTO_BUF struct buf line = {0};
    if (fd == logger.file) {
        AUTO_FREE char *now = clock_iso8601(clock_wall());
        buf_format(&line, "%s cowfold[%d]: ", now, getpid());
    } else {
        buf_add_string(&line, "cowfold: ");
    }
    buf_format(&line, "%s%s\n", label, printable);
    fd_write_all(fd, line.data, line.length);
}

void log_line(enum log_level level, const char *format, ...)
{
    static const char *const labels[] = {"", "warning: ", "", "", "debug: "};
    if (level > logger.level)
        return;
    char text[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    emit(logger.file >= 0 ? logger.file : STDERR_FILENO, labels[level], text);
}

void log_err(const struct err *err)
{
    log_line(LOG_WARNING, "%s. %s", err->cause, err->hint);
}

void log_fatal(const struct err *err)
{
    const int targets[] = {STDERR_FILENO, logger.file};
    for (size_t i = 0; i < COUNT(targets) && targets[i] >= 0; i++) {
        emit(targets[i], "", err->cause);
        emit(targets[i], "hint: ", err->hint);
    }
}
