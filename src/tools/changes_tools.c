#include "cowfold/tool.h"

const struct tool changes_tools[] = {
    {0},
};
