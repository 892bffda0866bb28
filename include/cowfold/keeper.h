/* The keeper: one process for each sandbox, outside its pid namespace and its limits. It owns the
 * lock, the cgroups, the mounts and the deadlines, serves any front on its socket, and cleans up.
 * Each connection is a task that carries one request (channel.h). */
#pragma once

#include "cowfold/fd.h"
#include "cowfold/launch.h"
#include "cowfold/task.h"

struct network;
struct workspace;
struct process;

struct keeper {
    const struct store *store;
    struct record *record;
    int dir; /* the sandbox's directory, locked; the working directory is the store */
    struct loop *loop;
    struct cgroup cgroup;
    struct init init;
    int program;
    int user_namespace;
    struct network *network;
    struct workspace *workspace;
    /* Held to start a command, and by whoever needs an idle sandbox to stay idle across a wait. */
    struct task_lock gate;
    struct process *processes;
};

struct keeper_request {
    struct task *task;
    struct keeper *keeper;
    int socket;
    const cJSON *body;    /* its "op" chose the handler */
    int fds[FD_PASS_MAX]; /* passed with it, or -1; closed afterwards unless taken */
    cJSON *reply;         /* an object for the handler to fill */
};

/* A table of these ends with a row that has no op. */
struct keeper_handler {
    const char *op;
    int (*serve)(struct keeper_request *request, struct err *err);
};

/* Whether init is the sandbox's only process. */
bool keeper_is_idle(const struct keeper *keeper);
