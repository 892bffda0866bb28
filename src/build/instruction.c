#include "instruction.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "cowfold/base/json.h"

enum shape {
    SHAPE_WORDS,   /* split at blanks */
    SHAPE_QUOTED,  /* split at blanks that are not quoted */
    SHAPE_LIST,    /* a JSON array, or words */
    SHAPE_PAIRS,   /* NAME=VALUE..., or NAME VALUE */
    SHAPE_JSON,    /* only a JSON array */
    SHAPE_CHECK,   /* NONE, or CMD and a list */
    SHAPE_TRIGGER, /* another instruction */
};

static const struct syntax {
    const char *keyword;
    const char *usage;
    const char *flags; /* each between spaces */
    size_t fewest;     /* words */
    size_t most;       /* or 0 */
    enum shape shape;
    bool heredocs;
} syntaxes[KEYWORDS] = {
    [KEYWORD_FROM] = {"FROM", "IMAGE [AS NAME]", " platform ", 1, 3, SHAPE_WORDS, false},
    [KEYWORD_RUN] = {"RUN", "COMMAND", " mount network ", 1, 0, SHAPE_LIST, true},
    [KEYWORD_COPY] = {"COPY", "SOURCE... DESTINATION", " from chown chmod link ", 2, 0, SHAPE_LIST,
                      true},
    [KEYWORD_ADD] = {"ADD", "SOURCE... DESTINATION", " chown chmod link checksum ", 2, 0,
                     SHAPE_LIST, true},
    [KEYWORD_ENV] = {"ENV", "NAME=VALUE...", "", 2, 0, SHAPE_PAIRS, false},
    [KEYWORD_ARG] = {"ARG", "NAME[=DEFAULT]...", "", 1, 0, SHAPE_QUOTED, false},
    [KEYWORD_WORKDIR] = {"WORKDIR", "DIRECTORY", "", 1, 0, SHAPE_WORDS, false},
    [KEYWORD_USER] = {"USER", "USER[:GROUP]", "", 1, 1, SHAPE_QUOTED, false},
    [KEYWORD_CMD] = {"CMD", "COMMAND", "", 0, 0, SHAPE_LIST, false},
    [KEYWORD_ENTRYPOINT] = {"ENTRYPOINT", "COMMAND", "", 0, 0, SHAPE_LIST, false},
    [KEYWORD_LABEL] = {"LABEL", "NAME=VALUE...", "", 2, 0, SHAPE_PAIRS, false},
    [KEYWORD_EXPOSE] = {"EXPOSE", "PORT[/PROTOCOL]...", "", 1, 0, SHAPE_WORDS, false},
    [KEYWORD_VOLUME] = {"VOLUME", "DIRECTORY...", "", 1, 0, SHAPE_LIST, false},
    [KEYWORD_SHELL] = {"SHELL", "[\"PROGRAM\", \"ARGUMENT\"...]", "", 1, 0, SHAPE_JSON, false},
    [KEYWORD_STOPSIGNAL] = {"STOPSIGNAL", "SIGNAL", "", 1, 1, SHAPE_WORDS, false},
    [KEYWORD_HEALTHCHECK] = {"HEALTHCHECK", "NONE, or HEALTHCHECK [OPTION...] CMD COMMAND",
                             " interval timeout start-period start-interval retries ", 0, 0,
                             SHAPE_CHECK, false},
    [KEYWORD_ONBUILD] = {"ONBUILD", "INSTRUCTION", "", 0, 0, SHAPE_TRIGGER, false},
    [KEYWORD_MAINTAINER] = {"MAINTAINER", "NAME", "", 1, 0, SHAPE_WORDS, false},
};

static const struct {
    const char *type;
    const char *keys; /* each between spaces */
} mount_types[] = {
    {"bind", " type target dst destination source src from rw readwrite ro readonly "},
    {"cache", " type target dst destination id ro readonly rw readwrite sharing from source src "
              "mode uid gid "},
    {"tmpfs", " type target dst destination size "},
    {"secret", " type target dst destination id source src env required mode uid gid "},
};

static bool is_listed(const char *list, const char *pair)
{
    AUTO_FREE char *key = string_copy_n(pair, strcspn(pair, "="));
    AUTO_FREE char *spaced = string_format(" %s ", key);
    return !strchr(key, ' ') && strstr(list, spaced);
}

static int misused(const struct syntax *syntax, struct err *err)
{
    err_set(err, ERR_ARGUMENT, NULL, "%s has the wrong arguments", syntax->keyword);
    return err_hint(err, "Write %s %s.", syntax->keyword, syntax->usage);
}

/* The length of the word at `text`, which ends at one of `ends` that is not quoted or escaped. */
static size_t word_length(const char *text, char escape, const char *ends)
{
    const char *at = text;
    for (char quote = 0; *at && (quote || !strchr(ends, *at)); at++) {
        if (*at == escape && quote != '\'' && at[1])
            at++;
        else if (*at == quote)
            quote = 0;
        else if (!quote && (*at == '"' || *at == '\''))
            quote = *at;
    }
    return (size_t)(at - text);
}

static char *unquote(const char *word, size_t length, char escape)
{
    struct buf plain = {0};
    char quote = 0;
    for (const char *at = word; at < word + length; at++) {
        if (*at == escape && quote != '\'' && at + 1 < word + length)
            buf_add_char(&plain, *++at);
        else if (*at == quote)
            quote = 0;
        else if (!quote && (*at == '"' || *at == '\''))
            quote = *at;
        else
            buf_add_char(&plain, *at);
    }
    return buf_take(&plain);
}

static void split_quoted(const char *text, char escape, struct strv *words)
{
    while (*(text += strspn(text, BLANKS))) {
        size_t length = word_length(text, escape, BLANKS);
        strv_add_owned(words, string_copy_n(text, length));
        text += length;
    }
}

void instruction_split_fields(const char *text, struct strv *fields)
{
    while (*text) {
        size_t length = word_length(text, '\0', ",");
        char *field = unquote(text, length, '\0');
        for (char *at = field; *at && *at != '='; at++)
            *at = (char)tolower((unsigned char)*at);
        strv_add_owned(fields, field);
        text += length + (text[length] != '\0');
    }
}

static int check_mount(const char *text, struct err *err)
{
    AUTO_STRV struct strv fields = {0};
    instruction_split_fields(text, &fields);
    const char *type = strv_lookup(&fields, "type");
    for (size_t i = 0; i < COUNT(mount_types); i++) {
        if (!text_equal(type ? type : "bind", mount_types[i].type))
            continue;
        STRV_FOREACH (field, &fields)
            if (!is_listed(mount_types[i].keys, field))
                return err_set(err, ERR_UNSUPPORTED, DOCKERFILE_HINT,
                               "a %s mount has no option '%.100s'", mount_types[i].type, field);
        return 0;
    }
    return err_set(err, ERR_UNSUPPORTED, "Use type=bind, cache, secret or tmpfs.",
                   "a mount of type '%.100s' is not supported", type);
}

static int add_flag(const struct syntax *syntax, const char *flag, struct strv *flags,
                    struct err *err)
{
    AUTO_FREE char *name = string_copy_n(flag, strcspn(flag, "="));
    const char *value = flag[strlen(name)] ? flag + strlen(name) + 1 : NULL;
    bool is_mount = text_equal(name, "mount");
    if (!is_listed(syntax->flags, name))
        return err_set(err, ERR_UNSUPPORTED, DOCKERFILE_HINT, "%s --%.100s is not supported",
                       syntax->keyword, name);
    if (!value && !text_equal(name, "link"))
        return err_set(err, ERR_ARGUMENT, "Write it as --NAME=VALUE.", "--%s needs a value", name);
    if (!is_mount && strv_lookup(flags, name))
        return err_set(err, ERR_ARGUMENT, "Keep one.", "--%s is given twice", name);
    if (text_equal(name, "network") && !text_equal(value, "none") && !text_equal(value, "default"))
        return err_set(err, ERR_UNSUPPORTED,
                       "Use --network=none, or give the build --allow or --host-port.",
                       "RUN --network=%.100s is not supported", value);
    strv_format(flags, "%s=%s", name, value ? value : "true");
    return is_mount ? check_mount(value, err) : 0;
}

/* Moves *text past them. */
static int parse_flags(const struct syntax *syntax, const char **text, char escape,
                       struct strv *flags, struct err *err)
{
    while (text_after(*text, "--")) {
        size_t length = word_length(*text, escape, BLANKS);
        AUTO_FREE char *flag = unquote(*text + 2, length - 2, escape);
        *text += length + strspn(*text + length, BLANKS);
        if (!*flag)
            break;
        if (add_flag(syntax, flag, flags, err) < 0)
            return -1;
    }
    return 0;
}

/* Whatever is not a JSON array is the other form. */
static int parse_list(const char *text, struct instruction *instruction, struct err *err)
{
    AUTO_JSON cJSON *list = *text == '[' ? json_parse(text, strlen(text), &(struct err){0}) : NULL;
    const cJSON *item;
    instruction->is_json = list;
    if (!list)
        strv_split(&instruction->words, text, BLANKS);
    cJSON_ArrayForEach (item, list) {
        if (!cJSON_IsString(item) || strstr(item->valuestring, JSON_NUL))
            return err_set(err, ERR_ARGUMENT, "Put each item in double quotes.",
                           "the JSON form takes only strings, with no NUL");
        strv_add(&instruction->words, item->valuestring);
    }
    return 0;
}

static int parse_pairs(const char *text, char escape, struct strv *pairs, struct err *err)
{
    AUTO_STRV struct strv words = {0};
    split_quoted(text, escape, &words);
    if (words.count > 1 && !strchr(words.items[0], '=')) {
        text += strlen(words.items[0]);
        STRV_ADD(pairs, words.items[0], text + strspn(text, BLANKS));
        return 0;
    }
    STRV_FOREACH (word, &words) {
        const char *equals = strchr(word, '=');
        if (!equals || equals == word)
            return err_set(err, ERR_ARGUMENT, "Put a value that has spaces in quotes.",
                           "'%.100s' is not NAME=VALUE", word);
        strv_add_owned(pairs, string_copy_n(word, (size_t)(equals - word)));
        strv_add(pairs, equals + 1);
    }
    return 0;
}

static int parse_check(const struct syntax *syntax, struct instruction *instruction,
                       struct err *err)
{
    const char *rest = instruction->rest;
    if (strcasecmp(rest, "NONE") == 0)
        return 0;
    if (strncasecmp(rest, "CMD", 3) != 0 || !rest[3] || !strchr(BLANKS, rest[3]))
        return misused(syntax, err);
    AUTO_FREE char *command = string_copy(rest + 3 + strspn(rest + 3, BLANKS));
    string_set(&instruction->rest, command);
    if (parse_list(command, instruction, err) < 0)
        return -1;
    return instruction->words.count ? 0 : misused(syntax, err);
}

/* `at` is a word that may start with [N]<<. */
static void note_heredoc(const char *at, struct instruction *instruction)
{
    const char *name = text_after(at + strspn(at, "0123456789"), "<<");
    if (!name)
        return;
    bool chomps = *name == '-';
    name += chomps;
    name += strspn(name, BLANKS);
    size_t length = word_length(name, '\\', BLANKS "<>;|&()");
    AUTO_FREE char *plain = unquote(name, length, '\\');
    if (!*plain)
        return;
    instruction->heredocs = memory_resize(instruction->heredocs, instruction->heredoc_count + 1,
                                          sizeof(struct heredoc));
    struct heredoc *heredoc = &instruction->heredocs[instruction->heredoc_count++];
    *heredoc = (struct heredoc){.word = string_copy_n(at, (size_t)(name + length - at)),
                                .expands = strlen(plain) == length,
                                .chomps = chomps};
    heredoc->name = TAKE(plain);
}

/* Within $(( )), << is a shift. */
static void find_heredocs(struct instruction *instruction)
{
    bool in_arithmetic = false;
    for (const char *at = instruction->rest; *(at += strspn(at, BLANKS));) {
        AUTO_FREE char *word = string_copy_n(at, word_length(at, '\\', BLANKS));
        if (!in_arithmetic)
            note_heredoc(at, instruction);
        in_arithmetic = (in_arithmetic || strstr(word, "((")) && !strstr(word, "))");
        at += strlen(word);
    }
}

static int parse_words(const struct syntax *syntax, char escape, struct instruction *instruction,
                       struct err *err)
{
    const char *rest = instruction->rest;
    switch (syntax->shape) {
    case SHAPE_QUOTED:
        split_quoted(rest, escape, &instruction->words);
        return 0;
    case SHAPE_LIST:
    case SHAPE_JSON:
        return parse_list(rest, instruction, err);
    case SHAPE_PAIRS:
        return parse_pairs(rest, escape, &instruction->words, err);
    case SHAPE_CHECK:
        return parse_check(syntax, instruction, err);
    default:
        strv_split(&instruction->words, rest, BLANKS);
        return 0;
    }
}

static bool has_right_words(const struct syntax *syntax, const struct instruction *instruction)
{
    const struct strv *words = &instruction->words;
    if (instruction->keyword == KEYWORD_FROM && words->count > 1)
        return words->count == 3 && strcasecmp(words->items[1], "AS") == 0;
    return words->count >= syntax->fewest && (!syntax->most || words->count <= syntax->most) &&
           (syntax->shape != SHAPE_JSON || instruction->is_json);
}

static int parse_alone(const char *text, char escape, struct instruction *instruction,
                       struct err *err)
{
    text += strspn(text, BLANKS);
    AUTO_FREE char *keyword = string_copy_n(text, strcspn(text, BLANKS));
    const struct syntax *syntax = syntaxes;
    while (syntax < syntaxes + KEYWORDS && strcasecmp(keyword, syntax->keyword) != 0)
        syntax++;
    if (syntax == syntaxes + KEYWORDS)
        return err_set(err, ERR_ARGUMENT, DOCKERFILE_HINT, "'%.100s' is not an instruction",
                       keyword);
    instruction->keyword = (enum keyword)(syntax - syntaxes);
    instruction->text = string_copy(text);
    text += strlen(keyword);
    text += strspn(text, BLANKS);
    if (parse_flags(syntax, &text, escape, &instruction->flags, err) < 0)
        return -1;
    size_t length = strlen(text);
    while (length > 0 && strchr(BLANKS, text[length - 1]))
        length--;
    instruction->rest = string_copy_n(text, length);
    if (parse_words(syntax, escape, instruction, err) < 0)
        return -1;
    if (syntax->heredocs && !instruction->is_json)
        find_heredocs(instruction);
    return has_right_words(syntax, instruction) ? 0 : misused(syntax, err);
}

int instruction_parse(const char *text, char escape, struct instruction *instruction,
                      struct err *err)
{
    AUTO(instruction_done) struct instruction trigger = {0};
    if (parse_alone(text, escape, instruction, err) < 0)
        return -1;
    if (instruction->keyword != KEYWORD_ONBUILD)
        return 0;
    if (!*instruction->rest)
        return misused(&syntaxes[KEYWORD_ONBUILD], err);
    if (parse_alone(instruction->rest, escape, &trigger, err) < 0)
        return -1;
    if (trigger.keyword == KEYWORD_ONBUILD || trigger.keyword == KEYWORD_FROM ||
        trigger.keyword == KEYWORD_MAINTAINER)
        return err_set(err, ERR_ARGUMENT, "Remove the line.", "%s cannot follow ONBUILD",
                       syntaxes[trigger.keyword].keyword);
    instruction->heredocs = TAKE(trigger.heredocs);
    instruction->heredoc_count = trigger.heredoc_count;
    trigger.heredoc_count = 0;
    return 0;
}

void instruction_done(struct instruction *instruction)
{
    for (size_t i = 0; i < instruction->heredoc_count; i++) {
        free(instruction->heredocs[i].word);
        free(instruction->heredocs[i].name);
        free(instruction->heredocs[i].content);
    }
    free(instruction->heredocs);
    free(instruction->text);
    free(instruction->rest);
    strv_done(&instruction->flags);
    strv_done(&instruction->words);
}
