/* getopt_long is not used because it accepts abbreviations, which a later option would break. */
#include "flags.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "cowfold/base/text.h"
#include "docker_options.h"

struct parser {
    const struct command *command;
    char **word; /* the next one */
    cJSON *options;
};

static const struct arg *find_in(const struct arg *table, const char *name, char letter)
{
    if (name)
        return args_find(table, name);
    for (const struct arg *arg = table; arg && arg->name; arg++)
        if (arg->letter == letter)
            return arg;
    return NULL;
}

const struct arg *flags_find(const struct command *command, const char *name, char letter)
{
    const struct arg *arg = find_in(command->flags, name, letter);
    for (const struct settings_group *group = settings_groups; group->bit && !arg; group++)
        if ((command->groups | GROUP_GENERAL) & group->bit)
            arg = find_in(group->args, name, letter);
    return arg;
}

static int refuse_unknown(const struct command *command, const char *typed, struct err *err)
{
    AUTO_STRV struct strv names = {0};
    AUTO_STRV struct strv known = {0};
    args_names(command->flags, &names);
    for (const struct settings_group *group = settings_groups; group->bit; group++)
        if ((command->groups | GROUP_GENERAL) & group->bit)
            args_names(group->args, &names);
    STRV_FOREACH (name, &names)
        strv_format(&known, "--%s", name);
    args_unknown("option", typed, &known, err);
    return text_after(err->hint, "Did you mean")
               ? -1
               : err_hint(err, "See `cowfold %s --help`.", command->name);
}

char *flags_inherit(const char *text)
{
    if (strchr(text, '=') || !*text)
        return string_copy(text);
    const char *value = getenv(text);
    return value ? string_format("%s=%s", text, value) : NULL;
}

cJSON *flags_with_inherited(const struct command *command, const cJSON *options)
{
    cJSON *complete = json_object();
    const cJSON *option;
    const cJSON *item;
    cJSON_ArrayForEach (option, options) {
        if (!(flags_find(command, option->string, 0)->flags & ARG_INHERITS)) {
            json_add(complete, option->string, json_copy(option));
            continue;
        }
        cJSON *pairs = json_add(complete, option->string, json_array());
        cJSON_ArrayForEach (item, option)
            json_add_owned(pairs, NULL, flags_inherit(item->valuestring));
    }
    return complete;
}

static void store_option(cJSON *options, const struct arg *arg, const char *value)
{
    if (arg->type != ARG_LIST && arg->type != ARG_MAP) {
        cJSON_DeleteItemFromObjectCaseSensitive(options, arg->name);
        json_add_string(options, arg->name, value);
        return;
    }
    cJSON *list = json_get(options, arg->name);
    json_add_string(list ? list : json_add(options, arg->name, json_array()), NULL, value);
}

static const struct arg *find_any(const struct command *command, const char *name, char letter)
{
    const struct arg *arg = flags_find(command, name, letter);
    return arg ? arg : docker_option_find(command, name, letter);
}

static bool is_choice(const struct arg *arg, const char *value)
{
    const char *const *choice = arg->choices;
    while (*choice && strcasecmp(*choice, value) != 0)
        choice++;
    return *choice != NULL;
}

/* `value` is what was attached to the option itself, or NULL. */
static int add_option(struct parser *parser, const struct arg *arg, const char *value,
                      struct err *err)
{
    AUTO_STRV struct strv ours = {0}; /* a name and a value, or nothing */
    if (!value && arg->bare && !(*parser->word && is_choice(arg, *parser->word)))
        value = arg->bare;
    if (!value)
        value = arg->type == ARG_BOOL ? "true" : *parser->word ? *parser->word++ : NULL;
    if (!value)
        return err_set(err, ERR_ARGUMENT, arg->help ? arg->help : "Give one, or leave it out.",
                       "--%s needs a value", arg->name);
    if (arg == args_find(mount_settings_args, "volume"))
        docker_volume_translate(value, &ours);
    else if (arg == flags_find(parser->command, arg->name, 0))
        STRV_ADD(&ours, arg->name, value);
    else if (docker_option_translate(arg, value, &ours, err) < 0)
        return -1;
    if (ours.count == 0)
        return 0;
    const struct arg *own = flags_find(parser->command, ours.items[0], 0);
    if (!own)
        return err_set(err, ERR_ARGUMENT, "Leave it out.", "%s takes no --%s",
                       parser->command->name, arg->name);
    value = ours.items[1];
    if (own->otherwise && *value && !is_choice(own, value)) {
        const char *earlier = json_string(parser->options, own->otherwise);
        if (earlier && !text_equal(earlier, value))
            return err_set(err, ERR_ARGUMENT, "Leave out one of them.",
                           "--%s takes only one of '%.100s' and '%.100s'", own->name, earlier,
                           value);
        own = flags_find(parser->command, own->otherwise, 0);
    }
    store_option(parser->options, own, value);
    return 0;
}

static int parse_long(struct parser *parser, const char *word, struct err *err)
{
    const char *equals = strchr(word, '=');
    AUTO_FREE char *typed = string_copy_n(word, strcspn(word, "="));
    const struct arg *arg = find_any(parser->command, typed + 2, 0);
    if (!arg)
        return refuse_unknown(parser->command, typed, err);
    return add_option(parser, arg, equals ? equals + 1 : NULL, err);
}

/* -it, -m 1g, -m1g or -m=1g. */
static int parse_letters(struct parser *parser, const char *letters, struct err *err)
{
    for (; *letters; letters++) {
        const struct arg *arg = find_any(parser->command, NULL, *letters);
        if (!arg)
            return refuse_unknown(parser->command, (char[]){'-', *letters, '\0'}, err);
        if (letters[1] == '=' || (letters[1] && arg->type != ARG_BOOL))
            return add_option(parser, arg, letters + (letters[1] == '=' ? 2 : 1), err);
        if (add_option(parser, arg, NULL, err) < 0)
            return -1;
    }
    return 0;
}

/* As in Docker, -h with a value is the host name, for a command that has one. */
static bool asks_for_help(const struct parser *parser, const char *word)
{
    const char *next = *parser->word;
    return text_equal(word, "--help") ||
           (text_equal(word, "-h") &&
            (!next || *next == '-' || !flags_find(parser->command, NULL, 'h')));
}

int flags_parse(const struct command *command, const struct strv *words, cJSON *options,
                struct strv *operands, struct err *err)
{
    struct parser parser = {command, words->items, options};
    while (parser.word && *parser.word) {
        const char *word = *parser.word++;
        if (text_equal(word, "--"))
            break;
        if (asks_for_help(&parser, word)) {
            json_add_bool(options, "help", true);
            return 0;
        }
        if (word[0] == '-' && word[1]) {
            if ((word[1] == '-' ? parse_long(&parser, word, err)
                                : parse_letters(&parser, word + 1, err)) < 0)
                return -1;
            continue;
        }
        strv_add(operands, word);
        if (command->runs_command) {
            parser.word += text_equal(*parser.word, "--");
            break;
        }
        if (command->keeps_command && operands->count == 2)
            break;
    }
    strv_add_array(operands, (const char *const *)parser.word);
    return 0;
}
