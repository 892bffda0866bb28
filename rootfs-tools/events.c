#include "events.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cowfold/base/clock.h"
#include "cowfold/base/fd.h"

#define INTERVAL 100

static void emit(const cJSON *event)
{
    AUTO_FREE char *text = json_print(event);
    AUTO_FREE char *line = string_format("%s\n", text);
    fd_write_all(STDOUT_FILENO, line, strlen(line));
}

static void emit_progress(struct report *report)
{
    if (!report->title || clock_now() < report->next_due)
        return;
    report->next_due = clock_now() + INTERVAL;
    AUTO_JSON cJSON *event = json_object();
    json_add_string(event, "progress", report->title);
    json_add_integer(event, "fetched", report->progress.fetched);
    json_add_integer(event, "unpacked", report->progress.unpacked);
    json_add_integer(event, "total", report->progress.total);
    emit(event);
    if (report->shared >= 0 && lseek(report->shared, 0, SEEK_SET) == 0)
        fd_write_all(report->shared, &report->progress, sizeof report->progress);
}

void report_begin(struct report *report, const char *title, int64_t total, int64_t delay)
{
    pthread_mutex_lock(&report->lock);
    string_set(&report->title, title);
    report->progress = (struct progress){.total = total};
    report->next_due = clock_now() + delay;
    emit_progress(report);
    pthread_mutex_unlock(&report->lock);
}

void report_advance(struct report *report, int64_t fetched, int64_t unpacked)
{
    pthread_mutex_lock(&report->lock);
    report->progress.fetched += fetched;
    report->progress.unpacked += unpacked;
    emit_progress(report);
    pthread_mutex_unlock(&report->lock);
}

void report_set(struct report *report, const struct progress *progress)
{
    pthread_mutex_lock(&report->lock);
    report->progress = *progress;
    emit_progress(report);
    pthread_mutex_unlock(&report->lock);
}

void report_log(struct report *report, enum log_level level, const char *format, ...)
{
    char text[1536];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    AUTO_JSON cJSON *event = json_object();
    json_add_string(event, "log", text);
    json_add_integer(event, "level", level);
    pthread_mutex_lock(&report->lock);
    emit(event);
    pthread_mutex_unlock(&report->lock);
}

void report_end(struct report *report, const cJSON *entries, const struct err *err)
{
    AUTO_JSON cJSON *event = json_object();
    if (entries)
        json_add(event, "images", json_copy(entries));
    else
        json_add(event, "error", json_from_err(err));
    emit(event);
    string_set(&report->title, NULL);
}
