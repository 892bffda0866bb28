#pragma once

#include "command.h"

/* Prints the entry for the client that the operand names, with the invocation's options. */
int mcp_config_print(struct invocation *invocation, struct err *err);

/* Undoes --dollar, with which an entry keeps its options from being expanded by the client. */
int mcp_config_restore_dollars(cJSON *options, struct strv *operands, struct err *err);
