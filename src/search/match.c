/* Finding the lines of a file that match. A call of PCRE2 for each line would be most of the cost,
 * so a block of lines is tried first, and its lines only if it matches. The block is short because
 * a pattern such as [^x]*y runs to its end from every start. */
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <string.h>

#include "cowfold/base/text.h"
#include "search.h"

#define BLOCK_SIZE 2048
#define SHOWN_MOST 400   /* bytes of a line */
#define SHOWN_BEFORE 100 /* of them before the match, in a line that is cut */
#define STACK_MOST ((size_t)16 << 20)

struct matcher {
    pcre2_code *unicode;
    pcre2_code *ascii;   /* the same but faster, for text in which that makes no difference */
    pcre2_code *literal; /* if set, such text cannot match unless it matches this */
    pcre2_match_data *found;
    pcre2_match_context *limits;
    bool by_block;
    int64_t context;
    int64_t left;
};

struct file {
    const char *path;
    const char *start;
    const char *end;
    const char *counted; /* the start of the line numbered `line` */
    int64_t line;
    bool named;
};

static bool is_ascii(const char *data, size_t length)
{
    uint64_t all = 0;
    uint64_t words[4];
    for (; length >= sizeof words; data += sizeof words, length -= sizeof words) {
        memcpy(words, data, sizeof words);
        all |= words[0] | words[1] | words[2] | words[3];
    }
    while (length > 0)
        all |= (unsigned char)data[--length];
    return !(all & UINT64_C(0x8080808080808080));
}

/* Whether a match in a line might be lost when other lines are around it: by the ends of the
 * subject, looking around, an option, or a refusal to backtrack. */
static bool needs_lone_lines(const char *pattern)
{
    for (const char *at = pattern; *at; at++) {
        if (at[1] && ((*at == '\\' && strchr("AzZGRX", at[1])) || (*at == '(' && at[1] == '*') ||
                      (strchr("*+?}", *at) && at[1] == '+')))
            return true;
        if (text_after(at, "(?") && at[2] != ':' && !text_after(at, "(?i)"))
            return true;
    }
    return false;
}

static pcre2_code *compile(const char *pattern, uint32_t options, struct err *err)
{
    int error;
    size_t offset;
    PCRE2_UCHAR message[256];
    pcre2_compile_context *settings = memory_check(pcre2_compile_context_create(NULL));
    pcre2_set_newline(settings, PCRE2_NEWLINE_ANYCRLF);
    pcre2_code *code = pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED, options, &error,
                                     &offset, settings);
    pcre2_compile_context_free(settings);
    if (code) {
        /* Where this fails, PCRE2 interprets the pattern. */
        pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
        return code;
    }
    pcre2_get_error_message(error, message, sizeof message);
    err_set(err, ERR_ARGUMENT, "To find one of ( ) [ { . * + ? | ^ $ itself, put \\ before it.",
            "pattern is not a valid regular expression: %s, at byte %zu", (char *)message, offset);
    return NULL;
}

struct matcher *matcher_new(const char *pattern, bool ignore_case, int64_t context, int64_t most,
                            struct err *err)
{
    uint32_t cases = ignore_case ? PCRE2_CASELESS : 0;
    uint32_t options = cases | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C;
    pcre2_code *unicode =
        compile(pattern, options | PCRE2_UTF | PCRE2_UCP | PCRE2_MATCH_INVALID_UTF, err);
    if (!unicode)
        return NULL;
    struct matcher *matcher = memory_new(sizeof *matcher);
    *matcher = (struct matcher){
        .unicode = unicode,
        .ascii = is_ascii(pattern, strlen(pattern)) ? compile(pattern, options, err) : NULL,
        .found = memory_check(pcre2_match_data_create(1, NULL)),
        .limits = memory_check(pcre2_match_context_create(NULL)),
        .by_block = !needs_lone_lines(pattern),
        .context = context,
        .left = most};
    AUTO_FREE char *literal = matcher->ascii ? literal_required(pattern) : NULL;
    if (literal)
        matcher->literal = compile(literal, cases | PCRE2_LITERAL, err);
    pcre2_jit_stack_assign(matcher->limits, NULL, pcre2_jit_stack_create(32768, STACK_MOST, NULL));
    return matcher;
}

bool matcher_is_full(const struct matcher *matcher)
{
    return matcher->left <= 0;
}

static const char *next_line(const char *at, const char *end)
{
    const char *newline = memchr(at, '\n', (size_t)(end - at));
    return newline ? newline + 1 : end;
}

static size_t without_ending(const char *line, const char *next)
{
    next -= next > line && next[-1] == '\n';
    next -= next > line && next[-1] == '\r';
    return (size_t)(next - line);
}

/* Of a long line, only the part around `focus`. */
static void print_line(int type, int64_t number, const char *line, size_t length, size_t focus)
{
    AUTO_BUF struct buf text = {0};
    size_t start = length > SHOWN_MOST && focus > SHOWN_BEFORE ? focus - SHOWN_BEFORE : 0;
    for (int i = 0; i < 3 && start && (line[start] & 0xc0) == 0x80; i++)
        start++;
    bool cut = length - start > SHOWN_MOST;
    size_t end = cut ? start + text_whole_length(line + start, SHOWN_MOST) : length;
    buf_add_string(&text, start ? "[...]" : "");
    for (size_t i = start; i < end; i++)
        buf_add(&text, line[i] ? line + i : " ", 1);
    buf_add_string(&text, cut ? "[...]" : "");
    search_print(type, number, buf_text(&text));
}

static void count_lines(struct file *file, const char *line)
{
    for (; file->counted < line; file->line++)
        file->counted = next_line(file->counted, file->end);
}

static void print_match(const struct matcher *matcher, struct file *file, const char *line,
                        size_t length)
{
    if (!file->named)
        search_print(RECORD_FILE, 0, file->path);
    file->named = true;
    size_t focus = pcre2_get_ovector_pointer(matcher->found)[0];
    print_line(RECORD_MATCH, file->line, line, length, focus < length ? focus : length);
    const char *at = line;
    int64_t number = file->line;
    for (; at > file->start && number > file->line - matcher->context; number--) {
        const char *newline = memrchr(file->start, '\n', (size_t)(at - 1 - file->start));
        at = newline ? newline + 1 : file->start;
    }
    for (; at < file->end && number <= file->line + matcher->context; number++) {
        const char *next = next_line(at, file->end);
        if (at != line)
            print_line(at < line ? RECORD_BEFORE : RECORD_AFTER, number, at,
                       without_ending(at, next), 0);
        at = next;
    }
}

static int try(const struct matcher *matcher, const pcre2_code *code, const char *text,
               size_t length)
{
    if (code == matcher->ascii && matcher->literal &&
        pcre2_match(matcher->literal, (PCRE2_SPTR)text, length, 0, 0, matcher->found,
                    matcher->limits) == PCRE2_ERROR_NOMATCH)
        return PCRE2_ERROR_NOMATCH;
    return pcre2_match(code, (PCRE2_SPTR)text, length, 0, 0, matcher->found, matcher->limits);
}

/* Returns whether to go on with the file. */
static bool scan_block(struct matcher *matcher, struct file *file, const char *start,
                       const char *end)
{
    size_t size = (size_t)(end - start);
    const pcre2_code *code =
        matcher->ascii && is_ascii(start, size) ? matcher->ascii : matcher->unicode;
    if (matcher->by_block && try(matcher, code, start, size) == PCRE2_ERROR_NOMATCH)
        return true;
    for (const char *line = start, *next; line < end; line = next) {
        next = next_line(line, end);
        int outcome = try(matcher, code, line, without_ending(line, next));
        if (outcome == PCRE2_ERROR_NOMATCH)
            continue;
        count_lines(file, line);
        if (outcome < 0) {
            search_print(RECORD_GAVE_UP, file->line, file->path);
            return false;
        }
        print_match(matcher, file, line, without_ending(line, next));
        if (--matcher->left <= 0)
            return false;
    }
    return true;
}

void matcher_scan(struct matcher *matcher, const char *path, const char *data, size_t length)
{
    const char *start = data + (length >= 3 && memcmp(data, "\xef\xbb\xbf", 3) == 0 ? 3 : 0);
    struct file file = {path, start, data + length, start, 1, false};
    for (const char *end; start < file.end; start = end) {
        end = file.end - start > BLOCK_SIZE ? next_line(start + BLOCK_SIZE, file.end) : file.end;
        if (!scan_block(matcher, &file, start, end))
            break;
    }
    /* What was found is not lost if time runs out. */
    fflush(stdout);
}
