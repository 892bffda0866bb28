#include "cowfold/git/merge.h"

#include <string.h>

#include "cowfold/base/text.h"
#include "cowfold/git/git_jail.h"

#define OPENING "<<<<<<< sandbox"
#define MIDDLE "======="
#define CLOSING ">>>>>>> host"

#define MARKED OPENING "\n%<" MIDDLE "\n%>" CLOSING "\n"

static const char ours_file[] = GIT_JAIL_SCRATCH "/0", base_file[] = GIT_JAIL_SCRATCH "/1",
                  theirs_file[] = GIT_JAIL_SCRATCH "/2", marked[] = MARKED;
static const char *const three_way[] = {"/usr/bin/diff3", "-amE",      "-Lsandbox",
                                        "-Lbase",         "-Lhost",    ours_file,
                                        base_file,        theirs_file, NULL};
static const char *const two_way[] = {"/usr/bin/diff",
                                      "-a",
                                      "--unchanged-group-format=%=",
                                      "--old-group-format",
                                      marked,
                                      "--new-group-format",
                                      marked,
                                      "--changed-group-format",
                                      marked,
                                      ours_file,
                                      theirs_file,
                                      NULL};

static const char *next_line(const char *line)
{
    line = strchrnul(line, '\n');
    return line + (*line != '\0');
}

size_t merge_count_markers(const struct buf *text)
{
    size_t count = 0;
    for (const char *line = buf_text(text); *line; line = next_line(line)) {
        const char *rest = text_after(line, *line == '<' ? OPENING : CLOSING);
        count += rest && strchr("\r\n", *rest);
    }
    return count;
}

static bool lacks_ending(const struct buf *text)
{
    return text->length > 0 && text->data[text->length - 1] != '\n';
}

static bool uses_crlf(const struct buf *text)
{
    const char *end = strchr(buf_text(text), '\n');
    return end && end > text->data && end[-1] == '\r';
}

/* The programs would join a marker to a last line that has no ending. */
static void add_ended(struct buf *out, const struct buf *text, const char *ending)
{
    buf_add(out, buf_text(text), text->length);
    buf_add_string(out, lacks_ending(text) ? ending : "");
}

static void add_with_endings(struct buf *out, const struct buf *merged, const char *ending)
{
    for (const char *line = buf_text(merged); *line; line = next_line(line)) {
        size_t length = (size_t)(next_line(line) - line);
        bool marker = text_after(line, OPENING "\n") || text_after(line, MIDDLE "\n") ||
                      text_after(line, CLOSING "\n");
        buf_add(out, line, length - marker);
        buf_add_string(out, marker ? ending : "");
    }
}

int merge_texts(const struct buf *base, const struct buf *sandbox, const struct buf *host,
                struct buf *out, struct err *err)
{
    const char *ending = uses_crlf(sandbox) || uses_crlf(host) ? "\r\n" : "\n";
    AUTO_BUF struct buf ours = {0}, theirs = {0}, old = {0}, merged = {0};
    add_ended(&ours, sandbox, ending);
    add_ended(&theirs, host, ending);
    add_ended(&old, base ? base : sandbox, ending);
    int status =
        git_jail_run_utility(base ? three_way : two_way,
                             (const struct buf *[]){&ours, &old, &theirs, NULL}, &merged, err);
    if (status < 0)
        return -1;
    if (status > 0) {
        add_with_endings(out, &merged, ending);
        return 1;
    }
    /* Whether the last line has an ending is merged as a change of its own. */
    bool ours_decides = !base || lacks_ending(sandbox) != lacks_ending(base);
    bool cut = lacks_ending(ours_decides ? sandbox : host) && merged.length > 0;
    size_t size = text_ends_with(buf_text(&merged), ending) ? strlen(ending) : 1;
    buf_add(out, buf_text(&merged), merged.length - (cut ? size : 0));
    return 0;
}
