/* --pool: sandboxes of the default kind, made ahead of the calls that will want them. Each is
 * handed out once. Until then no call can see it. */
#pragma once

#include "cowfold/tools/tool.h"

/* Starts or wakes the task that fills the pool, and that empties it when nobody has come for a
 * while. */
void pool_fill(struct session *session, struct loop *loop);

/* The description of a ready sandbox, if there is one and the call asks for the default kind. */
cJSON *pool_take(const struct tool_call *call, const struct settings *settings, const char *image);
