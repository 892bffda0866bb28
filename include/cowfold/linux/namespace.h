/* Working inside a sandbox's namespaces without joining them for good. */
#pragma once

#include "cowfold/base/err.h"

/* Dead namespaces are freed in the background, and count against a limit until then. So making one
 * is tried again after ENOSPC. */
#define NAMESPACE_TRIES 50
#define NAMESPACE_PAUSE 10000 /* microseconds */
#define NAMESPACE_NETWORK_HINT "Remove some sandboxes, or raise the sysctl user.max_net_namespaces."

/* Moves the caller to a new network namespace. Sets errno. */
int namespace_unshare_network(void);

#define NAMESPACE_NEW (-2) /* as a `target`: the namespaces are made for the child */

/* Runs `function` in a short-lived child that has joined `namespaces` (CLONE_NEWUSER, CLONE_NEWNET
 * and so on, never CLONE_NEWPID) of `target`, a pidfd or a namespace descriptor. The child shares
 * the caller's memory and descriptors while the caller sleeps, so what it opens or stores stays.
 * It has every capability in a user namespace that it joined, and must not wait on a task. */
int namespace_call(int target, int namespaces, int (*function)(void *argument, struct err *err),
                   void *argument, struct err *err);
