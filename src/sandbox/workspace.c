#include "cowfold/workspace.h"

int workspace_resolve(struct settings *settings, struct strv *warnings, struct err *err)
{
    (void)settings, (void)warnings, (void)err;
    return 0;
}

int workspace_attach(struct keeper *keeper, struct err *err)
{
    (void)keeper, (void)err;
    return 0;
}

int workspace_refresh(struct task *task, struct keeper *keeper, struct err *err)
{
    (void)task, (void)keeper, (void)err;
    return 0;
}

void workspace_put_environment(const struct keeper *keeper, struct strv *env)
{
    (void)keeper, (void)env;
}

void workspace_detach(struct keeper *keeper)
{
    (void)keeper;
}

const struct keeper_handler workspace_handlers[] = {
    {0},
};
