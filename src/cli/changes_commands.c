#include "cowfold/cli.h"

const struct command changes_commands[] = {
    {0},
};
