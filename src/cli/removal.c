#include "removal.h"

#include "cowfold/base/log.h"

const struct arg removal_args[] = {
    {ARG("force", ARG_BOOL, struct removal_flags, force), .letter = 'f',
     .help = "Say nothing of one that does not exist."},
    {0},
};

int removal_run(const struct invocation *invocation, const struct store *store,
                int (*remove_one)(const struct store *store, const char *name, struct err *err))
{
    const struct removal_flags *flags = invocation->flags;
    int status = 0;
    struct err err;
    STRV_FOREACH (name, &invocation->operands)
        if (remove_one(store, name, &err) < 0 && !(flags->force && err.code == ERR_NOT_FOUND)) {
            log_fatal(&err);
            status = 1;
        }
    return status;
}
