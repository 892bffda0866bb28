#pragma once
/* What the scan before a mount shares with those between two mounts, in share_scan_touched.c. */

#include "listings.h"
#include "survey.h"

struct scan {
    struct survey *survey;
    struct share *share;
    struct hide_rules rules;
    struct buf path;
    struct buf records; /* of the directory that is being read */
    struct listings listings;
    struct strv queue; /* of directories, of which the first `done` have been read */
    size_t done;
    bool counts; /* whether a host index is taken */
    bool local;  /* the filesystem has lasting inode numbers, and tells us of every change */
    bool top_is_local;
    int64_t directories; /* that have been met */
    char *parent_path;   /* of the latest, since siblings come one after another */
    int parent;
    bool live;     /* between two mounts */
    int64_t since; /* what changed after this is news */
    struct err *err;
};

/* Returns whether there is a tree to scan. scan_done is due in any case. */
bool scan_begin(struct scan *scan, struct survey *survey, struct err *err);
void scan_done(struct scan *scan);

/* Returns 1 if the entry at scan->path is shown, and 0 if it is hidden. */
int scan_judge(struct scan *scan, const char *name, unsigned char type);

/* Scans the tree that is `job` places into what is left of the queue. */
int scan_subtree(void *context, size_t job, struct err *err);
