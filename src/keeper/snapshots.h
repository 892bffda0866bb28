/* The keeper's side of snapshots. */
#pragma once

#include "cowfold/keeper/keeper.h"

/* Before a boot: completes a snapshot or a restore that a crash interrupted after its commit. */
int snapshots_recover(struct keeper *keeper, struct err *err);

/* "snapshot" and "restore", each with a `name`. The first replies with `copied`. */
extern const struct keeper_handler seal_handlers[];
