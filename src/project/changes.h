/* What a sandbox has changed in its project, measured against the host's tree as it is now.
 * Everything here runs in a worker. */
#pragma once

#include "cowfold/layer/tree_diff.h"
#include "cowfold/project/share.h"
#include "survey.h"

#define CHANGES_MAX 1000000

/* One path that the sandbox's layers touch, whether or not it differs. */
struct change {
    char *path;
    struct tree_node before; /* the host's; absent where that is hidden */
    struct tree_node after;
    struct baseline_entry base;
    struct change *parent;
    bool merged, covered, too_deep; /* see struct tree_entry */
    bool hidden;                    /* the host's side is not the sandbox's to see or write */
    bool differs;
    bool conflict; /* it differs, and the host has changed it since the sandbox took its copy */
    bool implied;  /* a directory whose coming or going follows from what is in it */
    bool chosen;
    bool named; /* chosen by a path or glob that reaches into its repository's own records */
};

struct changes {
    const struct shares *shares;
    const struct share *project;
    struct tree_stack stack; /* the host's tree, then each upper layer */
    struct change **items;   /* in the order of path_compare */
    size_t count;
    int64_t started;
};

#define AUTO_CHANGES AUTO(changes_done)

/* Unless `thorough`, files are compared only where the host has changed too. */
int changes_collect(const struct shares *shares, bool thorough, struct changes *changes,
                    struct err *err);
void changes_done(struct changes *changes);

/* Notes that the host now has the sandbox's version, which `before` must describe. */
void changes_mark_delivered(const struct changes *changes, struct change *change);
bool changes_is_delivered(const struct change *change);

/* Whether it is worth naming: it differs, and no other change implies it. */
bool changes_is_listed(const struct change *change);
const char *changes_kind(const struct change *change);

int changes_write_baseline(const struct changes *changes, struct err *err);

/* While the project is unmounted, before its new host index counts: enters what the sandbox wrote
 * under the old one in the baseline, and drops what was delivered from the upper layer. */
int changes_settle(const struct survey *survey, struct err *err);

/* Writes the chosen changes to `fd` as a patch for `git apply`, and adds {path, reason} to
 * `omitted` for each that it cannot carry. */
int changes_patch(const struct changes *changes, int fd, int64_t limit, cJSON *omitted,
                  struct err *err);

/* Told of each chosen change, with NULL if it reached the host. */
typedef void changes_reporter(const struct change *change, const char *refusal, void *context);

/* Writes the chosen changes to the host. The caller holds the project's lock. */
int changes_apply(struct changes *changes, bool allow_unsafe, changes_reporter *report,
                  void *context, struct err *err);
