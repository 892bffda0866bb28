#include "process_output.h"

#include <inttypes.h>
#include <string.h>

#include "cowfold/base/plain_text.h"
#include "cowfold/base/text.h"
#include "cowfold/tools/result.h"

/* Of the log at once. It is more than a page, which a progress bar may fill many times over. */
#define WINDOW ((size_t)256 << 10)
#define QUIET_TIME 200

static int read_window(struct tool_call *call, const struct output_query *query, int64_t cursor,
                       int64_t deadline, struct logfile_page *page, struct err *err)
{
    if (background_read(call->task, &call->session->runtime, query->id, query->name, cursor, WINDOW,
                        deadline, page, err) < 0)
        return -1;
    if (query->cursor > page->total)
        return err_set(
            err, ERR_ARGUMENT, "A process that is started again has a new log: pass no cursor.",
            "the cursor %" PRId64 " is past the end of '%s'", query->cursor, query->name);
    return 0;
}

static int64_t end_of(const struct logfile_page *page)
{
    return page->start + (int64_t)page->data.length;
}

static bool is_final(const struct logfile_page *page)
{
    return !page->running && end_of(page) == page->total;
}

/* Drops the lines of `seen` that only repeat the input. Returns whether the rest may yet do so. */
static bool drop_echo(struct buf *seen, const char **echo)
{
    while (**echo) {
        size_t line = strcspn(*echo, "\n");
        line += (*echo)[line] == '\n';
        if (memcmp(buf_text(seen), *echo, seen->length < line ? seen->length : line) != 0)
            break;
        if (seen->length < line)
            return true;
        buf_drop_front(seen, line);
        *echo += line;
    }
    *echo = "";
    return false;
}

/* Keeps only as much of `seen` as could be the start of a later match. */
static bool has_appeared(struct buf *seen, const char *until)
{
    size_t length = strlen(until);
    if (memmem(buf_text(seen), seen->length, until, length))
        return true;
    if (seen->length >= length)
        buf_drop_front(seen, seen->length - length + 1);
    return false;
}

int output_await(struct tool_call *call, const struct output_query *query, struct err *err)
{
    AUTO_LOGFILE_PAGE struct logfile_page page = {0};
    AUTO_BUF struct buf unread = {0};
    AUTO_BUF struct buf seen = {0};
    const char *echo = query->echo ? query->echo : "";
    int64_t deadline = query->deadline;
    int64_t last = INT64_MAX; /* the end of the log when the time was up */
    bool matched = false;
    for (int64_t cursor = query->cursor; !matched && cursor < last; cursor = end_of(&page)) {
        /* A flood would otherwise leave no turn to other calls, nor to a cancellation. */
        if (task_poll(call->task, NULL, 0, 0) < 0)
            return err_errno(err, NULL, "the output was not waited for");
        if (read_window(call, query, cursor, deadline, &page, err) < 0)
            return -1;
        buf_add(&unread, buf_text(&page.data), page.data.length);
        buf_drop_front(
            &unread, plain_text_render(unread.data, unread.length, is_final(&page), WINDOW, &seen));
        bool echoing = drop_echo(&seen, &echo);
        if (query->until)
            matched = !echoing && has_appeared(&seen, query->until);
        else if (query->to_exit)
            buf_truncate(&seen, 0);
        else if (seen.length > CAPTURE_LIMIT)
            break;
        else if (!echoing && seen.length && page.data.length)
            deadline = clock_now() + QUIET_TIME < query->deadline ? clock_now() + QUIET_TIME
                                                                  : query->deadline;
        if (last == INT64_MAX && (!page.running || clock_now() >= deadline))
            last = page.total;
        if (last != INT64_MAX && page.data.length == 0)
            break;
    }
    if (query->until)
        json_add_bool(call->result, "matched", matched);
    return 0;
}

/* A command's log is as its result would have been: byte for byte. */
static size_t render(const char *name, const struct logfile_page *page, size_t most,
                     struct buf *text)
{
    const struct buf *data = &page->data;
    buf_truncate(text, 0);
    if (!logfile_is_of_command(name))
        return plain_text_render(data->data, data->length, is_final(page), most, text);
    size_t length = data->length < most ? data->length : most;
    if (length < data->length || !is_final(page))
        length = text_whole_length(buf_text(data), length);
    buf_add(text, buf_text(data), length);
    return length;
}

static size_t render_page(const struct tool_call *call, const char *name,
                          const struct logfile_page *page, struct buf *text)
{
    for (size_t most = CAPTURE_LIMIT;;) {
        size_t used = render(name, page, most, text);
        size_t fits = result_page_length(call, buf_text(text), text->length);
        if (fits == text->length || most <= 4)
            return used;
        most = fits < most ? fits : most / 2;
    }
}

static void drop_characters(struct buf *text, size_t length)
{
    while (length < text->length && (text->data[length] & 0xc0) == 0x80)
        length++;
    buf_drop_front(text, length);
}

static void keep_tail(const struct tool_call *call, int64_t lines, struct buf *text)
{
    size_t start = text->length - (text->length > 0);
    while (start > 0 && text->length - start < CAPTURE_LIMIT &&
           (text->data[start - 1] != '\n' || --lines > 0))
        start--;
    drop_characters(text, start);
    for (size_t fits;
         (fits = result_page_length(call, buf_text(text), text->length)) < text->length;)
        drop_characters(text, (text->length - fits + 1) / 2);
}

void output_report_state(struct tool_call *call, const struct logfile_page *page)
{
    json_add_bool(call->result, "running", page->running);
    if (!page->running)
        json_add_integer(call->result, "exitCode", page->exit_code);
    json_add_owned(call->result, "killed", background_explain_end(page));
}

int output_report(struct tool_call *call, const struct output_query *query, struct err *err)
{
    AUTO_LOGFILE_PAGE struct logfile_page page = {0};
    AUTO_BUF struct buf text = {0};
    if (read_window(call, query, query->cursor, 0, &page, err) < 0)
        return -1;
    int64_t skipped = query->tail ? 0 : page.start - query->cursor;
    if (query->tail && end_of(&page) < page.total &&
        read_window(call, query, -(int64_t)WINDOW, 0, &page, err) < 0)
        return -1;
    size_t used = query->tail ? render(query->name, &page, SIZE_MAX, &text)
                              : render_page(call, query->name, &page, &text);
    if (query->tail)
        keep_tail(call, query->tail, &text);
    /* What is left may be only the start of a character or sequence, which is no next page. */
    struct logfile_page rest = page;
    AUTO_BUF struct buf next = {0};
    rest.data = (struct buf){(char *)buf_text(&page.data) + used, page.data.length - used, 0};
    rest.start += (int64_t)used;
    output_report_state(call, &page);
    json_add_owned(call->result, "cursor", string_format("%" PRId64, rest.start));
    json_add_bool(call->result, "more",
                  end_of(&page) < page.total || render(query->name, &rest, 4, &next) > 0);
    if (skipped > 0)
        json_add_integer(call->result, "skippedBytes", skipped);
    json_add_bytes(call->result, "output", text.data, text.length);
    return 0;
}
