#pragma once
/* What workspace.c, which mounts the shares, and workspace_follow.c, which keeps up with both sides
 * in between, have in common. */

#include "cowfold/project/follow.h"
#include "workspace.h"

struct workspace {
    struct shares shares;
    struct backend *backend;
    struct processes *processes; /* from the first command on */
    bool stale;                  /* must be mounted afresh before any command */
    bool outdated;               /* and so it must once it is idle */
    bool heard;                  /* an event has added to a share's `touched` */
    bool lost;                   /* events have been, so the next pass looks at everything */
    struct follow follow;
    int64_t looked;   /* a file time, before which no change of the host is still to be found */
    int64_t refilled; /* when follow.credit last grew */
    size_t jobs;      /* that a front waits for */
    int stretch;      /* counts the times that there were none */
    struct task_condition spawned;
    struct strv diverged; /* see changes_name_diverged; the first `told` have been reported */
    size_t told;
    struct strv now_hidden;
};

bool workspace_follows_host(const struct workspace *workspace);

/* The rest need the gate. */
void workspace_read_events(struct workspace *workspace);
/* Has a worker do something to the shares, and takes over the watches that it added. */
int workspace_work(struct task *task, struct workspace *workspace,
                   int (*run)(void *workspace, struct err *err), cJSON **reply, struct err *err);
/* Makes a pass if there is a reason. With `look`, the host's files are examined if no watch has
 * spoken for them. */
int workspace_catch_up(struct task *task, struct workspace *workspace, bool look, struct err *err);
/* Returns to each share's `touched` what was put by, and says whether any share has some. */
bool workspace_recall_missed(struct workspace *workspace);
/* Shows an idle sandbox those with the mounts that it has, or else leaves it `outdated` or `stale`.
 */
void workspace_show_idle(struct task *task, struct workspace *workspace);

/* The task that makes passes while processes run. */
void workspace_follow(struct task *task, void *workspace);
