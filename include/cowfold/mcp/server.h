/* The MCP server: one JSON-RPC message a line on stdio, and a task for each. */
#pragma once

#include "cowfold/spec/settings.h"

/* Serves until end of file or a signal, then ends the session's unnamed sandboxes. */
int server_run(const struct settings *settings, const struct strv *warnings, struct err *err);
