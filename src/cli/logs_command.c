/* cowfold logs. */
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>
#include <unistd.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/log.h"
#include "cowfold/base/text.h"
#include "cowfold/store/logfile.h"
#include "service.h"

#define FOLLOW_INTERVAL 50
#define TAIL_STEP (64 * KIB)

struct logs_flags {
    bool follow;
    bool timestamps;
    char *tail;
};

static const struct arg logs_args[] = {
    {ARG("follow", ARG_BOOL, struct logs_flags, follow), .letter = 'f',
     .help = "Go on until the process exits."},
    {ARG("tail", ARG_STRING, struct logs_flags, tail), .letter = 'n', .value = "N|all",
     .help = "Start this many lines before the end."},
    {ARG("timestamps", ARG_BOOL, struct logs_flags, timestamps), .letter = 't',
     .help = "Accepted for Docker's sake, with a warning: a log holds no times."},
    {0},
};

int cli_copy_log(int log, int64_t cursor, bool follow, struct err *err)
{
    for (int64_t end = -1;;) {
        AUTO_LOGFILE_PAGE struct logfile_page page = {0};
        if (logfile_read_fd(log, cursor, MIB, &page, err) < 0)
            return -1;
        if (fd_write_all(STDOUT_FILENO, page.data.data, page.data.length) < 0)
            return err_errno(err, "Check where the output goes.", "cannot write the log");
        cursor = page.start + (int64_t)page.data.length;
        end = end < 0 || follow ? page.total : end;
        /* After a crash of the host, a log may hold less than it says. */
        if ((cursor >= end || page.data.length == 0) && !(follow && page.running))
            return page.exit_code;
        if (page.data.length == 0)
            task_poll(NULL, NULL, 0, clock_deadline(FOLLOW_INTERVAL));
    }
}

/* Reads backwards from the end, until it has passed that many lines or all that is kept. */
static int pass_lines(int log, int64_t lines, int64_t *cursor, struct err *err)
{
    AUTO_LOGFILE_PAGE struct logfile_page end = {0};
    if (logfile_read_fd(log, INT64_MAX, 0, &end, err) < 0)
        return -1;
    *cursor = end.start;
    /* The last byte begins no line, whatever it is. */
    for (int64_t before = end.start - 1; lines > 0;) {
        AUTO_LOGFILE_PAGE struct logfile_page page = {0};
        const int64_t from = before > TAIL_STEP ? before - TAIL_STEP : 0;
        if (logfile_read_fd(log, from, TAIL_STEP, &page, err) < 0)
            return -1;
        const char *data = buf_text(&page.data);
        int64_t left = MIN((int64_t)page.data.length, before - page.start);
        for (const char *newline;
             lines > 0 && left > 0 && (newline = memrchr(data, '\n', (size_t)left)); lines--)
            left = newline - data;
        *cursor = page.start + (lines ? 0 : left + 1);
        if (from == 0 || page.start != from)
            break;
        before = from;
    }
    return 0;
}

static int find_tail(int log, const char *tail, int64_t *cursor, struct err *err)
{
    int64_t lines = -1;
    if (tail && strcasecmp(tail, "all") != 0 && !text_parse_integer(tail, &lines))
        return err_set(err, ERR_ARGUMENT, "Give a number of lines, or all.",
                       "--tail cannot be '%.40s'", tail);
    return lines < 0 ? 0 : pass_lines(log, lines, cursor, err);
}

static int logs(struct invocation *invocation, struct err *err)
{
    const struct logs_flags *flags = invocation->flags;
    const char *name = invocation->operands.items[1];
    AUTO_RUNTIME(runtime);
    AUTO_RECORD struct record record = {0};
    int64_t cursor = 0;
    if (cli_find_sandbox(invocation, invocation->operands.items[0], &runtime, &record, err) < 0)
        return -1;
    if (flags->timestamps)
        log_line(LOG_WARNING, "--timestamps has no effect: a log holds no times");
    AUTO_CLOSE int log = logfile_open(&runtime.store, record.id, name ? name : LOGFILE_MAIN, err);
    if (log < 0 && !name && err->code == ERR_NOT_FOUND) {
        /* One that is yet to be started has printed nothing. */
        if (record.settings.service.argv.count)
            return 0;
        snprintf(err->cause, sizeof err->cause,
                 "the sandbox has no main process, so name a PROCESS");
    }
    if (log < 0 || find_tail(log, flags->tail, &cursor, err) < 0)
        return -1;
    return cli_copy_log(log, cursor, flags->follow, err) < 0 ? -1 : 0;
}

const struct command logs_commands[] = {
    {.name = "logs",
     .operands = "SANDBOX [PROCESS]",
     .summary = "Print the output of the main process, or of one that exec -d or a tool began.",
     .flags = logs_args,
     .flags_size = sizeof(struct logs_flags),
     .min_operands = 1,
     .max_operands = 2,
     .run = logs},
    {0},
};
