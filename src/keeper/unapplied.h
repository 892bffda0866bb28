#pragma once

#include "parts.h"

/* After the last halt: whether the sandbox may hold changes or commits that the host lacks. */
bool unapplied_work_remains(const struct keeper *keeper);
