/* The keeper's side of the host's files: the project, -v mounts and caches. */
#pragma once

#include "cowfold/keeper.h"

/* In a front, once: makes the operator's paths absolute and free of links, and refuses those that
 * no sandbox may have. The store may not exist yet. */
int workspace_resolve(struct settings *settings, struct strv *warnings, struct err *err);

/* Mounts them in a root that is complete and in which nothing has run. /workspace is a real, empty
 * or image-provided directory. Sets keeper->workspace if it needs one. */
int workspace_attach(struct keeper *keeper, struct err *err);

/* Called with the gate held before each command or file helper starts: if the sandbox is idle,
 * shows it the host's edits. Must cost nothing where there is no project. */
int workspace_refresh(struct task *task, struct keeper *keeper, struct err *err);

/* Puts variables that every command needs, before the user's own. */
void workspace_put_environment(const struct keeper *keeper, struct strv *env);

/* After init has died: releases every mount and descriptor. workspace_attach may follow. */
void workspace_detach(struct keeper *keeper);

extern const struct keeper_handler workspace_handlers[];
