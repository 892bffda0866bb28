/* Starting host programs, and our own helpers. */
#pragma once

#include <sys/types.h>

#include "cowfold/base/err.h"

/* The path of a helper such as "cowfold-image": beside this executable, or in its
 * ../libexec/cowfold. */
char *spawn_helper_path(const char *name, struct err *err);

/* Starts argv[0], from PATH unless it has a slash, with default signals, with fds[i] as its
 * descriptor i (/dev/null where negative; at least three, at most 16) and with no others. A NULL
 * environment is ours. */
pid_t spawn_program(const char *const *argv, const char *const *environment, const int *fds,
                    size_t count, struct err *err);

/* Waits for a child, and returns its status as a shell would: 128+N for signal N. */
int spawn_wait(pid_t pid);
int spawn_exit_code(int wait_status);

/* Unblocks every signal and gives each its default action. */
void spawn_reset_signals(void);

/* Runs `function` in a forked child, which may change its namespaces or ids, and waits. */
int spawn_call(int (*function)(void *argument, struct err *err), void *argument, struct err *err);

/* Signals through a pidfd, which older C libraries cannot. */
int spawn_signal(int pidfd, int signal);
