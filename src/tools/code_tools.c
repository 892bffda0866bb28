/* run_code. */
#include <string.h>

#include "code_session.h"
#include "cowfold/base/text.h"

static const struct arg code_args[] = {
    SANDBOX_ARG(struct command_args),
    {ARG("language", ARG_STRING, struct command_args, language), .flags = ARG_REQUIRED,
     .choices = CHOICES("python", "javascript", "typescript", "shell"),
     .help = "The image must have its interpreter."},
    {ARG("code", ARG_BYTES, struct command_args, input), .flags = ARG_REQUIRED,
     .help = "The program. Print what you want back."},
    {ARG("session", ARG_STRING, struct command_args, session),
     .help = "Python or JavaScript calls with one name share variables, even after a timeout, and "
             "return the last expression and matplotlib figures."},
    TIMEOUT_ARG,
    {0},
};

static const struct field code_result[] = {COMMAND_FIELDS,
                                           {"value", FIELD_STRING, true, NULL},
                                           {"newSession", FIELD_BOOL, true, NULL},
                                           {0}};

/* Node before 22 takes its standard input for CommonJS unless it is told otherwise. Returns the
 * probe that asks it whether the code is CommonJS, or NULL if it can be nothing else. */
static const char *const *commonjs_probe(const char *code)
{
    static const char *const check[] = {"node", "--input-type=commonjs", "--check", "-", NULL};
    return strstr(code, "import") || strstr(code, "export") || strstr(code, "await") ? check : NULL;
}

/* The code goes on standard input, so imports resolve from /workspace and no file is left there. */
static int run_code(struct tool_call *call, void *opaque, struct err *err)
{
    /* A shell's commands would otherwise read the rest of their own script. */
    static const char source[] = "exec 3<&0 </dev/null; . /dev/fd/3";
    struct command_args *args = opaque;
    if (text_strip_bom(&args->input, err) < 0)
        return err_set(err, ERR_ARGUMENT, "Write it as an escape.", "code holds a NUL character");
    const struct {
        const char *language;
        const char *image;
        struct candidate candidates[5];
    } languages[] = {
        {"python",
         "python:3.12-slim",
         {{CHOICES("python3", "-u", "-"), NULL}, {CHOICES("python", "-u", "-"), NULL}}},
        {"javascript",
         "node:22-alpine",
         {{CHOICES("node", "--input-type=commonjs", "-"), commonjs_probe(args->input.data)},
          {CHOICES("node", "--input-type=module", "-"), NULL},
          {CHOICES("bun", "run", "-"), NULL},
          {CHOICES("deno", "run", "-A", "--ext=js", "-"), NULL}}},
        {"typescript",
         "node:24-alpine",
         {{CHOICES("deno", "run", "-A", "--ext=ts", "-"), NULL},
          {CHOICES("bun", "run", "-"), NULL},
          {CHOICES("node", "-"),
           CHOICES("node", "-e", "process.exit(process.features.typescript ? 0 : 1)")},
          {CHOICES("tsx", "-"), NULL}}},
        {"shell",
         "busybox",
         {{CHOICES("bash", "-c", source), NULL}, {CHOICES("/bin/sh", "-c", source), NULL}}},
    };
    size_t i = 0;
    while (i + 1 < COUNT(languages) && !text_equal(languages[i].language, args->language))
        i++;
    int outcome = args->session ? code_session_run(call, args, err)
                                : command_run_first(call, args, languages[i].candidates, err);
    if (outcome != 1)
        return outcome;
    err_set(err, ERR_NOT_FOUND, NULL, "this sandbox's image has no interpreter for %s",
            args->language);
    return err_hint(err, "Install one, or call create_sandbox with the image %s.",
                    languages[i].image);
}

const struct tool code_tools[] = {
    {"run_code",
     "Run a Python, JavaScript, TypeScript or shell program in /workspace without writing a file "
     "or quoting it. "
     "The result is as for execute_command.",
     TOOL_DESTRUCTIVE | TOOL_OPEN_WORLD, code_args, sizeof(struct command_args), code_result,
     run_code},
    {0},
};
