#include "events.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cowfold/base/clock.h"
#include "cowfold/base/fd.h"

#define INTERVAL 100
#define TRANSFER_DELAY 200 /* most blobs are through by then */

static void emit(const cJSON *event)
{
    AUTO_FREE char *text = json_print(event);
    AUTO_FREE char *line = string_format("%s\n", text);
    fd_write_all(STDOUT_FILENO, line, strlen(line));
}

static void emit_progress(struct events *events)
{
    if (!events->title || clock_now() < events->next_due)
        return;
    events->next_due = clock_now() + INTERVAL;
    AUTO_JSON cJSON *event = json_object();
    json_add_string(event, "progress", events->title);
    json_add_string(event, "verb", events->verb);
    json_add_integer(event, "fetched", events->progress.fetched);
    json_add_integer(event, "unpacked", events->progress.unpacked);
    json_add_integer(event, "total", events->progress.total);
    emit(event);
    if (events->shared >= 0 && lseek(events->shared, 0, SEEK_SET) == 0)
        fd_write_all(events->shared, &events->progress, sizeof events->progress);
}

static void begin(struct events *events, const char *title, const char *verb, int64_t total,
                  int64_t delay)
{
    pthread_mutex_lock(&events->lock);
    string_set(&events->title, title);
    events->verb = verb;
    events->progress = (struct progress){.total = total};
    events->next_due = clock_now() + delay;
    emit_progress(events);
    pthread_mutex_unlock(&events->lock);
}

void events_begin_progress(struct events *events, const char *title, int64_t total, int64_t delay)
{
    begin(events, title, NULL, total, delay);
}

void events_begin_transfer(struct events *events, const char *title, const char *verb,
                           int64_t total)
{
    begin(events, title, verb, total, TRANSFER_DELAY);
}

void events_set_done(struct events *events, int64_t bytes)
{
    pthread_mutex_lock(&events->lock);
    events->progress.fetched = bytes;
    emit_progress(events);
    pthread_mutex_unlock(&events->lock);
}

void events_step(struct events *events, const char *text)
{
    AUTO_JSON cJSON *event = json_object();
    json_add_string(event, "step", text);
    pthread_mutex_lock(&events->lock);
    emit(event);
    pthread_mutex_unlock(&events->lock);
}

void events_add_progress(struct events *events, int64_t fetched, int64_t unpacked)
{
    pthread_mutex_lock(&events->lock);
    events->progress.fetched += fetched;
    events->progress.unpacked += unpacked;
    emit_progress(events);
    pthread_mutex_unlock(&events->lock);
}

void events_set_progress(struct events *events, const struct progress *progress)
{
    pthread_mutex_lock(&events->lock);
    events->progress = *progress;
    emit_progress(events);
    pthread_mutex_unlock(&events->lock);
}

void events_log(struct events *events, enum log_level level, const char *format, ...)
{
    char text[1536];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    AUTO_JSON cJSON *event = json_object();
    json_add_string(event, "log", text);
    json_add_integer(event, "level", level);
    pthread_mutex_lock(&events->lock);
    emit(event);
    pthread_mutex_unlock(&events->lock);
}

void events_end(struct events *events, const cJSON *entries, const struct err *err)
{
    AUTO_JSON cJSON *event = json_object();
    if (entries)
        json_add(event, "images", json_copy(entries));
    else
        json_add(event, "error", json_from_err(err));
    emit(event);
    string_set(&events->title, NULL);
}
