/* From argv to a command's handler, and from its outcome to an exit status. */
#include "command.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "config.h"
#include "cowfold/base/log.h"
#include "cowfold/base/text.h"
#include "cowfold/cli/cli.h"
#include "cowfold/client/job.h"
#include "cowfold/store/snapshot.h"
#include "cowfold/tools/policy.h"
#include "cowfold/tools/tool.h"
#include "docker_options.h"
#include "flags.h"
#include "help.h"

const struct command *const cli_families[] = {
    run_commands,    service_commands,  logs_commands,     agent_commands,
    list_commands,   stats_commands,    manage_commands,   update_commands,
    copy_commands,   changes_commands,  report_commands,   snapshot_commands,
    volume_commands, network_commands,  build_commands,    archive_commands,
    image_commands,  registry_commands, prune_commands,    info_commands,
    server_commands, doctor_commands,   complete_commands, NULL,
};

/* Takes the one or two words of a command's name out of argv. General options may come before. */
static const struct command *split_command(char **argv, struct buf *name, struct strv *words)
{
    const struct command *command = NULL;
    for (; *argv && !command; argv++) {
        AUTO_FREE char *option = string_copy_n(*argv, strcspn(*argv, "="));
        if (text_after(option, "--") && flags_find(&(struct command){0}, option + 2, 0)) {
            strv_add(words, *argv);
            if (!strchr(*argv, '=') && argv[1])
                strv_add(words, *++argv);
        } else if (text_equal(*argv, "help") || text_equal(*argv, "--help") ||
                   text_equal(*argv, "-h")) {
            strv_add(words, "--help");
        } else if (strchr(buf_text(name), ' ')) {
            break;
        } else {
            buf_format(name, "%s%s", name->length ? " " : "", *argv);
            command = command_find(cli_families, name->data);
        }
    }
    strv_add_array(words, (const char *const *)argv);
    return command;
}

static int explain_no_command(const char *name, bool help)
{
    AUTO_STRV struct strv known = {0};
    AUTO_FREE char *prefix = string_format("%s%s", name, *name ? " " : "");
    bool family = false;
    struct err err;
    for (const struct command *command = NULL; (command = command_next(cli_families, command));) {
        strv_add(&known, command->name);
        family |= text_after(command->name, prefix) != NULL;
        if (command->alias && strchr(command->alias, ' ')) {
            strv_add(&known, command->alias);
            family |= text_after(command->alias, prefix) != NULL;
        }
    }
    if (text_equal(name, "--version") || text_equal(name, "-v")) {
        puts("cowfold " COWFOLD_VERSION);
        return 0;
    }
    if (family && help) {
        help_commands(cli_families, prefix);
        return 0;
    }
    /* The second word may be an argument of a first that was mistyped. */
    AUTO_FREE char *first = string_copy_n(name, strcspn(name, " "));
    AUTO_FREE char *start = string_format("%s ", first);
    bool first_known = false;
    STRV_FOREACH (candidate, &known)
        first_known |= text_after(candidate, start) != NULL;
    AUTO_FREE char *hint = string_format("`cowfold %s--help` lists them.", prefix);
    if (family)
        err_set(&err, ERR_ARGUMENT, hint, "a command is missing");
    else if (docker_command_check(name, &err) == 0)
        args_unknown("command", first_known ? name : first, &known, &err);
    /* There are too many for one hint. */
    if (text_after(err.hint, "Use one of"))
        err_hint(&err, "`cowfold --help` lists them.");
    log_fatal(&err);
    return EXIT_USAGE;
}

static int check_operands(const struct command *command, const struct strv *operands,
                          struct err *err)
{
    if (operands->count < command->min_operands)
        err_set(err, ERR_ARGUMENT, NULL, "%s needs more arguments", command->name);
    else if (operands->count > command->max_operands)
        err_set(err, ERR_ARGUMENT, NULL, "unexpected argument '%.100s'",
                operands->items[command->max_operands]);
    else
        return 0;
    return err_hint(err, "Usage: cowfold %s [OPTION...] %s", command->name,
                    command->operands ? command->operands : "");
}

static int read_settings(const struct command *command, struct invocation *invocation,
                         struct err *err)
{
    AUTO_JSON cJSON *options = flags_with_inherited(command, invocation->options);
    struct settings *settings = &invocation->settings;
    unsigned groups = command->groups | GROUP_GENERAL;
    /* A sandbox has its own user, directory and variables, which only a flag changes. */
    unsigned configured = groups & GROUP_LIMITS ? groups : groups & ~(unsigned)GROUP_PROCESS;
    struct job_report_settings *ci = command->flags == job_report_args ? invocation->flags : NULL;
    if (args_parse(command->flags, NULL, invocation->flags, err) < 0 ||
        config_load(json_string(options, "config"),
                    &(struct config_target){configured, settings, ci}, err) < 0)
        return -1;
    if (settings_apply(settings, groups, options, ARGS_FROM_FLAGS, err) < 0 ||
        args_apply(command->flags, options, ARGS_FROM_FLAGS, invocation->flags, err) < 0)
        return -1;
    if (log_open(settings->general.log_level, settings->general.log_file, err) < 0 ||
        (ci && job_report_allow_from(ci, &settings->network, &invocation->warnings, err) < 0))
        return -1;
    if (groups & GROUP_LIMITS)
        config_inherit_matching(invocation->options, &settings->network, &settings->process.env);
    if ((groups & GROUP_LIMITS) && invocation->operands.count > 0 &&
        snapshot_inherit_mounts(settings, invocation->operands.items[0], &invocation->warnings,
                                err) < 0)
        return -1;
    if (!(groups & GROUP_LIMITS))
        return config_read_env_files(&settings->process, err);
    if (config_resolve(settings, &invocation->warnings, err) < 0)
        return -1;
    if (!(groups & GROUP_SERVER))
        return 0;
    return tool_check_selection(&settings->server, err) < 0 ? -1 : policy_check(settings, err);
}

static int invoke(const struct command *command, const struct strv *words,
                  struct invocation *invocation)
{
    AUTO_JSON cJSON *options = json_object();
    invocation->options = options;
    struct err err;
    bool parsed = flags_parse(command, words, options, &invocation->operands, &err) == 0;
    if (parsed && json_bool(options, "help")) {
        help_command(command);
        return 0;
    }
    bool usable =
        parsed && check_operands(command, &invocation->operands, &err) == 0 &&
        (!command->expand || command->expand(options, &invocation->operands, &err) == 0) &&
        read_settings(command, invocation, &err) == 0;
    int status = usable ? command->run(invocation, &err) : -1;
    if (status >= 0 && (fflush(stdout) != 0 || ferror(stdout)))
        status = err_errno(&err, "Check where the output goes.", "cannot write the output");
    if (status >= 0)
        return status;
    /* Our reader has had enough, as `head` does. */
    if (err.number == EPIPE && task_poll(NULL, &(struct pollfd){STDOUT_FILENO, 0, 0}, 1, 0) > 0)
        return 128 + SIGPIPE;
    log_fatal(&err);
    return command->runs_command ? EXIT_OURS : usable ? 1 : EXIT_USAGE;
}

int cli_main(int argc, char **argv, keeper_entry *keeper)
{
    AUTO_BUF struct buf name = {0};
    AUTO_STRV struct strv words = {0};
    struct invocation invocation = {.families = cli_families, .keeper = keeper};
    const struct command *command = split_command(argv + (argc > 0), &name, &words);
    int status;
    if (command) {
        AUTO_FREE void *flags = memory_new(command->flags_size);
        invocation.name = buf_text(&name);
        invocation.flags = flags;
        status = invoke(command, &words, &invocation);
        args_done(command->flags, flags);
    } else {
        status = explain_no_command(buf_text(&name), strv_contains(&words, "--help"));
    }
    settings_done(&invocation.settings);
    strv_done(&invocation.operands);
    strv_done(&invocation.warnings);
    return status;
}
