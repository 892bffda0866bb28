/* Copies a manual page from stdin to stdout, rewriting from the tables whatever lies between
 * "<!-- generated: PART -->" and "<!-- end -->". `make manual` runs it on each page. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "command.h"
#include "cowfold/base/text.h"
#include "cowfold/tools/tool.h"
#include "help.h"

#define WIDTH 98

/* One entry of a definition list, with Markdown's marks escaped outside code spans. */
static void define(const char *term, const char *text)
{
    AUTO_BUF struct buf escaped = {0};
    AUTO_STRV struct strv words = {0};
    bool in_code = false;
    for (; text && *text; text++) {
        in_code ^= *text == '`';
        if (!in_code && strchr("*<[\\", *text))
            buf_add_char(&escaped, '\\');
        buf_add_char(&escaped, *text);
    }
    strv_split(&words, buf_text(&escaped), " ");
    printf("%s\n:", term);
    size_t column = 1;
    STRV_FOREACH (word, &words) {
        if (column + strlen(word) > WIDTH)
            column = (size_t)printf("\n ") - 1;
        column += (size_t)printf(" %s", word);
    }
    puts("\n");
}

static void print_commands(void)
{
    for (const struct command *command = NULL; (command = command_next(cli_families, command));) {
        AUTO_BUF struct buf text = {0};
        AUTO_FREE char *term =
            string_format("`%s%s%s`", command->name, command->operands ? " " : "",
                          command->operands ? command->operands : "");
        buf_add_string(&text, command->summary);
        if (command->alias)
            buf_format(&text, " Also `%s`.", command->alias);
        define(term, text.data);
        for (const struct arg *arg = command->flags; arg && arg->name; arg++) {
            AUTO_FREE char *syntax = help_option_syntax(arg);
            AUTO_FREE char *option = string_format("`%s %s`", command->name, syntax);
            if (!(arg->flags & ARG_INTERNAL))
                define(option, arg->help);
        }
    }
}

static void print_options(void)
{
    for (const struct settings_group *group = settings_groups; group->bit; group++) {
        printf("## %s\n\n", group->title);
        for (const struct arg *arg = group->args; arg->name; arg++) {
            AUTO_FREE char *syntax = help_option_syntax(arg);
            AUTO_FREE char *term = string_format("`%s`", syntax);
            if (!(arg->flags & ARG_INTERNAL))
                define(term, arg->help);
        }
    }
}

/* NOLINTNEXTLINE(misc-no-recursion): over our own tables. */
static void add_fields(struct buf *text, const struct field *fields)
{
    for (const struct field *field = fields; field->name; field++) {
        buf_format(text, "%s`%s`%s", field == fields ? "" : ", ", field->name,
                   field->optional ? "?" : "");
        if (!field->members)
            continue;
        buf_add_string(text, field->type == FIELD_OBJECTS ? " (a list of " : " (");
        add_fields(text, field->members);
        buf_add_char(text, ')');
    }
}

static void print_argument(const struct arg *arg)
{
    AUTO_BUF struct buf term = {0};
    buf_format(&term, "`%s`%s", arg->name, arg->flags & ARG_REQUIRED ? " (required)" : "");
    for (const char *const *choice = arg->choices; choice && *choice; choice++)
        buf_format(&term, "%s %s", choice == arg->choices ? ":" : ",", *choice);
    if (arg->fallback)
        buf_format(&term, " = %s", arg->fallback);
    define(term.data, arg->help);
}

static void print_tools(void)
{
    for (const struct tool *tool = NULL; (tool = tool_next(tool));) {
        AUTO_BUF struct buf result = {0};
        printf("## %s\n\n", tool->name);
        define(tool->traits & TOOL_CORE ? "Purpose (core)" : "Purpose", tool->description);
        for (const struct arg *arg = tool->args; arg && arg->name; arg++)
            print_argument(arg);
        add_fields(&result, tool->result);
        define("Result", result.data);
    }
}

int main(void)
{
    static const struct {
        const char *marker;
        void (*print)(void);
    } parts[] = {
        {"<!-- generated: commands -->\n", print_commands},
        {"<!-- generated: options -->\n", print_options},
        {"<!-- generated: tools -->\n", print_tools},
    };
    AUTO_FREE char *line = NULL;
    size_t size = 0;
    bool replacing = false;
    while (getline(&line, &size, stdin) > 0) {
        replacing &= !text_equal(line, "<!-- end -->\n");
        if (!replacing)
            fputs(line, stdout);
        for (size_t i = 0; i < COUNT(parts); i++)
            if (text_equal(line, parts[i].marker)) {
                putchar('\n');
                parts[i].print();
                replacing = true;
            }
    }
    return replacing || fflush(stdout) != 0;
}
