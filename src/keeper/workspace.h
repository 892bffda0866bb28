/* The keeper's side of the host's files: the project, -v mounts and caches. */
#pragma once

#include "cowfold/keeper/keeper.h"

/* In a front, once: makes the operator's paths absolute and free of links, and refuses those that
 * no sandbox may have. The store may not exist yet. */
int mount_policy_resolve(struct settings *settings, struct strv *warnings, struct err *err);

/* Mounts them in a root that is complete and in which nothing has run. /workspace is a real, empty
 * or image-provided directory. Sets keeper->workspace if it needs one. */
int workspace_attach(struct keeper *keeper, struct err *err);

/* Called with the gate held before each command or file helper starts: if the sandbox is idle,
 * shows it the host's edits. Costs nothing where there is no project. */
int workspace_refresh(struct task *task, struct keeper *keeper, struct err *err);

/* Puts variables that every command needs, before the user's own. */
void workspace_put_environment(const struct keeper *keeper, struct strv *env);

/* After init has died: releases every mount and descriptor. workspace_attach may follow. */
void workspace_detach(struct keeper *keeper);

/* Both requests choose changes by "paths" and "globs", lists that are relative to the project and
 * that each take in all beneath what they name. With neither, they choose every change. A
 * directory is named only if that says something that the files in it do not.
 *
 * "changes": "limit" caps each list. With one descriptor, a patch of at most "patchLimit" bytes is
 * written to it. The reply:
 *   changes       [{path, kind, type, conflict, mode?, oldMode?, unsafe?: why apply would refuse}]
 *   truncated     how many more there are
 *   repositories  each .git whose own records changed; "changes" leaves those files out
 *   omitted       [{path, reason}]: what the patch does not carry
 *
 * "apply": "unsafe" carries home what the host would execute, and is for a person at the CLI
 * alone. "limit" is as above. The reply:
 *   applied       [path]
 *   refused       [{path, reason, routine?}]; a routine one is a repository's own records, which
 *                 nobody asked for by name, and is no failure
 *   truncated     how many entries those lists lack
 *   complete      whether every refusal was routine */
extern const struct keeper_handler workspace_handlers[];
