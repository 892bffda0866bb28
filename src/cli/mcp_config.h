#pragma once

#include "command.h"

/* Prints the entry for the client that the operand names, with the invocation's options. */
int mcp_config_print(struct invocation *invocation, struct err *err);
