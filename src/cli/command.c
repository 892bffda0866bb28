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

static const char *own_name(const char *name)
{
    static const char *const synonyms[][2] = {
        {"container list", "ls"},
        {"container remove", "rm"},
        {"image list", "image ls"},
        {"image remove", "image rm"},
    };
    static const char *const of_containers[] = {
        "cp",      "create", "exec", "inspect", "kill",  "logs", "ls",     "port", "ps",
        "restart", "rm",     "run",  "start",   "stats", "stop", "update", "wait"};
    for (size_t i = 0; i < COUNT(synonyms); i++)
        if (text_equal(name, synonyms[i][0]))
            return synonyms[i][1];
    for (size_t i = 0; i < COUNT(of_containers); i++)
        if (text_equal(text_after(name, "container "), of_containers[i]))
            return of_containers[i];
    return name;
}

const struct command *command_find(const struct command *const *families, const char *name)
{
    name = own_name(name);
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
    if (!id && err->code == ERR_NOT_FOUND)
        err_hint(err, "`cowfold ls` lists them. A foreground `run` removes its sandbox, unless it "
                      "is given --keep.");
    return id ? record_read(&runtime->store, id, record, err) : -1;
}

int cli_list_sandboxes(const struct runtime *runtime, const struct strv *labels,
                       struct record_list *records, struct err *err)
{
    if (record_list_read(&runtime->store, records, err) < 0)
        return -1;
    for (size_t i = records->count; i-- > 0;)
        if (!record_has_labels(&records->items[i], labels))
            record_list_remove(records, i);
    return 0;
}

void cli_warn(const struct strv *warnings)
{
    STRV_FOREACH (warning, warnings)
        log_line(LOG_WARNING, "%s", warning);
}
