/* Steps that the handlers of several commands take. */
#include "cowfold/base/log.h"
#include "cowfold/cli/cli.h"

int cli_open_runtime(const struct invocation *invocation, struct runtime *runtime, struct err *err)
{
    if (runtime_open(runtime, &invocation->settings, err) < 0)
        return -1;
    sandbox_collect(runtime);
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
