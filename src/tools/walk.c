#include "walk.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cowfold/base/text.h"
#include "files.h"

int walk_run(const struct tool_call *call, const char *id, const struct walk_order *order,
             struct capture *capture, struct err *err)
{
    AUTO_JOB struct job job = {.workdir = string_copy(WORKSPACE), .timeout = CAPTURE_TIMEOUT};
    STRV_ADD(&job.argv, "/proc/self/fd/0", order->path);
    const int64_t numbers[] = {order->flags, order->depth, order->most, order->context};
    for (size_t i = 0; i < COUNT(numbers); i++)
        strv_format(&job.argv, "%" PRId64, numbers[i]);
    strv_add(&job.argv, order->pattern ? order->pattern : "");
    if (order->globs)
        strv_add_all(&job.argv, order->globs);
    capture->helper = SEARCH_PROGRAM;
    capture->cut = true;
    if (capture_run(call, id, &job, capture, err) < 0)
        return -1;
    const char *cause = buf_text(&capture->err);
    if (capture->exit_code == SEARCH_FAILED && strlen(cause) < capture->err.length)
        return err_set(err, ERR_ARGUMENT, cause + strlen(cause) + 1, "%s", cause);
    return files_check_exit(capture, order->pattern ? "search" : "list", order->path, err);
}

bool walk_overran(const struct capture *capture)
{
    return (capture->result.timed_out || capture->result.oom_killed) && capture->out.length > 0;
}

bool walk_next(const struct buf *output, struct walk_record *record)
{
    const char *end = buf_text(output) + output->length;
    const char *at = record->text ? record->text + strlen(record->text) + 1 : buf_text(output);
    char *after;
    if (at >= end || at + strlen(at) >= end)
        return false;
    record->type = *at;
    record->number = strtoll(at + (*at != '\0'), &after, 10);
    record->text = after + (*after == ' ');
    return true;
}

void walk_add_path(cJSON *row, const char *dir, const char *path)
{
    AUTO_FREE char *whole = text_equal(dir, ".")
                                ? string_copy(path)
                                : string_format("%s%s%s", dir, *path ? "/" : "", path);
    /* JSON cannot hold other bytes, and escapes at least tell such names apart. */
    json_add_owned(row, "path",
                   text_is_utf8(whole, strlen(whole)) ? TAKE(whole) : text_printable(whole));
}

void walk_add_skipped(cJSON *result, const struct walk_record *record)
{
    const char *key = record->type == RECORD_IGNORED  ? "skippedIgnored"
                      : record->type == RECORD_BINARY ? "skippedBinary"
                                                      : NULL;
    if (key && record->number > 0 && !json_get(result, key))
        json_add_integer(result, key, record->number);
}
