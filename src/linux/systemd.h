/* Asking systemd for a cgroup of our own. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "cowfold/base/err.h"

bool systemd_is_running(void);

/* Whether this process can reach the manager that the requests below go to. */
bool systemd_can_be_asked(void);

/* Has the system's manager, or for an ordinary user theirs, move this process into a new scope
 * with its controllers delegated, as `systemd-run --scope -p Delegate=yes` does for a new process.
 * The move happens shortly after the return. */
int systemd_request_scope(const char *unit, uint64_t cpu_weight, struct err *err);

/* Has it move this process into a cgroup of such a scope. The move is over at the return. */
int systemd_request_move(const char *unit, const char *cgroup, struct err *err);
