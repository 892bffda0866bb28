/* The event loop: one thread, on which tasks take turns. A task is a function with a stack of its
 * own, so a tool call or a connection reads from top to bottom, with its cleanup attributes, and
 * others run only while it waits. A function that takes a `struct task *` may wait; passing NULL
 * makes it block the process instead. Block signals before starting the first task. */
#pragma once

#include <poll.h>
#include <stdbool.h>
#include <sys/types.h>

#include "cowfold/base/clock.h"
#include "cowfold/base/err.h"

struct loop;
struct task;

typedef void task_function(struct task *task, void *argument);

struct loop *loop_new(void);

/* Runs until every task has returned, and frees the loop. */
void loop_run(struct loop *loop);

/* Cancels every task, and any that starts later. */
void loop_cancel(struct loop *loop);

/* The task first runs when its starter waits. The result is valid until `function` returns. */
struct task *task_start(struct loop *loop, task_function *function, void *argument);
struct loop *task_loop(const struct task *task);

/* From now on, every wait of this task fails at once with ECANCELED. */
void task_cancel(struct task *task);
bool task_cancelled(const struct task *task);

/* For a task of which there may be thousands: while it is idle, the loop does not poll for it. From
 * now on, no other task may close or wait for a descriptor that this one waits for. */
void task_allow_parking(struct task *task);

/* As poll(2), until a deadline: the number of ready entries, 0 at the deadline, or -1 if cancelled.
 * With no entries it sleeps. */
int task_poll(struct task *task, struct pollfd *fds, size_t count, int64_t deadline);

/* Waits for one descriptor. Fails with ETIMEDOUT or ECANCELED. */
int task_wait(struct task *task, int fd, short events, int64_t deadline);

/* On a non-blocking descriptor: reads what is there, or writes everything. */
ssize_t task_read(struct task *task, int fd, void *data, size_t length, int64_t deadline);
int task_write(struct task *task, int fd, const void *data, size_t length, int64_t deadline);

/* The next connection to a non-blocking listener, itself non-blocking. Fails only if cancelled. */
int task_accept(struct task *task, int listener);

/* Something that tasks wait for, such as a change of some state. The zero value is ready. */
struct task_condition {
    unsigned notices;
};

/* As task_poll, for a task only, with a notice to `condition` counted as one more ready entry. */
int task_await(struct task *task, const struct task_condition *condition, struct pollfd *fds,
               size_t count, int64_t deadline);
void task_notify(struct task_condition *condition);

/* A lock among tasks. The zero value is free. Locking fails only if cancelled. */
struct task_lock {
    bool held;
    struct task_condition released;
};

int task_lock(struct task *task, struct task_lock *lock);
void task_unlock(struct task_lock *lock);
