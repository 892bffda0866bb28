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
#define ERASE_BARS "\r\033[3A\033[J"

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

static void show(struct progress_bar *bars, const char *title, int64_t fetched, int64_t unpacked,
                 int64_t total)
{
    AUTO_BUF struct buf out = {0};
    AUTO_FREE char *printable = text_printable(title);
    struct winsize window;
    if (ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && !text_equal(getenv("TERM"), "dumb")) {
        int columns = window.ws_col ? window.ws_col : 80;
        buf_add_string(&out, bars->has_bars ? ERASE_BARS : "");
        add_row(&out, printable, columns);
        add_bar(&out, "fetched", fetched, total, columns);
        add_bar(&out, "unpacked", unpacked, total, columns);
        bars->has_bars = true;
    } else if (clock_now() >= bars->next_line) {
        AUTO_FREE char *part = text_size(fetched);
        AUTO_FREE char *whole = text_size(total);
        buf_add_string(&out, printable);
        if (total > 0)
            buf_format(&out, ": %s of %s fetched, %d%% unpacked", part, whole,
                       (int)(unpacked * 100 / total));
        buf_add_char(&out, '\n');
        bars->next_line = clock_now() + LINE_INTERVAL;
    }
    fd_write_all(STDERR_FILENO, out.data, out.length);
}

void progress_bar_show(void *opaque, const struct pull_progress *progress)
{
    struct progress_bar *bars = opaque;
    if (progress) {
        show(bars, progress->title, progress->fetched, progress->unpacked, progress->total);
    } else if (bars->has_bars) {
        fd_write_all(STDERR_FILENO, ERASE_BARS, strlen(ERASE_BARS));
        bars->has_bars = false;
    }
}
