/* The MCP server's tools, bound to one sandbox, for a model that a library's user runs. */
#pragma once

#include "call.h"

/* An array of {name, description, inputSchema}. */
cJSON *api_tools_describe(void);

/* Drops what the tools remember of a sandbox, or with NULL of all, unless a call is using it. */
void api_tools_forget(struct api *api, const char *id);
