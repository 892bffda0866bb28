/* types_generate typescript|python: prints a library's types, from the tables of the methods. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cowfold/base/text.h"
#include "make.h"
#include "methods.h"
#include "options.h"
#include "tools.h"

#define NAMED_MOST 128
#define ORIGIN "Generated from the tables in src/api and src/spec by `make manual`. Do not edit."

struct generator {
    bool python;
    const struct field *tables[NAMED_MOST]; /* those that have been printed, */
    struct strv names;                      /* and what each is called */
};

static const char *const arg_types[][2] = {
    [ARG_BOOL] = {"boolean", "bool"},
    [ARG_INTEGER] = {"number", "int"},
    [ARG_NUMBER] = {"number", "float"},
    [ARG_SIZE] = {"Size", "Size"},
    [ARG_DURATION] = {"Duration", "Duration"},
    [ARG_STRING] = {"string", "Text"},
    [ARG_LIST] = {"List", "Items"},
    [ARG_MAP] = {"Pairs", "Pairs"},
    [ARG_JSON] = {"Record<string, unknown>", "Mapping[str, object]"},
};

static const char *const field_types[][2] = {
    [FIELD_STRING] = {"string", "str"},
    [FIELD_INTEGER] = {"number", "int"},
    [FIELD_NUMBER] = {"number", "float"},
    [FIELD_BOOL] = {"boolean", "bool"},
    [FIELD_OBJECT] = {"Record<string, string>", "dict[str, str]"},
    [FIELD_STRINGS] = {"string[]", "list[str]"},
};

static const char *const preambles[] = {
    "// " ORIGIN "\n\n"
    "/** Bytes, or a string such as '512m'. */\n"
    "export type Size = number | string;\n"
    "/** Seconds, or a string such as '1500ms' or '5m'. */\n"
    "export type Duration = number | string;\n"
    "export type List = string | number | readonly (string | number)[];\n"
    "export type Pairs = Readonly<Record<string, string | undefined>> | readonly string[];\n",
    "# " ORIGIN "\n\n"
    "import os\n"
    "from collections.abc import Mapping, Sequence\n"
    "from dataclasses import dataclass\n"
    "from typing import Literal, Optional, TypedDict, Union\n\n"
    "Text = Union[str, 'os.PathLike[str]']\n"
    "Size = Union[int, str]  # bytes, or such as '512m'\n"
    "Duration = Union[float, str]  # seconds, or such as '1500ms' or '5m'\n"
    "Items = Union[Text, int, Sequence[Union[Text, int]]]\n"
    "Pairs = Union[Mapping[str, str], Sequence[str]]\n",
};

static char *type_name(const char *prefix, const char *word, const char *suffix)
{
    return string_format("%s%c%s%s", prefix, toupper((unsigned char)*word), word + 1, suffix);
}

static char *member_name(const struct generator *out, const char *camel)
{
    struct buf name = {0};
    for (; *camel; camel++)
        if (out->python && isupper((unsigned char)*camel))
            buf_format(&name, "_%c", tolower((unsigned char)*camel));
        else
            buf_add_char(&name, *camel);
    return buf_take(&name);
}

static char *one_of(const struct generator *out, const char *const *choices)
{
    AUTO_STRV struct strv quoted = {0};
    for (; *choices; choices++)
        strv_format(&quoted, "'%s'", *choices);
    AUTO_FREE char *joined = strv_join(&quoted, out->python ? ", " : " | ");
    return out->python ? string_format("Literal[%s]", joined) : TAKE(joined);
}

static void print_param(const struct generator *out, const char *key, const struct arg *arg)
{
    AUTO_FREE char *name = member_name(out, key);
    AUTO_FREE char *type = arg->choices ? one_of(out, arg->choices)
                           : arg->type == ARG_JSON && arg->value
                               ? string_copy(arg->value)
                               : string_copy(arg_types[arg->type][out->python]);
    if (arg->otherwise) {
        AUTO_FREE char *choices = TAKE(type);
        type = string_format(out->python ? "Union[%s, str]" : "%s | (string & {})", choices);
    }
    if (out->python)
        printf("    # %s\n    %s: %s\n", arg->help, name, type);
    else
        printf("  /** %s */\n  %s%s: %s;\n", arg->help, name, arg->flags & ARG_REQUIRED ? "" : "?",
               type);
}

/* Python's methods pass these by position, and cannot leave a key out of a type as TypeScript's do.
 */
static bool is_positional(const struct method *method, const struct arg *arg)
{
    return (arg->flags & ARG_REQUIRED) || text_equal(arg->name, "command") ||
           text_equal(arg->name, "argv") ||
           (text_equal(method->name, "run") && text_equal(arg->name, "stdin"));
}

static void print_params(const struct generator *out, const struct method *method)
{
    static const struct arg sandbox = {
        .type = ARG_STRING, .flags = ARG_REQUIRED, .help = "Its id or name."};
    AUTO_FREE char *name = type_name("", method->name, "Params");
    if (out->python)
        printf("\n\nclass %s(TypedDict, total=False):\n    \"\"\"The options of %s.\"\"\"\n", name,
               method->name);
    else
        printf("\nexport interface %s {\n", name);
    if (!out->python && (method->traits & METHOD_ON_SANDBOX))
        print_param(out, "sandbox", &sandbox);
    for (const struct arg *arg = method->args; arg && arg->name; arg++)
        if (!out->python || !is_positional(method, arg))
            print_param(out, arg->name, arg);
    for (const struct arg *option = NULL; (option = options_next(method, option));) {
        AUTO_FREE char *key = options_name(option);
        print_param(out, key, option);
    }
    if (!out->python)
        puts("}");
}

static const char *known_name(const struct generator *out, const struct field *table)
{
    for (size_t i = 0; i < out->names.count; i++)
        if (out->tables[i] == table)
            return out->names.items[i];
    return NULL;
}

static void print_field(const struct generator *out, const struct field *field)
{
    AUTO_FREE char *name = member_name(out, field->name);
    const char *one =
        field->members ? known_name(out, field->members) : field_types[field->type][out->python];
    AUTO_FREE char *type = field->type != FIELD_OBJECTS ? string_copy(one)
                           : out->python                ? string_format("list[%s]", one)
                                                        : string_format("%s[]", one);
    if (!out->python)
        printf("  %s%s: %s;\n", name, field->optional ? "?" : "", type);
    else if (field->optional)
        printf("    %s: Optional[%s] = None\n", name, type);
    else
        printf("    %s: %s\n", name, type);
}

/* Those of its members come first. NOLINTNEXTLINE(misc-no-recursion): over our own tables. */
static void print_table(struct generator *out, const char *stem, const char *name,
                        const struct field *table)
{
    for (const struct field *field = table; field->name; field++) {
        AUTO_FREE char *inner = type_name(stem, field->name, "");
        if (field->members && !known_name(out, field->members))
            print_table(out, inner, inner, field->members);
    }
    if (out->names.count == NAMED_MOST)
        abort();
    out->tables[out->names.count] = table;
    strv_add(&out->names, name);
    printf(out->python ? "\n\n@dataclass(frozen=True)\nclass %s:\n" : "\nexport interface %s {\n",
           name);
    for (int optional = 0; optional <= 1; optional++)
        for (const struct field *field = table; field->name; field++)
            if (field->optional == optional)
                print_field(out, field);
    if (!out->python)
        puts("}");
}

static void print_result(struct generator *out, const struct method *method)
{
    AUTO_FREE char *stem = type_name("", method->name, "");
    AUTO_FREE char *name = type_name("", method->name, "Result");
    const char *same = method->result                       ? known_name(out, method->result)
                       : method->traits & METHOD_ANY_RESULT ? "Record<string, unknown>"
                                                            : "Record<string, never>";
    if (!same)
        print_table(out, stem, name, method->result);
    else if (!out->python)
        printf("\nexport type %s = %s;\n", name, same);
}

static void print_index(void)
{
    puts("\nexport interface Methods {");
    for (const struct method *method = NULL; (method = method_next(method));) {
        AUTO_FREE char *stem = type_name("", method->name, "");
        printf("  %s: { params: %sParams; result: %sResult };\n", method->name, stem, stem);
    }
    puts("}\n\nexport const TOOLS: { name: string; description: string; inputSchema: object }[] = "
         "[");
    AUTO_JSON cJSON *tools = api_tools_describe();
    const cJSON *tool;
    cJSON_ArrayForEach (tool, tools) {
        AUTO_FREE char *text = json_print(tool);
        printf("  %s,\n", text);
    }
    puts("];");
}

int main(int argc, char **argv)
{
    struct generator out = {.python = argc > 1 && text_equal(argv[1], "python")};
    const char *constant = out.python ? "" : "export const ";
    const char *end = out.python ? "" : ";";
    AUTO_FREE char *codes = one_of(&out, method_error_names);
    printf("%s%sErrorCode = %s%s\n\n", preambles[out.python], out.python ? "" : "export type ",
           codes, end);
    printf("%sVERSION = %d%s\n%sCHUNK = %d%s\n%sWINDOW = %d%s\n", constant, API_VERSION, end,
           constant, API_CHUNK, end, constant, API_WINDOW, end);
    print_table(&out, "Sandbox", "SandboxInfo", make_info_fields);
    print_table(&out, "Denial", "Denial", method_denial_fields);
    for (const struct method *method = NULL; (method = method_next(method));) {
        print_params(&out, method);
        print_result(&out, method);
    }
    if (!out.python)
        print_index();
    strv_done(&out.names);
    return fflush(stdout) != 0;
}
