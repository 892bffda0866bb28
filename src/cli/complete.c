/* What may come next on a command line, read from the same tables as the parser. The scripts in
 * src/packaging only carry words here and back. */
#include <stdio.h>
#include <string.h>

#include "cowfold/base/text.h"
#include "flags.h"

/* Stands for the unfinished word, to see where the parser puts it. */
#define CURSOR "\x01"

static void offer(const char *typed, const char *word, const char *description)
{
    if (word && text_after(word, typed))
        printf("%s\t%s\n", word, description ? description : "");
}

/* Offers the next word of each command whose name begins with `family`, such as "image ". */
static void offer_commands(const struct command *const *families, const char *typed,
                           const char *family)
{
    AUTO_STRV struct strv offered = {0};
    for (const struct command *command = NULL; (command = command_next(families, command));) {
        const char *rest = text_after(command->name, family);
        AUTO_FREE char *word = rest ? string_copy_n(rest, strcspn(rest, " ")) : NULL;
        if (!word || strv_contains(&offered, word))
            continue;
        strv_add(&offered, word);
        offer(typed, word, text_equal(word, rest) ? command->summary : NULL);
    }
}

static void offer_table(const char *typed, const struct arg *table)
{
    for (const struct arg *arg = table; arg && arg->name; arg++) {
        AUTO_FREE char *option = string_format("--%s", arg->name);
        if (!(arg->flags & ARG_INTERNAL))
            offer(typed, option, arg->help);
    }
}

static void offer_options(const char *typed, const struct command *command)
{
    offer_table(typed, command->flags);
    for (const struct settings_group *group = settings_groups; group->bit; group++)
        if ((command->groups | GROUP_GENERAL) & group->bit)
            offer_table(typed, group->args);
}

static void offer_choices(const char *typed, const struct command *command, const cJSON *options)
{
    const cJSON *option;
    cJSON_ArrayForEach (option, options) {
        const struct arg *arg = flags_find(command, option->string, 0);
        if (arg && arg->choices && text_equal(option->valuestring, CURSOR))
            for (const char *const *choice = arg->choices; *choice; choice++)
                offer(typed, *choice, NULL);
    }
}

static void offer_sandboxes(const char *typed, const struct store *store)
{
    struct record_list list = {0};
    if (record_list_read(store, &list, &(struct err){0}) < 0)
        return;
    for (size_t i = 0; i < list.count; i++) {
        const char *name = list.items[i].settings.life.name;
        offer(typed, name ? name : list.items[i].id, NULL);
    }
    record_list_done(&list);
}

static void offer_images(const char *typed, const struct store *store)
{
    AUTO_JSON cJSON *entries = image_list(store, &(struct err){0});
    const cJSON *entry;
    cJSON_ArrayForEach (entry, entries)
        offer(typed, json_string(entry, "name"), NULL);
}

static void offer_operand(const char *typed, const struct command *command, size_t position,
                          const char *chosen_store)
{
    AUTO_STRV struct strv usage = {0};
    strv_split(&usage, command->operands ? command->operands : "", " ");
    if (usage.count == 0 || (position > 0 && !text_ends_with(usage.items[0], "...")))
        return;
    bool images = text_after(usage.items[0], "IMAGE") != NULL;
    AUTO_STORE(store);
    if ((!images && !text_after(usage.items[0], "SANDBOX")) ||
        store_open(chosen_store, &store, &(struct err){0}) < 0)
        return;
    if (images && (command->groups & GROUP_LIMITS))
        offer(typed, IMAGE_HOST, "This machine's own programs.");
    (images ? offer_images : offer_sandboxes)(typed, &store);
}

/* `words` follow the command's name and end with CURSOR. */
static void offer_arguments(const char *typed, const struct command *command,
                            const struct strv *words, const char *default_store)
{
    AUTO_JSON cJSON *options = json_object();
    AUTO_STRV struct strv operands = {0};
    if (flags_parse(command, words, options, &operands, &(struct err){0}) < 0)
        return;
    const char *store = json_string(options, "store");
    if (!strv_contains(&operands, CURSOR))
        offer_choices(typed, command, options);
    else if (typed[0] != '-')
        offer_operand(typed, command, operands.count - 1, store ? store : default_store);
    else if (!command->runs_command || operands.count == 1)
        offer_options(typed, command);
}

static int complete(struct invocation *invocation, struct err *err)
{
    (void)err;
    const struct strv *line = &invocation->operands;
    const char *typed = line->items[line->count - 1];
    const struct command *command = NULL;
    AUTO_BUF struct buf name = {0};
    AUTO_STRV struct strv words = {0};
    for (size_t i = 0; i + 1 < line->count; i++) {
        if (command) {
            strv_add(&words, line->items[i]);
            continue;
        }
        buf_format(&name, "%s", line->items[i]);
        command = command_find(invocation->families, buf_text(&name));
        buf_format(&name, " ");
    }
    strv_add(&words, CURSOR);
    if (command)
        offer_arguments(typed, command, &words, invocation->settings.general.store);
    else
        offer_commands(invocation->families, typed, buf_text(&name));
    return 0;
}

const struct command complete_commands[] = {
    {.name = "complete",
     .operands = "-- WORD...",
     .summary = "List the ways to finish the last word of a command line, for a shell.",
     .min_operands = 1,
     .max_operands = OPERANDS_ANY,
     .run = complete},
    {0},
};
