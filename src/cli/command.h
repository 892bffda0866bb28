/* The command line: a table row for each command, and what commands share. */
#pragma once

#include "cowfold/client/sandbox.h"

#define EXIT_USAGE 2
#define OPERANDS_ANY SIZE_MAX
#define GROUPS_LAUNCH (GROUPS_SANDBOX | GROUP_TERMINAL | GROUP_RUN | GROUP_PULL)

struct command;

struct invocation {
    const struct command *const *families; /* of every command */
    keeper_entry *keeper;
    const char *name;         /* of the command, as it was typed */
    struct settings settings; /* the configuration files, then the flags */
    void *flags;              /* the command's own struct */
    struct strv operands;
    const cJSON *options; /* the flags alone, as typed, under their long names */
    struct strv warnings; /* about the settings */
};

struct command {
    const char *name;     /* such as "ls" or "image import" */
    const char *alias;    /* another name for it, or NULL */
    const char *operands; /* for the usage line */
    const char *summary;

    const struct arg *flags; /* its own options, or NULL */
    size_t flags_size;
    size_t min_operands;
    size_t max_operands;
    unsigned groups; /* of settings; GROUP_GENERAL is implied */
    /* It runs a command in a sandbox: options end where that begins, and our failures exit 125. */
    bool runs_command;
    bool keeps_command; /* for later: options end at its second operand, where that begins */
    /* If set, it rewrites the flags and operands as typed, before anything reads them. */
    int (*expand)(cJSON *options, struct strv *operands, struct err *err);
    /* Returns the exit status, or -1. */
    int (*run)(struct invocation *invocation, struct err *err);
};

/* Families of commands. Each ends with a row that has no name. */
extern const struct command run_commands[];
extern const struct command agent_commands[];
extern const struct command service_commands[];
extern const struct command logs_commands[];
extern const struct command list_commands[];
extern const struct command stats_commands[];
extern const struct command manage_commands[];
extern const struct command update_commands[];
extern const struct command report_commands[];
extern const struct command snapshot_commands[];
extern const struct command volume_commands[];
extern const struct command network_commands[];
extern const struct command copy_commands[];
extern const struct command image_commands[];
extern const struct command build_commands[];
extern const struct command archive_commands[];
extern const struct command registry_commands[];
extern const struct command prune_commands[];
extern const struct command info_commands[];
extern const struct command changes_commands[];
extern const struct command server_commands[];
extern const struct command doctor_commands[];
extern const struct command complete_commands[];

/* All of those, and then NULL. */
extern const struct command *const cli_families[];

/* The command after `previous`, or the first for NULL. NULL after the last. */
const struct command *command_next(const struct command *const *families,
                                   const struct command *previous);

/* The command with this name or alias, or with Docker's longer name for it; or NULL. */
const struct command *command_find(const struct command *const *families, const char *name);

/* Opens the runtime, and collects what has crashed. */
int cli_open_runtime(const struct invocation *invocation, struct runtime *runtime, struct err *err);

/* Does that, and reads the record of the sandbox that `key` means: an id, the start of one, or a
 * name. */
int cli_find_sandbox(const struct invocation *invocation, const char *key, struct runtime *runtime,
                     struct record *record, struct err *err);

/* The records of the sandboxes that have all of `labels`, oldest first. */
int cli_list_sandboxes(const struct runtime *runtime, const struct strv *labels,
                       struct record_list *records, struct err *err);

/* Logs each as a warning. */
void cli_warn(const struct strv *warnings);
