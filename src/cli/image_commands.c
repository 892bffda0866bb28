#include "cowfold/cli.h"

const struct command image_commands[] = {
    {0},
};
