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

/* The same, for a program that is not named as argv[0] is. */
pid_t spawn_as(const char *program, const char *const *argv, const char *const *environment,
               const int *fds, size_t count, struct err *err);

/* Waits for a child, and returns its status as a shell would: 128+N for signal N. */
int spawn_wait(pid_t pid);
int spawn_exit_code(int wait_status);

/* Unblocks every signal and gives each its default action. */
void spawn_reset_signals(void);

/* Opens a pidfd, and signals through one, which older C libraries cannot. */
int spawn_open(pid_t pid);
int spawn_signal(int pidfd, int signal);
