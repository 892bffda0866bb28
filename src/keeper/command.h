#pragma once
/* From a front's job to a process, on an up-to-date view of the host's files. */

#include "connection.h"

/* Waits for the gate, and is otherwise as process_spawn, on the connection's descriptors. */
struct process *command_start(struct connection *connection, const struct job *job,
                              struct err *err);
