#include "cowfold/cli.h"

const struct command server_commands[] = {
    {0},
};
