/* Asking systemd for a cgroup of our own. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "cowfold/base/err.h"

bool systemd_is_running(void);

/* Has the system's manager, or for an ordinary user theirs, move this process into a new scope
 * with its controllers delegated, as `systemd-run --scope -p Delegate=yes` does for a new process.
 * The move happens shortly after the return. */
int systemd_request_scope(const char *unit, uint64_t cpu_weight, struct err *err);
