/* update. */
#include "command.h"

static int update(struct invocation *invocation, struct err *err)
{
    AUTO_RUNTIME(runtime);
    AUTO_RECORD struct record record = {0};
    if (update_is_empty(invocation->flags))
        return err_set(err, ERR_ARGUMENT, "Give --allow, --memory, --cpus, --pids-limit or --disk.",
                       "there is nothing to change");
    if (cli_find_sandbox(invocation, invocation->operands.items[0], &runtime, &record, err) < 0)
        return -1;
    return sandbox_update(NULL, &runtime, record.id, invocation->flags, err);
}

const struct command update_commands[] = {
    {.name = "update",
     .operands = "SANDBOX",
     .summary = "Add network rules to a sandbox or change its limits, without restarting it.",
     .flags = update_fields,
     .flags_size = sizeof(struct update),
     .min_operands = 1,
     .max_operands = 1,
     .run = update},
    {0},
};
