#include "help.h"

#include <stdio.h>
#include <string.h>

#include "cowfold/base/text.h"

#define TEXT_COLUMN 30
#define WIDTH 100

static void print_entry(const char *term, const char *text)
{
    AUTO_STRV struct strv words = {0};
    size_t column = (size_t)printf("  %s", term);
    strv_split(&words, text ? text : "", " ");
    bool fresh = column >= TEXT_COLUMN;
    STRV_FOREACH (word, &words) {
        if (fresh || column + 1 + strlen(word) > WIDTH) {
            putchar('\n');
            column = 0;
        }
        column += (size_t)printf("%*s %s", column < TEXT_COLUMN ? (int)(TEXT_COLUMN - column) : 0,
                                 "", word);
        fresh = false;
    }
    putchar('\n');
}

char *help_option_syntax(const struct arg *arg)
{
    struct buf syntax = {0};
    if (arg->letter)
        buf_format(&syntax, "-%c, ", arg->letter);
    buf_format(&syntax, "--%s", arg->name);
    if (arg->value)
        buf_format(&syntax, " %s", arg->value);
    for (const char *const *choice = arg->choices; !arg->value && choice && *choice; choice++)
        buf_format(&syntax, "%c%s", choice == arg->choices ? ' ' : '|', *choice);
    return buf_take(&syntax);
}

static void print_options(const char *title, const struct arg *table)
{
    if (table && table->name)
        printf("\n%s:\n", title);
    for (const struct arg *arg = table; arg && arg->name; arg++) {
        AUTO_FREE char *syntax = help_option_syntax(arg);
        if (!(arg->flags & ARG_INTERNAL))
            print_entry(syntax, arg->help);
    }
}

void help_command(const struct command *command)
{
    printf("Usage: cowfold %s [OPTION...]%s%s\n\n%s\n", command->name, command->operands ? " " : "",
           command->operands ? command->operands : "", command->summary);
    print_options("Options", command->flags);
    for (const struct settings_group *group = settings_groups; group->bit; group++)
        if ((command->groups | GROUP_GENERAL) & group->bit)
            print_options(group->title, group->args);
}

void help_commands(const struct command *const *families, const char *prefix)
{
    puts("Usage: cowfold COMMAND [OPTION...] [ARGUMENT...]\n\n"
         "Disposable Linux sandboxes, with no daemon and no root. Try:\n"
         "  cowfold run host -- sh -c 'echo hello'\n\nCommands:");
    for (const struct command *command = NULL; (command = command_next(families, command));)
        if (text_after(command->name, prefix))
            print_entry(command->name, command->summary);
        else if (command->alias && text_after(command->alias, prefix))
            print_entry(command->alias, command->summary);
    if (text_equal(prefix, "container "))
        puts("\nThe commands on sandboxes, such as ls, run and rm, may also follow `container`.");
    puts("\n`cowfold COMMAND --help` lists a command's options, and cowfold(1) is the manual.");
}
