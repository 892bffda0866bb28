/* A Dockerfile's lines: directives, comments, continuations and here-documents. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "instruction.h"

struct reader {
    const char *rest;
    size_t line; /* the number of the last one read */
};

/* NULL at the end. */
static char *next_line(struct reader *reader)
{
    const char *start = reader->rest;
    size_t length = strcspn(start, "\n");
    if (!*start)
        return NULL;
    reader->rest += length + (start[length] != '\0');
    reader->line++;
    while (length > 0 && start[length - 1] == '\r')
        length--;
    return string_copy_n(start, length);
}

static size_t trimmed_length(const char *text)
{
    size_t length = strlen(text);
    while (length > 0 && strchr(BLANKS, text[length - 1]))
        length--;
    return length;
}

static bool is_dockers_syntax(const char *image)
{
    const char *bare = text_after(image, "docker.io/");
    const char *rest = text_after(bare ? bare : image, "docker/dockerfile");
    if (rest && text_after(rest, "-upstream"))
        rest += strlen("-upstream");
    return rest && (!*rest || *rest == ':' || *rest == '@');
}

/* Returns 1 if the line is a directive. */
static int read_directive(const char *line, struct strv *seen, char *escape, struct err *err)
{
    const char *at = line + strspn(line, BLANKS);
    if (*at++ != '#')
        return 0;
    at += strspn(at, BLANKS);
    AUTO_FREE char *key = string_copy_n(at, strcspn(at, BLANKS "="));
    at += strlen(key);
    at += strspn(at, BLANKS);
    for (char *letter = key; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    if (*at++ != '=' ||
        !(text_equal(key, "escape") || text_equal(key, "syntax") || text_equal(key, "check")))
        return 0;
    at += strspn(at, BLANKS);
    AUTO_FREE char *value = string_copy_n(at, trimmed_length(at));
    if (strv_contains(seen, key))
        return err_set(err, ERR_ARGUMENT, "Keep one.", "there is a second %s directive", key);
    strv_add(seen, key);
    if (text_equal(key, "syntax") && !is_dockers_syntax(value))
        return err_set(err, ERR_UNSUPPORTED, "Only docker/dockerfile is understood.",
                       "the syntax '%.200s' is not supported", value);
    if (!text_equal(key, "escape"))
        return 1;
    if (!text_equal(value, "\\") && !text_equal(value, "`"))
        return err_set(err, ERR_ARGUMENT, "Use \\ or `.", "'%.20s' cannot be the escape character",
                       value);
    *escape = *value;
    return 1;
}

static int read_directives(struct reader *reader, char *escape, struct err *err)
{
    AUTO_STRV struct strv seen = {0};
    for (;;) {
        struct reader before = *reader;
        AUTO_FREE char *line = next_line(reader);
        int found = line ? read_directive(line, &seen, escape, err) : 0;
        if (found == 0)
            *reader = before;
        if (found <= 0)
            return found;
    }
}

/* Returns the number of the instruction's first line, or 0 if there is none left. */
static size_t join_lines(struct reader *reader, char escape, struct buf *text)
{
    for (size_t first = 0;;) {
        AUTO_FREE char *line = next_line(reader);
        if (!line)
            return first;
        const char *start = line + strspn(line, BLANKS);
        if (!*start || *start == '#')
            continue;
        first = first ? first : reader->line;
        size_t length = trimmed_length(line);
        bool continues = line[length - 1] == escape && (length < 2 || line[length - 2] != escape);
        buf_add(text, line, length - continues);
        if (!continues)
            return first;
    }
}

/* `source` gets the lines as they are. */
static int read_heredoc(struct reader *reader, struct heredoc *heredoc, struct buf *source,
                        struct err *err)
{
    AUTO_BUF struct buf content = {0};
    for (;;) {
        AUTO_FREE char *line = next_line(reader);
        if (!line)
            return err_set(err, ERR_ARGUMENT, "End it with a line that holds only its name.",
                           "the here-document '%.100s' does not end", heredoc->name);
        const char *kept = line + (heredoc->chomps ? strspn(line, "\t") : 0);
        buf_format(source, "\n%s", line);
        if (text_equal(kept, heredoc->name))
            break;
        buf_format(&content, "%s\n", kept);
    }
    heredoc->content = buf_take(&content);
    return 0;
}

static int read_instruction(struct reader *reader, const char *text, char escape,
                            struct instruction *instruction, struct err *err)
{
    AUTO_BUF struct buf source = {0};
    if (instruction_parse(text, escape, instruction, err) < 0)
        return -1;
    buf_add_string(&source, instruction->rest);
    for (size_t i = 0; i < instruction->heredoc_count; i++)
        if (read_heredoc(reader, &instruction->heredocs[i], &source, err) < 0)
            return -1;
    if (instruction->keyword == KEYWORD_ONBUILD)
        string_set(&instruction->rest, source.data);
    return 0;
}

int dockerfile_parse(const char *name, const char *text, struct dockerfile *dockerfile,
                     struct err *err)
{
    struct reader reader = {text, 0};
    *dockerfile = (struct dockerfile){.name = string_copy(name), .escape = '\\'};
    if (read_directives(&reader, &dockerfile->escape, err) < 0)
        return err_prefix(err, "%s:%zu", name, reader.line);
    for (;;) {
        AUTO_BUF struct buf joined = {0};
        size_t line = join_lines(&reader, dockerfile->escape, &joined);
        if (line == 0)
            return 0;
        if (dockerfile->count == DOCKERFILE_INSTRUCTIONS_MAX)
            return err_set(err, ERR_ARGUMENT, "Join some of them.",
                           "%s:%zu: there are more than %d instructions", name, line,
                           DOCKERFILE_INSTRUCTIONS_MAX);
        dockerfile->instructions = memory_resize(dockerfile->instructions, dockerfile->count + 1,
                                                 sizeof(struct instruction));
        struct instruction *instruction = &dockerfile->instructions[dockerfile->count++];
        *instruction = (struct instruction){.line = line};
        if (read_instruction(&reader, buf_text(&joined), dockerfile->escape, instruction, err) < 0)
            return err_prefix(err, "%s:%zu", name, line);
    }
}

void dockerfile_done(struct dockerfile *dockerfile)
{
    for (size_t i = 0; i < dockerfile->count; i++)
        instruction_done(&dockerfile->instructions[i]);
    free(dockerfile->instructions);
    free(dockerfile->name);
    *dockerfile = (struct dockerfile){0};
}
