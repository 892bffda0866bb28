#pragma once
/* Bringing a sandbox up on its files, and down again. The caller holds the gate. */

#include "parts.h"

int boot_plan_root(const struct keeper *keeper, struct root_plan *plan, struct err *err);

/* The root is being built between the two. After a failure of either, the sandbox must end. */
int boot_begin(const struct keeper *keeper, struct err *err);
int boot_finish(struct task *task, const struct keeper *keeper, struct err *err);

/* Kills every process, and releases every mount. Another boot may follow. */
void boot_halt(struct task *task, const struct keeper *keeper);
