/* What a sandbox has changed in its project. A change is a difference from the bytes that the
 * sandbox started from, which the host does not have yet. Everything here runs in a worker. */
#pragma once

#include "cowfold/project/view.h"
#include "originals.h"
#include "survey.h"

#define CHANGES_MAX 1000000
#define CHANGES_BESIDE                                                                             \
    ".cowfold-host" /* ends the name of a host's version that cannot be merged                     \
                     */

/* One path that the sandbox's layers touch, whether or not it differs. */
struct change {
    char *path;
    struct tree_node before; /* the host's; absent where that is hidden */
    struct tree_node after;
    struct baseline_entry base;
    struct baseline_entry stored; /* `base`, as the store has it */
    struct change *parent;
    bool merged, covered, too_deep; /* see struct tree_entry */
    bool untouched; /* by any layer, so `after` says nothing: see changes_scope.also */
    bool entered;   /* `stored` is the baseline's own entry, and not the host index's */
    bool hidden;    /* the host's side is not the sandbox's to see or write */
    bool retained;  /* it is hidden, but the sandbox keeps the version that it gave the host */
    bool in_git;    /* a repository's own file, or a stand-in: never merged or followed */
    bool differs;
    bool conflict;      /* it differs, and the host has changed it too */
    bool merges;        /* the same, but `merge` holds both changes: see changes_try_merge */
    bool lacks_program; /* or it might have */
    bool unresolved;    /* see changes_is_unresolved */
    bool behind;        /* only the host has changed it */
    bool implied;       /* a directory whose coming or going follows from what is in it */
    bool chosen;
    bool named;     /* chosen by a path or glob that reaches into its repository's own records */
    bool ignored;   /* by git, where that was asked: see git_review.h */
    bool excused;   /* it is ignored, but a path or glob asks for it and all beneath it */
    bool spelled;   /* or for it alone */
    bool unflushed; /* the host has got the sandbox's version, which may not be on its disk yet */
    struct buf merge;
};

struct changes {
    const struct shares *shares;
    const struct share *project;
    struct tree_stack stack; /* the host's tree, then each upper layer */
    struct change **items;   /* in the order of path_compare */
    size_t count;
    int64_t started;
    bool synced; /* a change may have come from changes_sync, and been renamed or copied since */
    struct baseline baseline;
    struct originals originals;
    int *pinned; /* the tree of mode `copy`, or NULL */
};

#define AUTO_CHANGES AUTO(changes_done)

/* Lists are in the order of path_compare. */
struct changes_scope {
    bool thorough;           /* compare files even where the host has not changed */
    bool shallow;            /* pass over what is in directories that the host never had */
    const struct strv *only; /* if set, just these with all above and beneath them */
    const struct strv *also; /* if set, paths to judge even if no layer touches them */
    struct watch *watch;     /* if set, gets the directories where a write may need an original */
};

int changes_collect(const struct shares *shares, const struct changes_scope *scope,
                    struct changes *changes, struct err *err);
void changes_done(struct changes *changes);
struct change *changes_find(const struct changes *changes, const char *path);

/* The changes at or beneath a tidy path, or beneath what a glob matches. */
struct choice {
    const struct changes *changes;
    const char *text;
    size_t stem;      /* so much of it starts each of their paths */
    const char *tail; /* if it has a wildcard, what is in each of them */
    size_t next;
};

struct choice changes_choose(const struct changes *changes, const char *text, bool is_glob);
/* NULL after the last. */
struct change *changes_next_chosen(struct choice *choice);

/* Sets `differs`, `conflict` and `behind`. */
void changes_judge(const struct changes *changes, struct change *change, bool thorough);
bool changes_find_original(const struct changes *changes, const struct change *change,
                           struct original *original);
/* Copies those that the host still has. One that cannot be kept is passed over. */
void changes_keep_originals(const struct changes *changes);

/* Makes the host's version, which `before` must describe, the base. */
void changes_rebase(struct change *change, uint64_t delivered);
/* The same, when that is the sandbox's version too or, if it `merges`, includes it. */
void changes_mark_delivered(const struct changes *changes, struct change *change);
bool changes_is_delivered(const struct change *change);

/* Adds "VERSION/PATH" for some files that both sides have changed. The version is the host's. */
void changes_name_diverged(const struct changes *changes, struct strv *names);

/* Turns a conflict into a change that `merges`, if it is text with no overlap. */
void changes_try_merge(const struct changes *changes, struct change *change);
/* Whether the host's file is that merge, as after a patch. */
bool changes_is_merged_already(const struct change *change);
/* For a file that the sandbox wrote without reading its base: unless it only added to the end, it
 * may have started from an older version, and so its base is no longer known. */
void changes_doubt_base(const struct changes *changes, struct change *change);
/* Whether it still has what changes_sync left for the sandbox to resolve. */
bool changes_is_unresolved(const struct changes *changes, const struct change *change);

/* Gives the sandbox the host's version of a path that is `behind`. */
int changes_show_host(const struct changes *changes, struct change *change,
                      const struct view_operations *view, struct err *err);
/* Brings the host's side of a conflict into the sandbox. Returns 1 if that must be resolved. */
int changes_sync(const struct changes *changes, struct change *change,
                 const struct view_operations *view, struct err *err);

/* Whether it is worth naming: it differs, and no other change implies it. */
bool changes_is_listed(const struct change *change);
const char *changes_kind(const struct change *change);

/* Puts those that are `unflushed` on the host's disk, with their names. */
int changes_flush(const struct changes *changes, struct err *err);
/* Syncs all of the filesystem that `fd` is on, if that is the best way for so many files. After
 * false, each needs an fsync. */
bool changes_flush_filesystem(int fd, size_t files);

/* Stores each base that has moved, once what that says of the host would outlast a power cut. */
int changes_write_baseline(struct changes *changes, struct err *err);

/* While the project is unmounted, before its new host index counts: enters what the sandbox wrote
 * under the old one in the baseline, and drops from the upper layer what is no change. Leaves
 * in the share's `touched` what only the host has changed, but cannot be dropped. */
int changes_settle(struct survey *survey, struct err *err);

/* Writes the chosen changes to `fd` as a patch for `git apply`, and adds {path, reason} to
 * `omitted` for each that it cannot carry. */
int changes_patch(const struct changes *changes, int fd, int64_t limit, cJSON *omitted,
                  struct err *err);

/* Told of each chosen change, with NULL if it reached the host. */
typedef void changes_reporter(const struct change *change, const char *refusal, void *context);

/* Writes the chosen changes to the host. The caller holds the project's lock. */
int changes_apply(struct changes *changes, bool allow_unsafe, changes_reporter *report,
                  void *context, struct err *err);
