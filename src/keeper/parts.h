#pragma once
/* A keeper is a set of parts, each of which owns its state. Only the files that put them together
 * include this header: no part does. */

#include "cowfold/backend/backend.h"
#include "disk_watch.h"
#include "lifetime.h"
#include "network.h"
#include "process.h"
#include "workspace.h"

struct keeper {
    const struct store *store; /* which is the working directory too */
    struct record *record;
    const struct cgroup *cgroup;
    struct loop *loop;
    struct backend *backend;
    struct processes *processes;
    struct lifetime *lifetime;
    struct network *network;
    struct workspace *workspace;
    struct disk_watch *disk;
    struct snapshots *snapshots;
    struct main_process *main_process;
};
