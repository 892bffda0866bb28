#include "expand.h"

#include <ctype.h>
#include <fnmatch.h>
#include <string.h>

#include "cowfold/build/dockerfile.h"

#define DEPTH_MAX 32
#define PATTERN_WORK_MAX 100000000 /* matching is tried at each start, and with each length */

struct lexer {
    const struct scope *scope;
    const char *at;
    bool is_document;
    bool is_pattern; /* what is escaped stays so, for fnmatch */
    int depth;
    struct err *err;
};

/* One ${NAME SIGN WORD}. */
struct substitution {
    char *name;
    const char *value; /* NULL if it is not set */
    char sign;
    bool colon;
    bool doubled;
    struct buf word;
    struct buf replacement;
};

static void substitution_done(struct substitution *substitution)
{
    string_set(&substitution->name, NULL);
    buf_done(&substitution->word);
    buf_done(&substitution->replacement);
}

int expand_charge(const struct scope *scope, size_t length, struct err *err)
{
    if (length > *scope->room)
        return err_set(err, ERR_ARGUMENT, "Keep long text in a file.",
                       "the variables expand to too much text");
    *scope->room -= length;
    return 0;
}

static int emit(const struct lexer *lexer, struct buf *out, const char *text, size_t length)
{
    if (expand_charge(lexer->scope, length, lexer->err) < 0)
        return -1;
    buf_add(out, text, length);
    return 0;
}

static int emit_string(const struct lexer *lexer, struct buf *out, const char *text)
{
    return text ? emit(lexer, out, text, strlen(text)) : 0;
}

static int unclosed(const struct lexer *lexer, char mark)
{
    return err_set(lexer->err, ERR_ARGUMENT, "Close it, or escape the character that opens it.",
                   "a closing %c is missing", mark);
}

static char *read_name(struct lexer *lexer)
{
    const char *start = lexer->at;
    if (isdigit((unsigned char)*start))
        lexer->at += strspn(start, "0123456789");
    else
        while (isalnum((unsigned char)*lexer->at) || *lexer->at == '_')
            lexer->at++;
    return string_copy_n(start, (size_t)(lexer->at - start));
}

static bool matches(const char *pattern, char *text, size_t length)
{
    char next = text[length];
    text[length] = '\0';
    bool found = fnmatch(pattern, text, 0) == 0;
    text[length] = next;
    return found;
}

static int strip(const struct lexer *lexer, const struct substitution *with, char *value,
                 struct buf *out)
{
    const char *pattern = buf_text(&with->word);
    size_t length = strlen(value);
    for (size_t i = 0; i <= length; i++) {
        size_t cut = with->doubled ? length - i : i;
        if (with->sign == '#' && matches(pattern, value, cut))
            return emit_string(lexer, out, value + cut);
        if (with->sign == '%' && matches(pattern, value + length - cut, cut))
            return emit(lexer, out, value, length - cut);
    }
    return emit_string(lexer, out, value);
}

static int replace(const struct lexer *lexer, const struct substitution *with, char *value,
                   struct buf *out)
{
    const char *pattern = buf_text(&with->word);
    size_t longest = strchr(pattern, '*') ? SIZE_MAX : with->word.length;
    while (*value) {
        size_t length = strnlen(value, longest < SIZE_MAX ? longest : strlen(value));
        while (length > 0 && !matches(pattern, value, length))
            length--;
        if ((length ? emit_string(lexer, out, with->replacement.data)
                    : emit(lexer, out, value, 1)) < 0)
            return -1;
        value += length ? length : 1;
        if (length && !with->doubled)
            break;
    }
    return emit_string(lexer, out, value);
}

static int apply_pattern(const struct lexer *lexer, const struct substitution *with,
                         struct buf *out)
{
    AUTO_FREE char *value = string_copy(with->value ? with->value : "");
    double length = (double)strlen(value);
    double pattern = (double)with->word.length;
    double tries = with->sign != '/' ? 1 : strchr(buf_text(&with->word), '*') ? length : pattern;
    if (length * length * pattern * tries > PATTERN_WORK_MAX)
        return err_set(lexer->err, ERR_ARGUMENT, "Do that in a RUN instruction.",
                       "the value of %.100s is too long to match a pattern against", with->name);
    return (with->sign == '/' ? replace : strip)(lexer, with, value, out);
}

static int apply(const struct lexer *lexer, const struct substitution *with, struct buf *out)
{
    bool is_set = with->value && (*with->value || !with->colon);
    switch (with->sign) {
    case '-':
        return emit_string(lexer, out, is_set ? with->value : with->word.data);
    case '+':
        return emit_string(lexer, out, is_set ? with->word.data : NULL);
    case '?':
        if (is_set)
            return emit_string(lexer, out, with->value);
        return err_set(lexer->err, ERR_ARGUMENT, "Set it with ARG and --build-arg, or with ENV.",
                       "%.100s: %.300s", with->name,
                       with->word.length ? with->word.data : "it has no value");
    default:
        return apply_pattern(lexer, with, out);
    }
}

/* NOLINTBEGIN(misc-no-recursion): no deeper than DEPTH_MAX. */
static int scan(struct lexer *lexer, const char *ends, struct buf *out);

static int read_operands(struct lexer *lexer, struct substitution *with)
{
    bool was_pattern = lexer->is_pattern;
    lexer->is_pattern = strchr("#%/", with->sign);
    with->doubled = lexer->is_pattern && *lexer->at == with->sign;
    lexer->at += with->doubled;
    if (scan(lexer, with->sign == '/' ? "/}" : "}", &with->word) < 0)
        return -1;
    lexer->is_pattern = was_pattern;
    if (*lexer->at == '/') {
        lexer->at++;
        if (scan(lexer, "}", &with->replacement) < 0)
            return -1;
    }
    return *lexer->at ? 0 : unclosed(lexer, '}');
}

/* From just after the $. */
static int substitute(struct lexer *lexer, struct buf *out)
{
    bool braced = *lexer->at == '{';
    lexer->at += braced;
    AUTO(substitution_done) struct substitution with = {.name = read_name(lexer)};
    with.value = strv_lookup(lexer->scope->variables, with.name);
    if (!braced)
        return emit_string(lexer, out, *with.name ? with.value : "$");
    with.colon = *lexer->at == ':';
    lexer->at += with.colon;
    with.sign = *lexer->at;
    if (!with.sign)
        return unclosed(lexer, '}');
    if (!*with.name || !strchr(with.colon ? "-+?" : "-+?#%/}", with.sign))
        return err_set(lexer->err, ERR_ARGUMENT, DOCKERFILE_HINT,
                       "'${%.100s%s%c' is not a supported substitution", with.name,
                       with.colon ? ":" : "", with.sign);
    lexer->at++;
    if (with.sign == '}')
        return emit_string(lexer, out, with.value);
    if (++lexer->depth > DEPTH_MAX)
        return err_set(lexer->err, ERR_ARGUMENT, "Use several variables.",
                       "substitutions are nested more than %d deep", DEPTH_MAX);
    if (read_operands(lexer, &with) < 0)
        return -1;
    lexer->depth--;
    lexer->at++;
    return apply(lexer, &with, out);
}

/* From just after the escape character. */
static void unescape(struct lexer *lexer, bool quoted, struct buf *out)
{
    char escape = lexer->at[-1];
    char next = *lexer->at;
    bool is_special = next == '$' || next == escape || next == (lexer->is_document ? '`' : '"');
    if ((quoted || lexer->is_document) && !is_special) {
        buf_add_char(out, escape);
        return;
    }
    if (next && lexer->is_pattern)
        buf_add_char(out, '\\');
    if (next)
        buf_add_char(out, *lexer->at++);
}

/* Stops at the end of the text, or at one of `ends` outside quotes. */
static int scan(struct lexer *lexer, const char *ends, struct buf *out)
{
    char escape = (char)(lexer->is_document ? '\\' : lexer->scope->escape);
    char quote = 0;
    while (*lexer->at && (quote || !strchr(ends, *lexer->at))) {
        char next = *lexer->at++;
        if (next == quote)
            quote = 0;
        else if (!quote && !lexer->is_document && (next == '"' || next == '\''))
            quote = next;
        else if (quote == '\'' || (next != escape && next != '$'))
            buf_add_char(out, next);
        else if (next == escape)
            unescape(lexer, quote, out);
        else if (substitute(lexer, out) < 0)
            return -1;
    }
    return quote ? unclosed(lexer, quote) : 0;
}
/* NOLINTEND(misc-no-recursion) */

static char *expand(struct lexer lexer)
{
    AUTO_BUF struct buf out = {0};
    return scan(&lexer, "", &out) < 0 ? NULL : buf_take(&out);
}

char *expand_word(const struct scope *scope, const char *word, struct err *err)
{
    return expand((struct lexer){scope, word, .err = err});
}

char *expand_document(const struct scope *scope, const char *text, struct err *err)
{
    return expand((struct lexer){scope, text, .is_document = true, .err = err});
}
