/* edit_file. */
#include <string.h>

#include "cowfold/base/text.h"
#include "files.h"

#define FILE_MOST ((size_t)16 << 20)
#define LINES_SHOWN 3
#define LINE_SHOWN_BYTES 110
#define BOM "\xef\xbb\xbf"

struct edit_args {
    char *sandbox;
    char *path;
    struct buf find;
    struct buf replace;
    bool all;
};

static const struct arg edit_args[] = {
    SANDBOX_ARG(struct edit_args),
    PATH_ARG(struct edit_args),
    {ARG("find", ARG_BYTES, struct edit_args, find), .flags = ARG_REQUIRED,
     .help = "The exact text, with its indentation."},
    {ARG("replace", ARG_BYTES, struct edit_args, replace), .flags = ARG_REQUIRED | ARG_KEEP_EMPTY,
     .help = "The new text."},
    {ARG("replaceAll", ARG_BOOL, struct edit_args, all),
     .help = "Replace every match, not exactly one."},
    {0},
};

static const struct field edit_result[] = {{"replacements", FIELD_INTEGER, false, NULL}, {0}};

static const char *find_from(const struct buf *text, const char *from, const struct buf *needle)
{
    return memmem(from, text->length - (size_t)(from - text->data), needle->data, needle->length);
}

static size_t count_matches(const struct buf *text, const struct buf *needle)
{
    size_t count = 0;
    for (const char *at = text->data; (at = find_from(text, at, needle)); at += needle->length)
        count++;
    return count;
}

static void set_line_endings(struct buf *text, bool crlf)
{
    AUTO_BUF struct buf old = *text;
    *text = (struct buf){0};
    buf_reserve(text, old.length);
    for (size_t i = 0; i < old.length; i++) {
        if (old.data[i] == '\r' && old.data[i + 1] == '\n')
            continue;
        if (old.data[i] == '\n' && crlf)
            buf_add_char(text, '\r');
        buf_add_char(text, old.data[i]);
    }
}

/* A model writes "\n" whatever the file has, so its text takes the file's endings. */
static void match_line_endings(const struct buf *text, struct edit_args *args)
{
    size_t lines = count_matches(text, &(struct buf){(char[]){"\n"}, 1, 0});
    size_t crlf_lines = count_matches(text, &(struct buf){(char[]){"\r\n"}, 2, 0});
    bool crlf = crlf_lines * 2 > lines;
    bool mixed = crlf_lines > 0 && crlf_lines < lines;
    bool spans_lines = memchr(args->find.data, '\n', args->find.length) != NULL;
    /* In a file with both kinds, the text that matches decides: as it is, or with either kind. */
    if (lines == 0 || (mixed && spans_lines && find_from(text, text->data, &args->find)))
        return;
    set_line_endings(&args->find, crlf);
    if (mixed && spans_lines && !find_from(text, text->data, &args->find)) {
        crlf = !crlf;
        set_line_endings(&args->find, crlf);
    }
    set_line_endings(&args->replace, crlf);
}

static void show_line(struct buf *out, const struct buf *text, const char *at)
{
    size_t number = 1;
    const char *start = text->data;
    for (const char *newline; (newline = memchr(start, '\n', (size_t)(at - start)));
         start = newline + 1)
        number++;
    size_t length = strcspn(start, "\r\n");
    length = text_whole_length(start, length < LINE_SHOWN_BYTES ? length : LINE_SHOWN_BYTES);
    buf_format(out, "\n%zu: %.*s", number, (int)length, start);
}

static int refuse_several(const struct buf *text, const struct edit_args *args, size_t count,
                          struct err *err)
{
    AUTO_BUF struct buf lines = {0};
    const char *at = text->data;
    for (size_t shown = 0; shown < LINES_SHOWN && (at = find_from(text, at, &args->find));
         shown++, at++)
        show_line(&lines, text, at);
    return err_set(err, ERR_ARGUMENT, "Include more of the surrounding text, or pass replaceAll.",
                   "find matches %zu times in '%.200s':%s", count, args->path, buf_text(&lines));
}

static unsigned pair_at(const char *at)
{
    return ((unsigned char)at[0] * 61U + (unsigned char)at[1]) % 4096;
}

/* The share of their pairs of adjacent bytes that two lines have in common. */
static double likeness(const bool *pairs, size_t wanted_length, const char *line, size_t length)
{
    size_t common = 0;
    for (size_t i = 0; i + 1 < length; i++)
        common += pairs[pair_at(line + i)];
    return (double)(common < wanted_length ? common : wanted_length) /
           (double)(wanted_length + length + 1);
}

static int refuse_none(const struct buf *text, const struct edit_args *args, struct err *err)
{
    struct {
        const char *line;
        double score;
    } best[LINES_SHOWN + 1] = {{0}};
    bool pairs[4096] = {false};
    const char *wanted = args->find.data + strspn(args->find.data, " \t\r\n");
    size_t wanted_length = strcspn(wanted, "\r\n");
    for (size_t i = 0; i + 1 < wanted_length; i++)
        pairs[pair_at(wanted + i)] = true;
    for (const char *line = text->data; line < text->data + text->length;
         line += strcspn(line, "\n") + 1) {
        line += strspn(line, " \t");
        double score = likeness(pairs, wanted_length, line, strcspn(line, "\r\n"));
        size_t place = LINES_SHOWN;
        for (; place > 0 && score > best[place - 1].score; place--)
            best[place] = best[place - 1];
        best[place].line = line;
        best[place].score = score;
    }
    AUTO_BUF struct buf lines = {0};
    for (size_t i = 0; i < LINES_SHOWN && best[i].line; i++)
        show_line(&lines, text, best[i].line);
    return err_set(err, ERR_ARGUMENT,
                   "Read the file, and copy the text exactly, with its indentation.",
                   "find matches nothing in '%.200s'%s%s%s", args->path,
                   text_is_utf8(text->data, text->length) ? "" : ", which is not UTF-8 text",
                   lines.length ? ". The nearest lines:" : "", buf_text(&lines));
}

static void drop_bom(struct buf *text)
{
    if (text_after(text->data, BOM))
        buf_drop_front(text, strlen(BOM));
}

/* Returns the number of replacements. */
static ssize_t rewrite(struct buf view, struct edit_args *args, struct buf *edited, struct err *err)
{
    const struct buf *text = &view;
    if (text_after(view.data, BOM)) {
        buf_add_string(edited, BOM);
        view.data += strlen(BOM);
        view.length -= strlen(BOM);
        drop_bom(&args->find);
        drop_bom(&args->replace);
    }
    match_line_endings(text, args);
    size_t count = args->find.length ? count_matches(text, &args->find) : 0;
    if (count == 0)
        return refuse_none(text, args, err);
    /* Two matches that overlap count as one, but either could be the one that is meant. */
    if (!args->all && find_from(text, find_from(text, text->data, &args->find) + 1, &args->find))
        return refuse_several(text, args, count > 1 ? count : 2, err);
    if (count * args->replace.length > 4 * FILE_MOST)
        return err_set(err, ERR_ARGUMENT, "Use a command such as sed.",
                       "the edit would add more than 64 MiB");
    const char *from = text->data;
    for (const char *at; (at = find_from(text, from, &args->find)); from = at + args->find.length) {
        buf_add(edited, from, (size_t)(at - from));
        buf_add(edited, args->replace.data, args->replace.length);
    }
    buf_add(edited, from, text->length - (size_t)(from - text->data));
    return (ssize_t)count;
}

static int edit_file(struct tool_call *call, void *opaque, struct err *err)
{
    struct edit_args *args = opaque;
    struct init_read_header header = {0};
    AUTO_BUF struct buf original = {0};
    AUTO_BUF struct buf edited = {0};
    AUTO_FREE char *path = files_check_path(args->path, err);
    AUTO_FREE char *id = path ? session_sandbox(call, args->sandbox, err) : NULL;
    AUTO_FILES_TURN(turn);
    if (!id || files_await_turn(call, id, &turn, err) < 0 ||
        files_read(call, id, path, 0, 0, FILE_MOST + 1, &header, &original, err) < 0)
        return -1;
    if (original.length > FILE_MOST)
        return err_set(err, ERR_ARGUMENT, "Use a command such as sed.",
                       "'%.300s' is larger than 16 MiB", path);
    ssize_t count = rewrite(original, args, &edited, err);
    if (count < 0 || files_write(&turn, path, &edited, false, &original, err) < 0)
        return -1;
    json_add_integer(call->result, "replacements", count);
    return 0;
}

const struct tool edit_tools[] = {
    {"edit_file",
     "Replace exact text in a file in /workspace. find must match once, unless replaceAll is set. "
     "Line endings and "
     "the mode are kept, and a failed edit changes nothing.",
     TOOL_DESTRUCTIVE | TOOL_WRITES_ONE_FILE, edit_args, sizeof(struct edit_args), edit_result,
     edit_file},
    {0},
};
