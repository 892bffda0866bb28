#include "progress_bar.h"

#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "cowfold/base/clock.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/text.h"

#define LINE_INTERVAL 2000
#define BAR_WIDTH 30

/* Cut to the terminal's width, because a line that wrapped could not be erased. */
static void add_row(struct buf *out, const char *text, int columns)
{
    buf_format(out, "%.*s\n", columns - 1, text);
}

static void add_bar(struct buf *out, const char *label, int64_t done, int64_t total, int columns)
{
    char bar[BAR_WIDTH + 1] = "";
    for (int64_t i = 0; i < BAR_WIDTH; i++)
        bar[i] = total > 0 && (i + 1) * total <= done * BAR_WIDTH ? '=' : ' ';
    AUTO_FREE char *part = text_size(done);
    AUTO_FREE char *whole = text_size(total);
    AUTO_FREE char *row = string_format("  %-8s [%s] %s / %s", label, bar, part, whole);
    add_row(out, row, columns);
}

static void erase(struct progress_bar *bars, struct buf *out)
{
    if (bars->rows)
        buf_format(out, "\r\033[%dA\033[J", bars->rows);
    bars->rows = 0;
}

static void show(struct progress_bar *bars, const struct pull_progress *progress, struct buf *out)
{
    AUTO_FREE char *title = text_printable(progress->title);
    const char *verb = progress->verb ? progress->verb : "fetched";
    int64_t total = progress->total;
    struct winsize window;
    if (progress->is_step) {
        buf_format(out, "%s\n", title);
    } else if (ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 &&
               !text_equal(getenv("TERM"), "dumb")) {
        int columns = window.ws_col ? window.ws_col : 80;
        add_row(out, title, columns);
        add_bar(out, verb, progress->fetched, total, columns);
        if (!progress->verb)
            add_bar(out, "unpacked", progress->unpacked, total, columns);
        bars->rows = progress->verb ? 2 : 3;
    } else if (clock_now() >= bars->next_line) {
        AUTO_FREE char *part = text_size(progress->fetched);
        AUTO_FREE char *whole = text_size(total);
        buf_add_string(out, title);
        if (total > 0)
            buf_format(out, ": %s of %s %s", part, whole, verb);
        if (total > 0 && !progress->verb)
            buf_format(out, ", %d%% unpacked", (int)(progress->unpacked * 100 / total));
        buf_add_char(out, '\n');
        bars->next_line = clock_now() + LINE_INTERVAL;
    }
}

void progress_bar_show(void *bars, const struct pull_progress *progress)
{
    AUTO_BUF struct buf out = {0};
    erase(bars, &out);
    if (progress)
        show(bars, progress, &out);
    fd_write_all(STDERR_FILENO, out.data, out.length);
}
