#pragma once

#include <stdbool.h>

/* Whether the caller's IPC namespace holds any System V object. */
bool ipc_has_objects(void);
