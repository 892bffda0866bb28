#pragma once
/* The command line. */

#include "cowfold/proto/keeper_start.h"

/* `keeper` is for `run`, which forks its own: see struct runtime. */
int cli_main(int argc, char **argv, keeper_entry *keeper);
