/* Finding a command, and steps that the handlers of several take. */
#include "command.h"
#include "cowfold/base/log.h"
#include "cowfold/base/text.h"
#include "cowfold/store/collect.h"

const struct command *command_next(const struct command *const *families,
                                   const struct command *previous)
{
    for (bool next = !previous; *families; families++)
        for (const struct command *command = *families; command->name; command++) {
            if (next)
                return command;
            next = command == previous;
        }
    return NULL;
}

const struct command *command_find(const struct command *const *families, const char *name)
{
    const struct command *command = command_next(families, NULL);
    while (command && !text_equal(command->name, name) && !text_equal(command->alias, name))
        command = command_next(families, command);
    return command;
}

int cli_open_runtime(const struct invocation *invocation, struct runtime *runtime, struct err *err)
{
    if (runtime_open(runtime, &invocation->settings, err) < 0)
        return -1;
    collect_all(NULL, &runtime->store);
    return 0;
}

int cli_find_sandbox(const struct invocation *invocation, const char *key, struct runtime *runtime,
                     struct record *record, struct err *err)
{
    AUTO_FREE char *id = cli_open_runtime(invocation, runtime, err) < 0
                             ? NULL
                             : record_resolve(&runtime->store, key, true, err);
    return id ? record_read(&runtime->store, id, record, err) : -1;
}

void cli_warn(const struct strv *warnings)
{
    STRV_FOREACH (warning, warnings)
        log_line(LOG_WARNING, "%s", warning);
}
